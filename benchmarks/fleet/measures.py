"""What is measured, against which targets, and the table of it."""

from dataclasses import dataclass

from benchmarks.reporting import table


@dataclass(frozen=True)
class Measure:
    title: str
    digits: int = 1
    below: float | None = None
    grows: bool = True
    """It is a cost, which may grow as fast as the count and no faster."""


IDLE_WRITES = Measure("Idle: API writes, but for Leases", 0, below=1, grows=False)
IDLE_OPERATOR = Measure("Idle: operator, % of a core", below=5)
IDLE_ROUTER = Measure("Idle: router, % of a core", below=5)
OPERATOR_MEMORY = Measure("Operator's peak memory, MB", 0, below=250)
ROUTER_MEMORY = Measure("Router's peak memory, MB", 0, below=200)
EDIT_MEDIAN = Measure("A tenth in canary: edit to action, median, s", 3)
EDIT_P99 = Measure("A tenth in canary: edit to action, p99, s", 3, below=1)
BUSY_OPERATOR = Measure("A tenth in canary, and edits: operator, % of a core")
BUSY_ROUTER = Measure("A tenth in canary, and edits: router, % of a core")
BUSY_TASKS = Measure("A tenth in canary: tasks finished a second", grows=False)
COLD = Measure("From cold until all are Healthy, s")
COLD_CPU = Measure("From cold: operator's CPU time, s")
RESTART = Measure("From kill -9 of the operator until all have had a pass, s")
RESTART_EDIT = Measure("Meanwhile: the slowest edit to action, s", 3, grows=False)

Figures = dict[Measure, float]


def report(runs: dict[int, Figures]) -> str:
    least, most = min(runs), max(runs)
    header = ["Measure", *(f"{count:,} rollouts" for count in runs), "Growth", "Target", ""]
    rows = []
    for measure in runs[most]:
        first, last = runs[least][measure], runs[most][measure]
        growth = last / first if measure.grows and first and least < most else None
        targets = {}
        if below := measure.below:
            targets["none" if measure is IDLE_WRITES else f"under {below:g}"] = last < below
        if growth:
            targets[f"at most {most / least:g}x"] = growth <= most / least
        rows.append(
            [
                measure.title,
                *(f"{figures[measure]:.{measure.digits}f}" for figures in runs.values()),
                f"{growth:.1f}x" if growth else "",
                "; ".join(targets),
                "" if not targets else "met" if all(targets.values()) else "**missed**",
            ]
        )
    return table(header, rows)
