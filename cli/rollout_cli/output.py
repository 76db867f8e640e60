"""Writing to standard output and standard error."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from rollout_cli.escaping import printable


def write(text: str, stdout: TextIO | None = None) -> bool:
    """False if the reader has gone."""
    stdout = stdout or sys.stdout
    try:
        stdout.write(text.encode(stdout.encoding, "backslashreplace").decode(stdout.encoding))
        stdout.flush()
    except BrokenPipeError:
        # A reader that has seen enough, such as `head`, must not change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
        return False
    return True


@contextlib.contextmanager
def reserving_stdout() -> Iterator[TextIO]:
    """Gives standard output to the caller alone. What a user's code prints goes to standard error.

    A process's own is not given back, because threads and exit handlers may still print.
    """
    with contextlib.ExitStack() as stack:
        stdout = sys.stdout
        if stdout is sys.__stdout__:
            sys.stdout.flush()
            stdout = stack.enter_context(os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding))
            os.dup2(2, 1)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield stdout


def serialized(document: object, form: str) -> str:
    """As `json` or `yaml`. Both spell out control characters."""
    if form == "json":
        return json.dumps(document, indent=2) + "\n"
    import yaml

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    # Through JSON, so that no object is shared, which YAML would write as an anchor.
    return yaml.dump(json.loads(json.dumps(document)), Dumper=dumper, sort_keys=False, width=100)


def answer(form: str, document: object, *lines: str) -> None:
    """A command's result: the lines for a person, or the document for a program."""
    if form == "table":
        write("".join(f"{printable(line)}\n" for line in lines))
    else:
        write(serialized(document, form))


def remark(line: str) -> None:
    """Progress, which is no part of the result."""
    print(printable(line), file=sys.stderr, flush=True)


def columns(rows: list[list[str]]) -> list[str]:
    """Aligned as kubectl does it. Rich takes half a second over 300 rows, and wraps them."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
