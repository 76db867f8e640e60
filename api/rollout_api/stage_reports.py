"""The part of status that shows what each stage found. It outlives the attempt."""

from datetime import datetime
from typing import Literal

from rollout_api.model import Stored
from rollout_api.shadow_verdict import Irregularities, ShadowVerdict
from rollout_api.state import State
from rollout_api.verdict import Verdict


class CheckReport(State):
    """The latest attempt's run of the suite. It holds names and scores, and no agent's words."""

    revision: str
    """The revision that was checked."""
    attempt: int
    """The attempt that was checked."""
    verdict: Literal["Open", "Passed", "Failed", "Inconclusive", "Skipped"] = "Open"
    """`Skipped`: a request, or the removal of the checks, sent the attempt on unchecked."""
    trials: int = 0
    """The suite's scenarios, times its repeats."""
    finished: int = 0
    """How many of them have been run."""
    message: str = ""
    """The verdict's grounds."""
    failures: tuple[str, ...] = ()
    """Up to ten scenarios that failed, each with its rules, or its criteria and their scores."""
    advisory: tuple[str, ...] = ()
    """Up to ten criteria that decide nothing, each with why it has no current calibration."""


class Comparison(Stored):
    """The latest attempt's last shadow comparison. `agentrollout report` prints the whole."""

    revision: str
    """The revision that was judged."""
    attempt: int
    """The attempt that was judged."""
    method: str
    """`Sequential` or `Threshold`."""
    at: datetime
    """When it was made."""
    verdict: ShadowVerdict
    """What the evidence alone says."""
    ran: str
    """How long the shadow had worked."""
    replayed: int = 0
    """How many tasks it started in the past."""
    waiting: int = 0
    """Copies that were not yet compared."""
    tokens: int = 0
    """Spent by the shadow and the control."""
    irregularities: Irregularities = Irregularities()


class Report(Stored):
    """The latest analysis. It is frozen once an attempt is decided."""

    revision: str
    """The revision that was judged."""
    attempt: int
    """The attempt that was judged."""
    method: str
    """`Sequential` or `Threshold`."""
    verdict: Verdict
    served: str
    """The time that the canary has served."""
    time_to_go: str | None = None
    """About how long a verdict will take, at the present rate of tasks."""
    measured_share: float | None = None
    """The canary's share of tasks by the router's counts, in percent."""
    coverage: float | None = None
    """Results over routed tasks, in percent, on the track that has fewer."""
    malformed_records: int = 0
    """Result records that could not be read, and were left out."""
    queries: tuple[str, ...] = ()
    """The Prometheus selectors or NATS subjects that the evidence is read from."""
