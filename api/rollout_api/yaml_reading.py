"""YAML that people wrote: no key is silently lost, and no file can exhaust memory or the stack."""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.constructor import SafeConstructor
from yaml.reader import Reader, ReaderError
from yaml.resolver import Resolver

MAX_DEPTH = 100
_CHARACTERS_PER_VALUE = 64
_NO_BREAK = "\N{NO-BREAK SPACE}"
_NO_BREAK_IN_SYNTAX = re.compile(rf"{_NO_BREAK}(?:(?<![^-\s:,\[{{\"']{_NO_BREAK})|(?=[\s#]))")
_TOO_DEEP = "it is nested too deeply"
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89abAB]")


class YamlError(Exception):
    """It quotes no line of the file, which may hold a password."""

    def __init__(self, problem: str, line: int | None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.problem = problem
        self.line = line


class YamlSyntaxError(YamlError):
    def __init__(self, error: yaml.MarkedYAMLError, text: str) -> None:
        problem = ", ".join(filter(None, (error.context, error.problem)))
        # libyaml puts the end of the text on a line of its own, which the file does not have.
        last = len(f"{text}.".splitlines())
        line, context_line = (
            min(mark.line + 1, last) if mark else None
            for mark in (error.problem_mark, error.context_mark)
        )
        super().__init__(f"it is not YAML: {problem}", line)
        self.context_line = context_line
        """Where the construct began in which the problem was found."""


def line_of(mark: Any) -> int | None:
    return mark.line + 1 if mark else None


def decode(content: bytes) -> str:
    try:
        return str(Reader(content).buffer)[:-1].removeprefix("\N{BYTE ORDER MARK}")
    except ReaderError as error:
        problem = f"it is not text in UTF-8 or UTF-16: {error.reason}"
        line = content.count(b"\n", 0, error.position) + 1
        if error.encoding == "unicode":  # It was decoded, so the position counts characters.
            problem = f"it holds the control character U+{error.character:04X}"
            line = content.decode(errors="replace").count("\n", 0, error.position) + 1
        raise YamlError(problem, line) from None


class _NoBreakParser(yaml.BaseLoader):
    def peek(self, index: int = 0) -> str:
        character = str(super().peek(index))
        # Unlike libyaml, PyYAML would end a word at a question mark between brackets.
        return "." if index and character == "?" else character.replace(_NO_BREAK, " ")


class YamlReader(Composer, SafeConstructor, Resolver):
    """A subclass may set `yaml_implicit_resolvers`, to say what unquoted values mean.

    libyaml only parses: its own composer recurses in C, so a deep file would end the process.
    """

    max_values = 200_000
    no_break_is_space = True
    """Text that was copied from a web page has no-break spaces, which look like any other."""

    def __init__(self, text: str) -> None:
        for base in (Composer, SafeConstructor, Resolver):
            base.__init__(self)
        if self.no_break_is_space and _NO_BREAK_IN_SYNTAX.search(text):
            parser: Any = _NoBreakParser(text)
        elif _ESCAPED_SURROGATE.search(text):
            parser = yaml.BaseLoader(text)  # libyaml refuses JSON's way of escaping an emoji.
        else:
            parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text)
        self.check_event = parser.check_event
        self.peek_event = parser.peek_event
        self.get_event = parser.get_event
        self._text = text
        self._depth = self._values = 0
        self._anchored_values: dict[str, int] = {}

    def nodes(self) -> Iterator[yaml.Node]:
        """One for each document."""
        try:
            while self.check_node():
                self._values, self._anchored_values = 0, {}
                if node := self.get_node():
                    yield node
        except yaml.MarkedYAMLError as error:
            if "maximum nesting depth" in (error.problem or ""):  # libyaml scans ahead of us.
                raise YamlError(_TOO_DEEP, line_of(error.problem_mark)) from None
            raise YamlSyntaxError(error, self._text) from None

    def only_node(self) -> yaml.Node | None:
        filled = [node for node in self.nodes() if node.value != ""]
        if len(filled) > 1:
            raise YamlError("a second document starts here", line_of(filled[1].start_mark))
        return filled[0] if filled else None

    def value_of(self, node: yaml.Node) -> Any:
        try:
            return self.construct_document(node)
        except yaml.MarkedYAMLError as error:
            raise YamlSyntaxError(error, self._text) from None

    def on_repeated_key(self, key: yaml.Node) -> None:
        raise YamlError(f"{key.value} is set twice", line_of(key.start_mark))

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event, before = self.peek_event(), self._values
        if self._depth > MAX_DEPTH:
            raise YamlError(_TOO_DEEP, line_of(event.start_mark))
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            # A few aliases can stand for billions of values, and one inside itself for no end.
            self._values += self._anchored_values.get(str(event.anchor), self.max_values + 1)
        else:
            self._values += index is not None
            if isinstance(event, yaml.ScalarEvent):
                self._values += len(event.value) // _CHARACTERS_PER_VALUE
            if event.anchor:
                self._anchored_values[event.anchor] = self._values - before
        if self._values > self.max_values:
            problem = f"a document has more than {self.max_values:,} values, with aliases expanded"
            raise YamlError(problem, line_of(event.start_mark))
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # PyYAML keeps the last of two equal keys, which would silently drop a rule or a limit.
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    self.on_repeated_key(key)
                seen.add(key.value)
        return node
