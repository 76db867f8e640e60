"""By how many standard errors a newly promoted revision is past its tolerance.

It is compared with what the stable track did before it, which the `revision` label tells apart.
"""

from collections.abc import Callable

from agentrollout import contract
from rollout_api.metrics import Metric
from rollout_monitoring.promql import FLEET, ROLLOUT, since_last

_WATCH_HOURS = 24
_FEWEST_TASKS = 30

_Total = Callable[[str, str], str]


def _by_revision(series: str, hours: int, where: str) -> str:
    name, where = series.removeprefix("agentrollout_"), f'track="stable"{where}'
    return FLEET.increase(name, f"{hours}h", where, by="revision")


def _total(join: str, hours: int) -> _Total:
    stable = f"on ({ROLLOUT}, revision) {FLEET.gauge('info', by='revision')}"
    return lambda series, where: (
        f"sum by ({ROLLOUT}) ({_by_revision(series, hours, where)} {join} {stable})"
    )


_after = _total("and", _WATCH_HOURS)
_before = _total("unless", 2 * _WATCH_HOURS)


def _tolerance(metric: Metric) -> str:
    return FLEET.gauge("check_limit", f'metric="{metric}", limit="tolerance"')


def _while_watched(difference: str, variance: str, counter: str) -> str:
    after, before = (f"({total(counter, '')} >= {_FEWEST_TASKS})" for total in (_after, _before))
    is_recent = f"{since_last(FLEET, 'Promoted')} < {_WATCH_HOURS * 3600}"
    return f"(({difference}) / sqrt({variance} * (1 / {after} + 1 / {before})) and {is_recent})"


def _rate(metric: Metric, outcome: contract.Outcome, sign: str = "") -> str:
    """On the arcsine scale, where a rate's variance does not depend on the rate. One event is
    added to each side, so that a baseline with none does not make the next one an alarm."""
    tasks, where = contract.SERIES_TASKS, f', {contract.OUTCOME_LABEL}="{outcome}"'
    after, before = (f"({t(tasks, where)} + 1) / ({t(tasks, '')} + 2)" for t in (_after, _before))
    limit = f"clamp_max({_tolerance(metric)} * {before}, 1)"
    return _while_watched(f"{sign}(asin(sqrt({after})) - asin(sqrt({limit})))", "0.25", tasks)


def _mean(metric: Metric, histogram: str) -> str:
    count = f"{histogram}_count"
    after, before = (f"({t(f'{histogram}_sum', '')} / {t(count, '')})" for t in (_after, _before))
    squares = f"{_after(histogram + contract.SQUARES_SUFFIX, '')} / {_after(count, '')}"
    variance = f"clamp_min({squares} - {after} ^ 2, 1e-9)"
    return _while_watched(f"{after} - {_tolerance(metric)} * {before}", variance, count)


def _past_guard_since_promotion() -> str:
    """On any metric, as one fault moves several. It outlasts a recovery, like the day's sums."""
    past = FLEET.select("past_guard", 'metric!=""')
    last_seen = FLEET.over("max", f"max_over_time(timestamp({past})[{_WATCH_HOURS}h:1m])")
    # A scrape just after the promotion may still show the former revision's.
    return f"(time() - {last_seen} + 60 < {since_last(FLEET, 'Promoted')})"


PAST_GUARD_SINCE_PROMOTION = _past_guard_since_promotion()
STANDARD_ERRORS = {
    Metric.COMPLETION_RATE: _rate(Metric.COMPLETION_RATE, "completed", sign="-"),
    Metric.ERROR_RATE: _rate(Metric.ERROR_RATE, "errored"),
    Metric.ESCALATION_RATE: _rate(Metric.ESCALATION_RATE, "escalated"),
    Metric.TASK_DURATION: _mean(Metric.TASK_DURATION, contract.SERIES_DURATION),
    Metric.TOKEN_USAGE: _mean(Metric.TOKEN_USAGE, contract.SERIES_TOKENS),
}
