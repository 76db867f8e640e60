"""A page as tables. Everything is passed as Text, which Rich does not read as markup."""

from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rollout_cli.drawing import literal, rendered
from rollout_cli.reports.page import AnyCheck, Listing, Page, counts, state_in_words

STATE_COLOURS = {"Passed": "green", "Failed": "red", "Open": "yellow", "MissingOnCanary": "yellow"}
_VERDICT_COLOURS = {"promote": "green", "passed": "green", "rollback": "red", "failed": "red"}


def state_colour(check: AnyCheck) -> str:
    """Red is for what rolls back."""
    is_advice = check.advisory and check.state == "Failed"
    return "yellow" if is_advice else STATE_COLOURS.get(check.state, "dim")


def as_table(page: Page) -> str:
    return rendered(_parts(page))


def _parts(page: Page) -> Iterator[RenderableType]:
    yield literal(page.title, "bold")
    yield literal(page.subtitle, "dim")
    verdict = literal(
        page.verdict.capitalize(), f"bold {_VERDICT_COLOURS.get(page.verdict, 'yellow')}"
    )
    yield Text.assemble("\n", verdict, ": ", literal(page.summary), ".\n")
    figures = Table.grid(padding=(0, 2))
    figures.add_column()
    figures.add_column(justify="right")
    for figure in page.figures:
        figures.add_row(
            literal(figure.label), literal(figure.value, "bold"), literal(figure.detail, "dim")
        )
    yield figures
    if page.checks:
        checks = _table("Check", "State", "Evidence")
        for check in page.checks:
            state = literal(state_in_words(check), state_colour(check))
            checks.add_row(literal(check.name), state, literal(check.detail))
        yield from ("", checks)
    if page.disagreements:
        sides = ("Candidate", "Control") if page.has_control else ("Tasks",)
        kinds = _table("Disagreement", *sides, "Examples")
        for column in kinds.columns[1:-1]:
            column.justify = "right"
        for kind in page.disagreements:
            kinds.add_row(
                *map(literal, (kind.kind, *counts(kind)[: len(sides)], ", ".join(kind.examples)))
            )
        yield from ("", kinds)
    for listing in page.listings:
        yield from ("", _listed(listing))
    if page.notes:
        yield from map(literal, ("", *page.notes))


def _listed(listing: Listing) -> Table:
    """An entry's lines share its name's cell: a column of their own is too narrow at 80."""
    table = _table(*listing.headings[:-1])
    for column in table.columns[2:]:
        column.justify = "right"
    for entry in listing.entries:
        lines = (Padding(literal(line, "dim"), (0, 0, 0, 2), expand=False) for line in entry.lines)
        table.add_row(
            Group(literal(entry.name), *lines),
            literal(entry.state_word, STATE_COLOURS.get(entry.state, "dim")),
            *map(literal, entry.numbers),
        )
    return table


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table
