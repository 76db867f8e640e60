"""A suite's YAML as plain data, where each value still knows its line.

YAML guesses a type for whatever is not quoted, and guesses `no` and `1e3` differently from one
reader to the next. So a field's value is handed on as typed, for its model to convert, and where
any JSON is allowed a guess is refused.
"""

import math
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import yaml

from rollout_api.yaml_reading import MAX_DEPTH, YamlError, YamlReader, YamlSyntaxError, decode
from rollout_evals.suites.problems import Place, Problem, SuiteError

MAX_FILE_BYTES = 16 * 1024 * 1024
_UNTAGGED = (YamlReader.DEFAULT_SCALAR_TAG, YamlReader.DEFAULT_SEQUENCE_TAG,
             YamlReader.DEFAULT_MAPPING_TAG)  # fmt: skip
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {
    spelling: value
    for word, value in (("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_FRACTION = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]+)?")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_MAYBE_BOOLEAN = re.compile(r"yes|no|on|off", re.IGNORECASE)
_MAYBE_NUMBER = re.compile(
    r"[-+]?(\.?[0-9][0-9_]*(\.[0-9]*)?(e[-+]?[0-9]+)?|0x[0-9a-f]+|0o[0-7]+|\.inf|\.nan)",
    re.IGNORECASE,
)
_Entries = dict[str, tuple[yaml.Node, yaml.Node]]
_QUOTE_IT = "put the value in quotes, or on the next line after `|`"


class _Reader(YamlReader):
    yaml_implicit_resolvers: dict[Any, Any] = {}
    max_values = 500_000

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.repeated: list[yaml.Node] = []

    def on_repeated_key(self, key: yaml.Node) -> None:
        self.repeated.append(key)


class Document:
    data: Any

    def __init__(self, file: str, content: bytes, is_json: Callable[[Place], bool]) -> None:
        """`is_json` tells the places that may hold any JSON."""
        self.file = file
        self.problems: list[Problem] = []
        self._is_json = is_json
        self._unread: set[Place] = set()
        self._known_entries: dict[yaml.Node, _Entries] = {}
        try:
            if len(content) > MAX_FILE_BYTES:
                raise YamlError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", None)
            self._text = decode(content)
            reader = _Reader(self._text)
            root = reader.only_node()
            if root is None:
                raise YamlError("it is empty", None)
            self._root = root
            self.data = self._value(root, (), False)
        except YamlSyntaxError as error:
            raise SuiteError([self._explain(error)]) from None
        except YamlError as error:
            raise SuiteError([Problem(file, error.line, error.problem)]) from None
        for key in reader.repeated:
            self._report_at(key, f"{key.value} is set twice")

    def report(self, place: Place, message: str, offset: int | None = None) -> None:
        """`offset` is that of the fault in the text at `place`."""
        if place in self._unread:
            return
        key, node = self._find(place)
        line = key.start_mark.line if offset is None else self._line_within(node, offset)
        self.problems.append(Problem(self.file, line + 1, message))

    def line(self, place: Place) -> int:
        return self._find(place)[0].start_mark.line + 1

    def is_cut_by_comment(self, place: Place) -> bool:
        return self._after(self._find(place)[1]).lstrip().startswith("#")

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.splitlines() + [""] * 2

    def _report_at(self, node: yaml.Node, message: str) -> None:
        self.problems.append(Problem(self.file, node.start_mark.line + 1, message))

    def _value(self, node: yaml.Node, place: Place, is_json: bool) -> Any:
        if len(place) > MAX_DEPTH:
            raise YamlError("its aliases are nested too deeply", node.start_mark.line + 1)
        start = node.start_mark
        if node.tag not in _UNTAGGED or self._lines[start.line].startswith("!", start.column):
            return self._refuse(node, place, f"YAML takes a leading ! for a tag: {_QUOTE_IT}")
        is_json = is_json or self._is_json(place)
        if isinstance(node, yaml.MappingNode):
            return {
                name: self._value(value, (*place, name), is_json)
                for name, (_, value) in self._entries(node).items()
            }
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, at), is_json) for at, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode) and node.style:
            return self._whole_characters(node, place)
        return self._unquoted(node, place, is_json)

    def _whole_characters(self, node: yaml.Node, place: Place) -> Any:
        try:  # JSON escapes an emoji as two halves.
            return node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            return self._refuse(node, place, "a \\u escape is half of a surrogate pair")

    def _unquoted(self, node: yaml.Node, place: Place, is_json: bool) -> Any:
        text: str = node.value
        if "rules" not in place[-2:-1] and re.match(r"\s+#[^\s#]", self._after(node)):
            advice = f"{_QUOTE_IT}; if it is a comment, put a space after the #"
            return self._refuse(node, place, f"YAML drops the text from # on: {advice}")
        if text in _NULLS:
            return None
        if not is_json:
            return text
        if text in _BOOLEANS:
            return _BOOLEANS[text]
        if _WHOLE.fullmatch(text):
            return int(text)
        number = _JSON_NUMBER if self._is_json_text else _FRACTION
        if number.fullmatch(text) and math.isfinite(float(text)):
            return float(text)
        if _MAYBE_NUMBER.fullmatch(text):
            advice = "put it in quotes for text, or write a number such as 1000 or 0.5"
            return self._refuse(node, place, f"{text[:40]} may be a number or text: {advice}")
        if _MAYBE_BOOLEAN.fullmatch(text):
            advice = "put it in quotes for text, or write true or false"
            return self._refuse(node, place, f"{text} may be a boolean or text: {advice}")
        return text

    @cached_property
    def _is_json_text(self) -> bool:
        return re.match(r'\s*\{\s*"', self._text) is not None

    def _refuse(self, node: yaml.Node, place: Place, message: str) -> str:
        self._report_at(node, message)
        self._unread.add(place)  # So that one mistake is one problem.
        return ""

    def _after(self, node: yaml.Node) -> str:
        """The start of what follows an unquoted value on its line."""
        if not isinstance(node, yaml.ScalarNode) or node.style:
            return ""
        end = node.end_mark
        return str(self._lines[end.line][end.column : end.column + 80])

    def _entries(self, node: yaml.Node, depth: int = 0) -> _Entries:
        if node in self._known_entries:
            return self._known_entries[node]
        merged: _Entries = {}
        own = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self._report_at(key, f"YAML takes this for a key that is not text: {_QUOTE_IT}")
            elif value.value == "" and self._after(key).lstrip().startswith((",", "}")):
                self._report_at(key, "between { and }, a comma ends a value: put it in quotes")
            elif key.value != "<<" or key.style:
                own[self._whole_characters(key, ("<<",)) if key.style else key.value] = key, value
            else:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(source, yaml.MappingNode) and depth < MAX_DEPTH:
                        merged = self._entries(source, depth + 1) | merged
                    else:
                        self._report_at(key, "<< takes a mapping, or a list of them")
        return self._known_entries.setdefault(node, merged | own)

    def _find(self, place: Place) -> tuple[yaml.Node, yaml.Node]:
        """The key and the value at `place`, or as near to it as the file goes."""
        key = node = self._root
        for step in place:
            if isinstance(node, yaml.MappingNode) and step in (entries := self._entries(node)):
                key, node = entries[str(step)]
            elif isinstance(node, yaml.SequenceNode) and str(step).isdecimal():
                if int(step) >= len(node.value):
                    break
                key = node = node.value[int(step)]
            else:
                break
        return key, node

    def _line_within(self, node: yaml.Node, offset: int) -> int:
        """Folding changes only white space, so what is visible can be counted off in the file."""
        start, last = node.start_mark, node.end_mark.line
        style = node.style if isinstance(node, yaml.ScalarNode) else None
        wanted = min(_visible(node.value[:offset]) + 1, _visible(node.value))
        wanted += style in ("'", '"')
        for line in range(start.line + (style in ("|", ">")), last):
            wanted -= _visible(self._lines[line][start.column if line == start.line else 0 :])
            if wanted <= 0:
                return line
        return int(last)

    def _explain(self, error: YamlSyntaxError) -> Problem:
        for number in filter(None, (error.line, error.context_line)):
            line = self._lines[number - 1]
            value = line.partition(": ")[2].strip()
            if re.match(r" *\t", line):
                cause = "it is indented with a tab: use spaces"
            elif value.startswith(("!", "*", "&", "@", "`", "%")):
                cause = f"a value cannot start with {value[0]}: {_QUOTE_IT}"
            elif "mapping values" in error.problem and re.search(r":(\s|$)", value):
                cause = f"a value cannot hold a colon and a space: {_QUOTE_IT}"
            elif re.match(r"""("[^"]*"|'[^']*'|\[.*\])\s*[^\s#,\]}]""", value):
                cause = f"a value that starts with {value[0]} ends where that closes: {_QUOTE_IT}"
            else:
                continue
            return Problem(self.file, number, f"it is not YAML: {cause}")
        began = error.context_line not in (None, error.line)
        since = f" (from line {error.context_line})" if began else ""
        return Problem(self.file, error.line, error.problem + since)


def _visible(text: str) -> int:
    return len("".join(text.split()))
