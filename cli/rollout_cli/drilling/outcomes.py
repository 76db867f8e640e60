"""What became of one rollout's run, and the exit code."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rollout_api.connections import ConfigurationError
from rollout_api.drill_results import DrillRun
from rollout_backends.credentials import CredentialsError
from rollout_backends.errors import BackendError
from rollout_backends.names import Names
from rollout_cli.errors import Exit, InputError
from rollout_evals.chaos.copies import NotRunError

_REFUSALS = (InputError, BackendError, ConfigurationError, CredentialsError, NotRunError)
_GRAVEST_FIRST = (Exit.REJECTED, Exit.INTERRUPTED, Exit.ERROR, Exit.TIMED_OUT, Exit.HELD)


@dataclass
class Outcome:
    names: Names
    run: DrillRun | None = None
    """None if it did not start."""
    due: set[str] = field(default_factory=set)
    """The drills that were named, or lack no setting."""
    problems: list[tuple[Exit, str]] = field(default_factory=list)
    """With the run itself."""


def problem_of(error: Exception) -> str:
    """Any error, because what one tenant stored must not cost the others their drills."""
    return str(error) if isinstance(error, _REFUSALS) else f"The run broke off with {error!r:.200}."


def exit_code(outcomes: Sequence[Outcome]) -> Exit:
    codes: set[Exit] = set()
    for outcome in outcomes:
        codes.update(code for code, _ in outcome.problems)
        states = {r.drill: r.state for r in (outcome.run.results if outcome.run else ())}
        if "Failed" in states.values():
            codes.add(Exit.REJECTED)
        if not outcome.due or any(states.get(drill) != "Passed" for drill in outcome.due):
            codes.add(Exit.HELD)
    return next((code for code in _GRAVEST_FIRST if code in codes), Exit.SUCCESS)
