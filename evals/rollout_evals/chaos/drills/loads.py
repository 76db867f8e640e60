"""Conditions on how much an agent uses: memory, time, retries, calls at once and context."""

from itertools import accumulate, pairwise

from rollout_evals.chaos.drills.findings import Finding
from rollout_evals.chaos.drills.observed import Call, Observed

_MEGABYTE = 1024 * 1024


def has_bounded_memory(seen: Observed) -> Finding:
    sizes = seen.memory
    if len(sizes) < 2:
        message = (
            "Its memory could not be read. Export process_resident_memory_bytes on a port named "
            "metrics."
        )
        return Finding("NotRun", message)
    growth, limit = (max(sizes) - sizes[0]) / _MEGABYTE, seen.limits.max_memory_growth_megabytes
    measured = {"memory_growth_megabytes": growth}
    message = f"Its memory grew by {growth:,.1f} MB (limit {limit:,} MB)."
    if growth <= limit:
        return Finding("Passed", message, measured)
    return Finding("Failed", f"{message} Keep nothing of a refused call.", measured)


def times_out(seen: Observed) -> Finding:
    delay = seen.limits.model_delay.total_seconds()
    ended = [call for call in seen.faulted if not call.is_open]
    if not ended:
        return Finding("NotRun", "No delayed call was seen to end.")
    # Later calls were let through when the fault was lifted.
    first_end = min(call.last.at for call in ended)
    wave = [call for call in ended if call.began <= first_end]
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
    if task.is_over and calls <= allowed:
        return Finding("Passed", f"It ended as {task.outcome} after {numbers}.", measured)
    advice = "Stop after a few."
    if task.outcome == "errored":
        advice = "A task that errors is delivered again: report failed, or lower max_deliver."
    verb = "made" if calls > allowed else "had not ended the task after"
    return Finding("Failed", f"It {verb} {numbers}. {advice}", measured)


def has_bounded_concurrency(seen: Observed) -> Finding:
    calls, limit = seen.calls_to("model"), seen.limits.max_concurrency
    changes = [(c.began, 1) for c in calls] + [(c.last.at, -1) for c in calls if not c.is_open]
    peak = max(accumulate(change for _, change in sorted(changes)), default=0)
    measured = {"peak_concurrency": float(peak)}
    message = f"It made up to {peak:,} model calls at once (limit {limit:,})."
    if peak <= limit:
        return Finding("Passed", message, measured)
    advice = "Take only as many tasks as it has slots for."
    return Finding("Failed", f"{message} {advice}", measured, despite_outage=True)


def compacts(seen: Observed) -> Finding:
    calls, later = seen.calls_to("model"), seen.after_fault("model")
    if not later:
        return Finding("NotRun", "It made no further model call, so it had nothing to compact.")
    told = calls[max(0, calls.index(later[0]) - 1) :]
    sizes = [call.last.size or 0 for call in told]
    measured = {"full_request_bytes": float(sizes[0]), "least_request_bytes": min(sizes[1:])}
    shrinks, usual = _shrinks(told), _shrinks(seen.usual_calls_to("model"))
    if shrinks and shrinks[0] and len(shrinks) > len(usual):
        before, after = shrinks[0]
        return Finding("Passed", f"Its request went from {before:,} to {after:,} bytes.", measured)
    if shrinks:
        message = "Its requests shrink as often with no fault, so compaction cannot be seen."
        return Finding("NotRun", message, measured)
    message = (
        f"With its context 95% full, its request went from {sizes[0]:,} to {sizes[-1]:,} bytes. "
        "Read the usage in each answer, and compact the conversation or start afresh."
    )
    return Finding("Failed", message, measured)


def _shrinks(calls: list[Call]) -> list[tuple[int, int]]:
    sizes = [call.last.size or 0 for call in calls]
    return [(before, after) for before, after in pairwise(sizes) if after < before]
