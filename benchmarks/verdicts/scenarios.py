"""Every scenario of the canary's benchmark. None is changed to suit a result."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from benchmarks.verdicts.changes import AT_TOLERANCE, HARMLESS, IDENTICAL, REGRESSIONS
from benchmarks.verdicts.workloads import Change, Keys, Recorded, Scrapes, Spells, Workload
from rollout_cli.errors import InputError
from rollout_cli.records.reading import RecordFile

RATES = (0.5, 5.0, 50.0, 500.0)

Truth = Literal["good", "bad", "between"]
"""`bad` is at or past a guard. Of `between`, which is from the tolerance up, less is promised."""


@dataclass(frozen=True)
class Scenario:
    fleet: str
    version: str
    workload: Workload
    change: Change
    truth: Truth
    runs: int
    """At each rate."""
    rates: tuple[float, ...] = RATES
    is_clustered: bool = False
    """Its tasks are not independent, or are long, so it has the looser target."""
    pace: Literal["brisk", "steady", "default"] = "brisk"
    every_task: bool = True

    @property
    def name(self) -> str:
        return f"{self.fleet}: {self.version}"


BASE, DEFAULTS, EVERY_INTERVAL = "base", "default settings", "looks every 10 s"
STEADY = "held at 10%"
MIXED, MIXED_WITH_KINDS = "mixed workload", "mixed workload with kinds"

_GOOD = {"identical": IDENTICAL, "harmless": HARMLESS}
_BETWEEN = {
    "all at tolerance": AT_TOLERANCE,
    "errors x1.5": Change(errors=1.5),
    "duration +35%": Change(duration=1.35),
}
_OFF_THE_GRID = {
    "errors x3.3": Change(errors=3.3),
    "escalation x2.6": Change(escalation=2.6),
    "completion -17%": Change(completion=0.83),
    "duration +85%": Change(duration=1.85),
    "tokens +55%": Change(tokens=1.55),
    "context 97%": Change(context=0.97),
    # Both means rise by 48%, which is past the guard on tokens.
    "retry loop on 2%": Change(loops=0.02),
}
_VERSIONS = (
    _GOOD | _BETWEEN | REGRESSIONS | _OFF_THE_GRID | {"errors 0 to 4%": Change(added_errors=0.04)}
)

_CONVERSATIONS, _TENANTS = Keys(), Keys(tenants=200)
_OUTAGES = Spells("both", every_minutes=360, minutes=15, errors=(0.3, 1), first_within_minutes=20)
_SHORT_BURSTS = Spells("each", every_minutes=20, minutes=1, errors=(0.1, 0.5))
_LONG_BURSTS = Spells("each", every_minutes=100, minutes=5, errors=(0.1, 0.5))
# Look-ups, answers, investigations and reports.
_MIX = Workload(
    duration_spread=0.4, token_spread=0.5, kinds=((0.5, 0.2), (0.3, 0.7), (0.15, 2), (0.05, 8))
)

_Fleets = dict[str, tuple[Workload, *tuple[str, ...]]]

_MEANS = ("duration +50%", "tokens +40%")
# Each fleet gets an identical version, and the regressions named.
_INDEPENDENT: _Fleets = {
    "no errors": (Workload(completed=0.94, errored=0), "errors 0 to 4%"),
    "15% errors": (Workload(completed=0.79, errored=0.15), "errors x2"),
    "60% completion": (Workload(completed=0.6), "completion -10%"),
    "heavy tails": (Workload(duration_spread=1.5, token_spread=1.8), *_MEANS),
    "retry loops on both tracks": (Workload(loops=0.02), "tokens +40%"),
    "scrape gaps": (Workload(scrapes=Scrapes(gap_every_minutes=15)), "errors x2"),
}
_CLUSTERED: _Fleets = {
    "shared outages": (Workload(spells=_OUTAGES), "errors x2", "completion -10%"),
    "bursts on the canary": (Workload(minute_correlation=0.05), "errors x2"),
    "1-minute bursts on each track": (Workload(spells=_SHORT_BURSTS), "errors x5"),
    "5-minute bursts on each track": (Workload(spells=_LONG_BURSTS),),
    "conversations": (Workload(keys=_CONVERSATIONS), "tokens +40%"),
    "conversations, Prometheus": (Workload(keys=_CONVERSATIONS, scrapes=Scrapes()),),
    "tenants": (Workload(keys=_TENANTS), "tokens +40%"),
    "tenants, Prometheus": (Workload(keys=_TENANTS, scrapes=Scrapes()), "tokens +40%"),
    "five-minute tasks": (
        Workload(seconds=300, error_seconds=10, timeout_seconds=1800),
        "duration +50%",
    ),
}


def scenarios(recorded: Path | None = None) -> list[Scenario]:
    """`recorded` is a folder of result records. Each folder in it that has some is one fleet."""
    usual = Workload()
    found = [
        *_on(BASE, usual, dict.fromkeys(_GOOD, 200) | dict.fromkeys(REGRESSIONS, 60)),
        *_on("between the limits", usual, dict.fromkeys(_BETWEEN, 20), (50.0,)),
        *_on("off the grid", usual, dict.fromkeys(_OFF_THE_GRID, 20), (5.0, 500.0)),
        *(replace(s, every_task=False) for s in _on(EVERY_INTERVAL, usual, {"outage": 60})),
    ]
    steady = _on(STEADY, usual, dict.fromkeys(REGRESSIONS, 150), RATES[1:])
    found += [replace(scenario, pace="steady") for scenario in steady]
    on_defaults = _on(DEFAULTS, usual, dict.fromkeys(["identical", *REGRESSIONS], 20), (5.0, 500.0))
    found += [replace(scenario, pace="default", every_task=False) for scenario in on_defaults]
    for fleet, (workload, *bad) in _INDEPENDENT.items():
        found += _on(fleet, workload, dict.fromkeys(["identical", *bad], 20), (5.0, 500.0))
    for fleet, (workload, *bad) in _CLUSTERED.items():
        own = _on(fleet, workload, {"identical": 34} | dict.fromkeys(bad, 20), RATES[1:])
        found += [replace(scenario, is_clustered=True) for scenario in own]
    for fleet, workload in ((MIXED, replace(_MIX, names_kinds=False)), (MIXED_WITH_KINDS, _MIX)):
        found += _on(fleet, workload, dict.fromkeys(["identical", *_MEANS], 30), (5.0, 50.0))
    for fleet, rows in _recordings(recorded).items() if recorded else ():
        known = [name for at, name in enumerate(_MEANS, 3) if not math.isnan(rows[0][at])]
        versions = dict.fromkeys(["identical", "completion -10%", *known], 20)
        found += _on(f"recorded {fleet}", Workload(recorded=rows), versions, (50.0,))
    return found


def _on(
    fleet: str, workload: Workload, runs: Mapping[str, int], rates: tuple[float, ...] = RATES
) -> Iterator[Scenario]:
    for version, count in runs.items():
        truth: Truth = "good" if version in _GOOD else "between" if version in _BETWEEN else "bad"
        yield Scenario(fleet, version, workload, _VERSIONS[version], truth, count, rates)


def _recordings(folder: Path) -> dict[str, tuple[Recorded, ...]]:
    fleets: dict[str, list[Recorded]] = {}
    for path in sorted(folder.rglob("*.jsonl")):
        fleets.setdefault(path.parent.name, []).extend(
            (
                record.outcome == "completed",
                record.outcome == "errored",
                record.outcome == "escalated",
                math.nan if record.duration_ms is None else record.duration_ms / 1000,
                math.nan if record.tokens is None else record.tokens,
            )
            for _, record in RecordFile(path)
        )
    if not fleets:
        raise InputError(f"{folder}: is not a folder that holds .jsonl files of result records.")
    return {name: tuple(rows) for name, rows in fleets.items()}
