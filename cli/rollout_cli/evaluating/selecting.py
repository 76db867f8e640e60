"""The part of a suite that the options ask for."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

from rollout_cli.errors import InputError
from rollout_evals.suites.model import MAX_TRIALS, Scenario
from rollout_evals.suites.suite import Suite


def narrowed(
    suite: Suite, names: Sequence[str], repeats: int | None, concurrency: int | None, tier: int
) -> Suite:
    file = suite.file
    changes = {
        "scenarios": _named(file.scenarios, names) if names else file.scenarios,
        "repeats": repeats or file.repeats,
        "concurrency": concurrency or file.concurrency,
        "judge": file.judge if tier > 1 else None,
    }
    file = file.model_copy(update=changes)
    if len(file.scenarios) * file.repeats > MAX_TRIALS:
        raise InputError(f"Scenarios times --repeats may be at most {MAX_TRIALS:,}.")
    return replace(suite, file=file)


def _named(scenarios: Sequence[Scenario], names: Sequence[str]) -> tuple[Scenario, ...]:
    known = [scenario.name for scenario in scenarios]
    wanted: set[str] = set()
    for name in names:
        # Only the star, because names often hold a ? or brackets.
        pattern = re.compile(".*".join(map(re.escape, name.split("*"))))
        found = [name] if name in known else list(filter(pattern.fullmatch, known))
        if not found:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise InputError(f"--scenario {name!r} matches none of the suite's.{hint}")
        wanted.update(found)
    return tuple(scenario for scenario in scenarios if scenario.name in wanted)
