"""Two-by-two counts while pairs are being added."""

from rollout_api.pair_tally import Table

# A Table while it is being filled. Pairs come by the million, so it is indexed and not called.
Cells = list[list[int]]


def to_cells(table: Table) -> Cells:
    return [[table.neither, table.gained], [table.lost, table.both]]


def to_table(cells: Cells) -> Table:
    (neither, gained), (lost, both) = cells
    return Table(both=both, lost=lost, gained=gained, neither=neither)


def index_of_larger(before: float | None, after: float | None) -> int:
    """Where a pair of amounts belongs in `Counts`."""
    return 0 if before is None or after is None else 2 * (before > after) + (after > before)
