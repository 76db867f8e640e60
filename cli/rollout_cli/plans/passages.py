"""A good version's way through the shadow, if there is one, and the canary."""

import math
from datetime import UTC, datetime

from rollout_analyzers.forecasts.outlook import TYPICAL, Outlook
from rollout_analyzers.forecasts.phrasing import roughly
from rollout_analyzers.forecasts.shadowed import Shadowed
from rollout_api.shadow import HISTORY_DAYS, Shadow
from rollout_cli.errors import InputError
from rollout_cli.plans.document import Passage
from rollout_operator.schedule import ScheduleError, next_time

_ANY_DAY = datetime(2026, 1, 5, tzinfo=UTC)
_COMPARISONS = 8


def shadowed(shadow: Shadow, outlook: Outlook) -> Shadowed:
    return Shadowed(shadow, outlook, outlook.rate * shadow.sample_rate * HISTORY_DAYS * 86_400)


def passage(outlook: Outlook, shadow: Shadow | None, confidence: float = TYPICAL) -> Passage:
    if outlook.harmed:
        return Passage(fits=False)
    before = shadowed(shadow, outlook) if shadow else None
    outlook = before.canary() if before else outlook
    seconds = outlook.verdict(confidence).seconds
    alone = Passage(
        seconds=whole(seconds),
        canary_seconds=whole(seconds),
        canary_tasks=rough(outlook.schedule.canary_tasks(seconds)),
        fits=seconds <= outlook.canary.max_duration.total_seconds(),
    )
    if not before or not shadow:
        return alone
    pairs = before.pairs(confidence)
    worked = max(before.seconds(pairs), shadow.min_duration.total_seconds())
    lasts, tokens = worked + wait_for_comparison(shadow), before.tokens(pairs)
    is_paid_for = not tokens or tokens <= (shadow.max_tokens or math.inf) * (1 + 1e-9)
    with_shadow = {
        "seconds": whole(lasts + seconds),
        "shadow_seconds": whole(lasts),
        "shadow_pairs": rough(pairs),
        "shadow_tokens": rough(tokens) if tokens else None,
        "fits": alone.fits and is_paid_for and worked <= shadow.max_duration.total_seconds(),
    }
    return alone.model_copy(update=with_shadow)


def wait_for_comparison(shadow: Shadow) -> float:
    """Half the mean time between two."""
    try:
        first = last = next_time(shadow.schedule, _ANY_DAY)
        for _ in range(_COMPARISONS):
            last = next_time(shadow.schedule, last)
    except ScheduleError as error:
        raise InputError(f"The manifest's {error}.") from None
    return (last - first).total_seconds() / _COMPARISONS / 2


def whole(number: float) -> int | None:
    return round(number) if math.isfinite(number) else None


def rough(number: float) -> int | None:
    return roughly(number) if math.isfinite(number) else None
