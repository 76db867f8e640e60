"""Why a suite is refused."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

_MAX_SHOWN = 30
_LONGEST_MESSAGE = 400

Place = tuple[str | int, ...]
"""The keys and positions that lead to a value."""


@dataclass(frozen=True)
class Problem:
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        text = f"{where}: {self.message[:_LONGEST_MESSAGE]}"
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class SuiteError(Exception):
    """Its text has a line for each problem, as `file:line: message`."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(dict.fromkeys(problems), key=lambda p: (p.file, p.line or 0)))
        lines = [str(problem) for problem in self.problems[:_MAX_SHOWN]]
        if rest := len(self.problems) - len(lines):
            lines.append(f"and {rest:,} more")
        super().__init__("\n".join(lines))


def suggest(word: str, choices: Iterable[str]) -> str:
    known = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word[:100].lower(), known, n=1):
        return f"did you mean {known[close[0]]}?"
    return f"there are: {', '.join(known.values()) or 'none'}"
