"""The simplest value that a JSON Schema allows."""

import math
import re
import re._parser as regex  # type: ignore[import-not-found]
from collections.abc import Mapping
from typing import Any

_URL = "https://service.smoke.test/"
_EMAIL = "smoke@smoke.test"
_BY_FORMAT = {
    "date": "2030-01-01",
    "date-time": "2030-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "PT1S",
    "email": _EMAIL,
    "ipv4": "127.0.0.1",
    "uri": _URL,
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_BY_NAME = {"url": _URL, "uri": _URL, "email": _EMAIL, "date": _BY_FORMAT["date"]}
_MAX_DEPTH = 12


def sample(schema: Mapping[str, Any]) -> Any:
    return _sample(schema, schema, "", 0)


def sample_in_full(schema: Mapping[str, Any]) -> Any:
    """With the optional fields too."""
    return sample({**schema, "required": list(schema.get("properties", ()))})


def sample_named(name: str, schema: Mapping[str, Any]) -> Any:
    """A name such as `callback_url` says what its text must look like."""
    return _sample(schema, schema, name, 0)


def _sample(schema: Any, root: Mapping[str, Any], name: str, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        return None
    schema = schema if isinstance(schema, Mapping) else {}

    def of(inner: Any, inner_name: str = name) -> Any:
        return _sample(inner, root, inner_name, depth + 1)

    if "const" in schema:
        return schema["const"]
    if isinstance(listed := schema.get("examples") or schema.get("enum"), list):
        return listed[0]
    if reference := schema.get("$ref"):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step, {})
        return of(target)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return of(next((each for each in choices if each != {"type": "null"}), choices[0]))
    kinds = schema.get("type", "object" if "properties" in schema else "string")
    match kinds if isinstance(kinds, str) else min(kinds, key=lambda kind: kind == "null"):
        case "object":
            properties = schema.get("properties", {})
            return {key: of(properties.get(key), key) for key in schema.get("required", ())}
        case "array":
            if "prefixItems" in schema:
                return [of(item) for item in schema["prefixItems"]]
            count = max(schema.get("minItems", 0), int(depth < _MAX_DEPTH // 2))
            return [of(schema.get("items"))] * min(count, schema.get("maxItems", count))
        case "integer" | "number" as kind:
            return _number(schema, kind == "integer")
        case "boolean":
            return True
        case "null":
            return None
    return _text(schema, name)


def _number(schema: Mapping[str, Any], is_whole: bool) -> float:
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    step = schema.get("multipleOf", 1)
    near = [
        (bound // step + n) * step for bound in (low, high) if math.isfinite(bound) for n in (1, -1)
    ]
    fallback = schema.get("minimum", schema.get("maximum", (low + high) / 2))
    number: float = next((each for each in (step, *near) if low < each < high), fallback)
    return int(number) if is_whole else number


def _text(schema: Mapping[str, Any], name: str) -> str:
    text = _BY_FORMAT.get(schema.get("format", "")) or _BY_NAME.get(name.rpartition("_")[2], "1001")
    if pattern := schema.get("pattern"):
        try:
            text = text if re.search(pattern, text) else _matching(regex.parse(pattern))
        except re.error:
            return text
    return text.ljust(schema.get("minLength", 0), text[-1:] or "1")[: schema.get("maxLength")]


def _matching(parsed: Any) -> str:
    text = ""
    for operation, operand in parsed:
        match operation.name:
            case "LITERAL":
                text += chr(operand)
            case "MAX_REPEAT" | "MIN_REPEAT":
                text += _matching(operand[2]) * max(operand[0], min(operand[1], 1))
            case "SUBPATTERN":
                text += _matching(operand[3])
            case "BRANCH":
                text += _matching(operand[1][0])
            case "IN":
                text += _matching(operand[:1])
            case "RANGE":
                text += chr(operand[0])
            case "CATEGORY" if operand.name == "CATEGORY_SPACE":
                text += " "
            case "CATEGORY" | "ANY" | "NOT_LITERAL" | "NEGATE":
                text += "1"
    return text
