"""Reading YAML or JSON manifests as kubectl does."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rollout_api.yaml_reading import YamlError, YamlReader, decode
from rollout_cli.errors import InputError

MAX_BYTES = 32 * 1024 * 1024
_SUFFIXES = (".yaml", ".yml", ".json")
_TAG = "tag:yaml.org,2002:"
# Where Go's YAML differs from PyYAML's: no dates, no base 60, and more booleans and floats.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
    "int": r"[-+]?(0x[0-9a-fA-F]+|0b[01]+|0[0-7]*|[1-9][0-9_]{0,30})",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?",
    "merge": r"<<",
}


class ManifestError(Exception):
    pass


class _Reader(YamlReader):
    yaml_implicit_resolvers = {
        None: [(_TAG + kind, re.compile(f"(?:{pattern})$")) for kind, pattern in _SCALARS.items()]
    }
    bool_values = YamlReader.bool_values | {"y": True, "n": False}
    no_break_is_space = False


def sources(paths: list[Path]) -> Iterator[tuple[str, bytes]]:
    if not paths and sys.stdin.isatty():
        raise InputError("Name a file, or pipe manifests in.")
    for path in paths or [Path("-")]:
        try:
            if str(path) == "-":
                yield "stdin", sys.stdin.buffer.read(MAX_BYTES + 1)
            elif path.is_dir():
                inside = sorted(p for p in path.iterdir() if p.suffix in _SUFFIXES and p.is_file())
                yield from sources(inside) if inside else ()
            else:
                with path.open("rb") as file:
                    yield str(path), file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}.") from None


def objects(content: bytes) -> list[dict[str, Any]]:
    if len(content) > MAX_BYTES:
        raise ManifestError(f"it is larger than {MAX_BYTES // 1024**2} MiB")
    try:
        return [item for document in _documents(content) for item in _items(_as_json(document))]
    except YamlError as error:
        raise ManifestError(str(error)) from None
    except RecursionError:
        raise ManifestError("it is nested too deeply") from None
    except (TypeError, ValueError, LookupError) as error:
        raise ManifestError(f"it holds a value that JSON cannot: {error}") from None


def _documents(content: bytes) -> list[Any]:
    try:
        return [json.loads(content)]  # JSON may be indented with tabs, and YAML may not.
    except ValueError:
        reader = _Reader(decode(content))
        return [reader.value_of(node) for node in reader.nodes()]


def _as_json(document: Any) -> Any:
    return json.loads(json.dumps(document, allow_nan=False))


def _items(document: Any) -> Iterator[dict[str, Any]]:
    if isinstance(document, dict) and isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from _items(item)
    elif isinstance(document, dict):
        yield document
    elif document is not None:
        raise ManifestError("it holds a document that is not a Kubernetes object")
