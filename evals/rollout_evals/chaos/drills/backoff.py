"""Whether an agent's retries slow down."""

from itertools import accumulate
from statistics import fmean

from rollout_evals.chaos.drills.findings import Finding
from rollout_evals.chaos.drills.observed import Call, Observed

_LEAST_GROWTH = 2.0
_HINT_OF_GROWTH = 1.2
# An agent that waits this share of the fault from the start has no need to slow down.
# By default it lies between the waits that people choose: 15, 20 and 30 s.
_LONG_ENOUGH = 1 / 16
_STALL_SECONDS = 2.0
# Fewer retries show neither a rate nor a pattern.
_ENOUGH = 5


def backs_off_from_model(seen: Observed) -> Finding:
    seconds = seen.limits.rate_limit.total_seconds()
    max_rate = seen.limits.max_model_retries_per_minute
    calls = seen.calls_to("model")
    if seen.origin.delivery == "Core":  # The first answered call may be the next task's.
        calls = [call for call in calls if call.last.faulted]
    return _backs_off(calls, seen.unprinted, seconds, max_rate)


def backs_off_from_firestore(seen: Observed) -> Finding:
    reads = [call for call in seen.calls_to("firestore") if call.last.operation == "Read"]
    seconds = seen.limits.throttle.total_seconds()
    return _backs_off(reads, seen.unprinted, seconds, seen.limits.max_read_retries_per_minute)


def _backs_off(calls: list[Call], unprinted: int, fault_seconds: float, max_rate: int) -> Finding:
    gaps = _without_a_stall(_gaps(calls))
    retries = len(gaps) + unprinted
    measured = {"retries": float(retries)}
    if not gaps:
        return Finding("NotRun", "It retried no refused call, so no back-off was seen.", measured)
    first, usual = fmean(_own_gaps(gaps)[:2]), _usual_gap(gaps)
    rate = 60 * retries / max(sum(gaps), 0.001)
    measured |= {"first_gap_seconds": first, "usual_gap_seconds": usual, "retries_per_minute": rate}
    numbers = (
        f"{retries:,} retries, {rate:,.0f} a minute (limit {max_rate:,}), with gaps of "
        f"{first:.2f} s at first and {usual:.2f} s for most of the time"
    )
    grows = usual >= min(_LEAST_GROWTH * first, _LONG_ENOUGH * fault_seconds)
    if rate <= max_rate and grows:
        return Finding("Passed", f"It backed off: {numbers}.", measured)
    # Jitter can hide the growth of a few gaps, and Firestore's tenth read is let through.
    may_grow = rate <= max_rate and retries < 10 and usual >= _HINT_OF_GROWTH * first
    if may_grow or retries < (_ENOUGH if grows else 3):
        return Finding("NotRun", f"Too few retries to judge its back-off: {numbers}.", measured)
    message = f"It did not back off: {numbers}. Double the wait after each refusal."
    return Finding("Failed", message, measured)


def _gaps(calls: list[Call]) -> list[float]:
    """From each refusal to its retry: the next call with that body, or else the next of all."""
    gaps: list[float] = []
    next_with_body: dict[int | None, Call] = {}
    for at in reversed(range(len(calls))):
        call = calls[at]
        if call.last.faulted and not call.is_open:
            retry = next_with_body.get(call.last.request)
            if not retry or retry.began < call.last.at:
                later = (calls[i] for i in range(at + 1, len(calls)))
                retry = next((each for each in later if each.began >= call.last.at), None)
            if retry:
                gaps.append(retry.began - call.last.at)
        next_with_body[call.last.request] = call
    return gaps[::-1]


def _without_a_stall(gaps: list[float]) -> list[float]:
    """One pause of the machine must not make a hot loop look patient."""
    if len(gaps) <= _ENOUGH:
        return gaps
    *_, second, longest = sorted(gaps)
    return [min(gap, max(2 * second, longest - _STALL_SECONDS)) for gap in gaps]


def _own_gaps(gaps: list[float]) -> list[float]:
    """The official clients retry twice by themselves, which is no growth of the agent's pause."""
    rounds = list(zip(gaps[::3], gaps[1::3], gaps[2::3], strict=False))
    nested = sum(own > 2 * max(inner) for *inner, own in rounds)
    return gaps[2::3] if nested >= max(_ENOUGH, 0.75 * len(rounds)) else gaps


def _usual_gap(gaps: list[float]) -> float:
    """Half of all the waiting is in gaps this long or longer. Unlike the median, it is not pulled
    down by the quick retries that a client library makes inside each of the agent's."""
    longest_first, half = sorted(gaps, reverse=True), sum(gaps) / 2
    totals = zip(longest_first, accumulate(longest_first), strict=True)
    return next(gap for gap, total in totals if total >= half)
