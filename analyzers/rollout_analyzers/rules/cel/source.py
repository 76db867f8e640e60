"""Changes to the text of an expression that is known to compile."""

import re

_STRING = (
    r"[rR][bB]?(?P<raw>'{3}|\"{3}|['\"]).*?(?P=raw)"
    r"|(?P<quote>'{3}|\"{3}|['\"])(?:\\.|[^\\])*?(?P=quote)"
)
_TOKEN = re.compile(rf"//[^\n]*|{_STRING}|[bB](?=[rR]['\"])|\w+|\S", re.DOTALL)


def _tokens(source: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(source) if not token[0].startswith("//")]


def without_layout(source: str) -> str:
    """The same for expressions that differ only in spaces and comments."""
    return " ".join(token[0] for token in _tokens(source))


def with_null_as_absent(source: str) -> str:
    """`has` is false of a null, as in Kubernetes: that is how most agents leave out a value."""
    opened: list[tuple[re.Match[str], re.Match[str]] | None] = []
    additions, last = [], None
    for token in _tokens(source):
        if token[0] == "(":
            opened.append((last, token) if last and last[0] == "has" else None)
        elif token[0] == ")" and opened and (call := opened.pop()):
            argument = source[call[1].end() : token.start()]
            additions += [(call[0].start(), "("), (token.end(), f" && dyn({argument}) != null)")]
        last = token
    for at, text in sorted(additions, reverse=True):
        source = source[:at] + text + source[at:]
    return source
