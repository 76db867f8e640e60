"""The demo on a terminal: a live table, or a line every few seconds where output is not a TTY."""

import difflib
import sys
import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from rollout_api.status import Conclusion, Status
from rollout_cli.analysis_table import captioned_table
from rollout_sandbox.demo import Account

_LINE_EVERY_SECONDS = 5


class DemoView:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, soft_wrap=not sys.stdout.isatty())
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._began = time.monotonic()
        self._last_line = ("", 0, 0.0)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def announce(self, title: str, old: str = "", new: str = "") -> None:
        self._console.print(f"\n{title}", style="bold")
        for line in difflib.ndiff(old.splitlines(), new.splitlines()):
            if line[0] in "+-":
                self._console.print(f"  {line}", style="green" if line[0] == "+" else "red")

    def progress(self, status: Status, account: Account) -> None:
        elapsed = time.monotonic() - self._began
        line = Text(
            f"{elapsed:4.0f}s  {status.phase:<10} weight {status.weight:>2}%  "
            f"{account.completed}/{account.published} done  {status.summary}"
        )
        if self._console.is_interactive:
            tables = (
                [captioned_table(status.analysis)] if status.analysis and status.candidate else []
            )
            self._live.update(Group(line, *tables), refresh=True)
            return
        phase, weight, printed_at = self._last_line
        has_moved = (phase, weight) != (status.phase, status.weight)
        if has_moved or elapsed - printed_at >= _LINE_EVERY_SECONDS:
            self._last_line = (status.phase, status.weight, elapsed)
            self._console.print(line)

    def conclude(self, status: Status, conclusion: Conclusion) -> None:
        self._live.update("", refresh=True)
        if status.analysis:
            self._console.print(captioned_table(status.analysis))
        elif status.comparison:
            checks = status.comparison.verdict.checks
            lines = (f"  {check.state:<12} {check.summary}" for check in checks)
            self._console.print("\n" + "\n".join(lines) + "\n")
        style = "bold green" if conclusion.result == "Promoted" else "bold red"
        self._console.print(conclusion.describe(), style=style)

    def confirm(self, fact: str) -> None:
        self._console.print(fact)

    def settle(self, account: Account) -> None:
        self._live.update("", refresh=True)
        self._console.print(
            f"\nTasks: {account.published} published, {account.completed} completed, "
            f"{account.unfinished} lost",
            style="bold",
        )
