"""Conditions on how much an agent uses: memory, time, retries, calls at once and context."""

from itertools import accumulate

from rollout_evals.chaos.drills.findings import Finding
from rollout_evals.chaos.drills.observed import Call, Observed

_MEGABYTE = 1024 * 1024
_MOST_SECONDS_A_READING = 15
# An agent has a stream's last event, and may call again, just before the proxy sees it end.
_CLOSING_SECONDS = 0.05


def has_bounded_memory(seen: Observed) -> Finding:
    sizes, seconds = seen.memory, seen.faulted[-1].began - seen.faulted[0].began
    if len(sizes) < max(2, seconds / _MOST_SECONDS_A_READING):
        message = (
            "Its memory could not be read throughout. Export process_resident_memory_bytes on a "
            "port named metrics."
        )
        return Finding("NotRun", message)
    growth, limit = (max(sizes) - sizes[0]) / _MEGABYTE, seen.limits.max_memory_growth_megabytes
    measured = {"memory_growth_megabytes": growth}
    message = f"Its memory grew by {growth:,.1f} MB (limit {limit:,} MB)."
    if growth <= limit:
        return Finding("Passed", message, measured)
    return Finding("Failed", f"{message} Keep nothing of a refused call.", measured)


def first_wave(seen: Observed) -> list[Call]:
    """The delayed calls that were open when the first ended. Later ones may be let through."""
    ended = [call for call in seen.faulted if not call.is_open]
    first = min(ended, key=lambda call: call.last.at, default=None)
    return [c for c in seen.faulted if first and (c is first or c.began < first.last.at)]


def would_have_drained_a_pool(seen: Observed) -> bool:
    """Or more waiting would show nothing: a call did not time out, or no task is left."""
    ends = [call.last.what for call in seen.faulted if not call.is_open]
    has_enough = len(ends) >= seen.limits.max_concurrency
    return has_enough or "Answered" in ends or all(task.is_over for task in seen.tasks)


def times_out(seen: Observed) -> Finding:
    delay, wave = seen.limits.model_delay.total_seconds(), first_wave(seen)
    if not wave:
        return Finding("NotRun", "No delayed call was seen to end.")
    waited = max(call.last.at - call.began for call in wave)
    measured = {"delayed_calls": float(len(wave)), "timeout_seconds": waited}
    if all(call.last.what == "Abandoned" for call in wave) and waited < delay:
        message = f"It hung up on a slow model after {waited:.1f} s (limit {delay:g} s)."
        return Finding("Passed", message, measured)
    message = (
        f"It waited all of {delay:g} s for the model. Give the call a shorter timeout that closes "
        "its connection, or raise spec.drills.limits.modelDelay."
    )
    return Finding("Failed", message, measured, despite_outage=True)


def allowed_calls(seen: Observed) -> int:
    return seen.limits.max_retries + max(1, len(seen.usual_calls_to("model")))


def has_bounded_retries(seen: Observed) -> Finding:
    task, calls, allowed = seen.tasks[0], len(seen.faulted), allowed_calls(seen)
    measured = {"model_calls": float(calls), "deliveries": len(task.records)}
    numbers = f"{calls:,} model calls (limit {allowed:,}: the probe's usual ones, and maxRetries)"
    if seen.outage:  # It may have been what ended the task.
        return Finding("NotRun", seen.outage, measured)
    if task.is_over and calls <= allowed:
        return Finding("Passed", f"It ended as {task.outcome} after {numbers}.", measured)
    advice = "Stop after a few."
    if task.outcome == "errored":
        advice = "A task that errors is delivered again: report failed, or lower max_deliver."
    verb = "made" if calls > allowed else "had not ended the task after"
    return Finding("Failed", f"It {verb} {numbers}. {advice}", measured)


def has_bounded_concurrency(seen: Observed) -> Finding:
    calls, limit = seen.calls_to("model"), seen.limits.max_concurrency
    ends = [max(c.began, c.last.at - _CLOSING_SECONDS) for c in calls if not c.is_open]
    changes = [(call.began, 1) for call in calls] + [(end, -1) for end in ends]
    peak = max(accumulate(change for _, change in sorted(changes)), default=0)
    measured = {"peak_concurrency": float(peak)}
    message = f"It made up to {peak:,} model calls at once (limit {limit:,})."
    if peak <= limit:
        return Finding("Passed", message, measured)
    advice = "Take only as many tasks as it has slots for."
    return Finding("Failed", f"{message} {advice}", measured, despite_outage=True)


def compacts(seen: Observed) -> Finding:
    """The proxy refuses a request that carries on from the full one."""
    full, *refused = seen.faulted
    if not (later := seen.after_fault("model")):
        return Finding("NotRun", "It made no further model call, so it had nothing to compact.")
    if refused:
        full = refused[0]
        smaller = [c for c in later if c.began >= full.last.at and c.size < full.size]
    else:
        smaller = _smaller_than_usual(seen, full)
    measured = {"full_request_bytes": float(full.size), "refused_calls": len(refused)}
    if refused and _was_only_delivered_again(seen, later):
        message = (
            "It errored on a full window, and its next delivery sent as much again. Read the "
            "usage in each answer, and compact the conversation or start afresh."
        )
        return Finding("Failed", message, measured)
    if sizes := [call.size for call in smaller if call.succeeded]:
        message = f"After a full request of {full.size:,} bytes, it went on with {min(sizes):,}."
        return Finding("Passed", message, measured | {"compacted_request_bytes": min(sizes)})
    if not refused:
        message = "Its requests were as with no fault: none carries on an earlier one's messages."
        return Finding("NotRun", message, measured)
    message = (
        f"Its request of {full.size:,} bytes overflowed the window, and no smaller one followed. "
        "Read the usage in each answer, and compact the conversation or start afresh."
    )
    return Finding("Failed", message, measured)


def _was_only_delivered_again(seen: Observed, later: list[Call]) -> bool:
    """The proxy fills the window once, but a real one would be full at every delivery."""
    halfway = (seen.faulted[0].size + seen.faulted[1].size) / 2
    has_errored = any(record.outcome == "errored" for record in seen.tasks[0].records)
    return has_errored and any(call.succeeded and call.size > halfway for call in later)


def _smaller_than_usual(seen: Observed, full: Call) -> list[Call]:
    """Those that lack most of the probe's usual growth. Small side calls alone prove nothing."""
    calls = [call for call in seen.calls_to("model") if call.succeeded or call is full]
    position = calls.index(full)
    usual = [call.size for call in seen.usual_calls_to("model") if call.succeeded][position:]
    growth = max(0, usual[1] - usual[0]) if len(usual) > 1 else 0
    bound = full.size + growth / 2
    smaller = [call for call in calls[position + 1 :] if call.size <= bound]
    return smaller if len(smaller) > sum(size <= bound for size in usual[1:]) else []
