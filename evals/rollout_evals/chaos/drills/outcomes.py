"""Conditions on what became of the tasks."""

from collections import Counter

from rollout_evals.chaos.drills.findings import Finding
from rollout_evals.chaos.drills.observed import Fate, Observed


def completes(seen: Observed) -> Finding:
    """Also as `escalated` among many, where a real model will hand over a few."""
    are_few = 2 * sum(task.outcome == "escalated" for task in seen.tasks) <= len(seen.tasks)
    good = ("completed", "escalated") if are_few else ("completed",)
    left = [task for task in seen.tasks if task.outcome not in good or _is_invalid(task)]
    total, done = len(seen.tasks), len(seen.tasks) - len(left)
    measured = {"tasks": float(total), "tasks_finished": done}
    if not left:
        message = "The task was completed." if total == 1 else f"All {total:,} tasks finished."
        return Finding("Passed", message, measured)
    if seen.unanswered:
        return Finding("NotRun", seen.unanswered, measured)
    ending, count = Counter(_ending(task, seen) for task in left).most_common(1)[0]
    which = "The task" if total == 1 else f"{done:,} of {total:,} tasks finished: {count:,}"
    return Finding("Failed", f"{which} {ending}", measured)


def has_a_free_slot(seen: Observed) -> Finding:
    finding = completes(seen)
    if finding.state == "Passed":
        return Finding("Passed", "It then completed a new task.", finding.measurements)
    if finding.state == "NotRun":
        return finding
    advice = "" if seen.tasks[0].records else " See that a timeout frees the task's slot."
    return Finding(
        "Failed", f"It then got a new task. {finding.message}{advice}", finding.measurements
    )


def loses_no_task(seen: Observed) -> Finding:
    finding = completes(seen)
    *earlier, last = seen.tasks
    unfinished = [task for task in earlier if task.outcome != "completed"]
    only_lack_records = all(task.is_acked and not task.records for task in unfinished)
    if unfinished and only_lack_records and last.outcome == "completed":
        message = "A task was acked, but its record was lost with the connection. Try again."
        return Finding("NotRun", message, finding.measurements)
    return finding


def is_reassigned(seen: Observed) -> Finding:
    limit, ack_wait = seen.limits.reassignment.total_seconds(), seen.origin.ack_wait / 1e9
    measured, after = {"ack_wait_seconds": ack_wait}, seen.reassigned_after
    lower_it = (
        f"Lower the consumer's ack_wait of {ack_wait:g} s, and keep long tasks alive with "
        "in-progress acks."
    )
    if after is not None:
        measured["reassignment_seconds"] = after
    if after is not None and after <= limit < ack_wait:
        message = "The pod handed its task back, but one that dies without warning cannot."
        return Finding("Failed", f"{message} {lower_it}", measured, despite_outage=True)
    if after is not None and after <= limit:
        then = completes(seen)
        message = f"Another pod had the task after {after:.1f} s (limit {limit:g} s)."
        return Finding(then.state, f"{message} {then.message}", measured | then.measurements)
    if after is None and seen.tasks[0].is_acked:
        message = "The task was lost with its pod, which had acked it. Ack only when it is done."
        return Finding("Failed", message, measured, despite_outage=True)
    ask = "See that the agent asks for tasks whenever it has a free slot."
    advice = ask if ack_wait < limit / 2 else lower_it
    return Finding("Failed", f"The task was not reassigned within {limit:g} s. {advice}", measured)


def escalates(seen: Observed) -> Finding:
    task = seen.tasks[0]
    measured = {"task_seconds": task.seconds}
    if seen.unanswered:  # Many agents hand over whatever they cannot do.
        return Finding("NotRun", seen.unanswered, measured)
    if task.outcome == "escalated":
        return Finding("Passed", f"It escalated after {task.seconds:.1f} s.", measured)
    ending = f"ended as {task.outcome}" if task.outcome else "had no result in time"
    message = f"The task {ending}. Report the outcome escalated when instructions conflict."
    return Finding("Failed", message, measured)


def parses_or_fails_fast(seen: Observed) -> Finding:
    task, limit = seen.tasks[0], seen.limits.fail_fast.total_seconds()
    extra = max(0, task.seconds - seen.usual.seconds)
    measured = {"extra_seconds": extra}
    if task.outcome == "completed":
        return _has_sound_output(task, seen.usual, measured)
    if cause := seen.outage or seen.unanswered:
        return Finding("NotRun", cause, measured)
    timing = f"{extra:.1f} s later than the probe ends (limit {limit:g} s)"
    if task.records and extra <= limit:
        return Finding("Passed", f"It ended as {task.outcome}, {timing}.", measured)
    ending = f"ended as {task.outcome}" if task.records else "still had no result"
    message = f"The task {ending}, {timing}. Give up sooner on an answer that cannot be read."
    return Finding("Failed", message, measured)


def _has_sound_output(task: Fate, usual: Fate, measured: dict[str, float]) -> Finding:
    assert task.last
    assert usual.last
    if _is_invalid(task) or _is_garbled(task.last.output, usual.last.output):
        flaw = "invalid" if _is_invalid(task) else "garbled, going by the probe's usual one"
        message = f"It reported completed, but its output is {flaw}. Validate the model's answer."
        return Finding("Failed", message, measured)
    if usual.last.output is None and task.last.output_valid is None:
        message = "It reported completed, but its record has neither output nor output_valid."
        return Finding("NotRun", message, measured)
    return Finding("Passed", "It parsed the answer, and its output has its usual shape.", measured)


def _is_garbled(output: object, usual: object) -> bool:
    """A model's words differ from run to run, so only the shape is compared."""
    if usual in (None, "", [], {}):
        return False
    if isinstance(usual, dict) and isinstance(output, dict):
        filled = [name for name, value in usual.items() if value not in (None, "", [], {})]
        changed = sum(_is_garbled(output.get(name), usual[name]) for name in filled)
        # One optional field among several may come and go.
        return _has_new_fence(output, usual) or 0 < len(filled) <= 2 * changed
    if isinstance(usual, int | float):
        return not isinstance(output, int | float)
    return type(output) is not type(usual) or not output or _has_new_fence(output, usual)


def _has_new_fence(output: object, usual: object) -> bool:
    return "```" in str(output) and "```" not in str(usual)


def _is_invalid(task: Fate) -> bool:
    return bool(task.last and task.last.output_valid is False)


def _ending(task: Fate, seen: Observed) -> str:
    if task.outcome == "completed":
        return "reported completed with an invalid output."
    if not task.is_over and seen.crashes:
        return "had not finished by then."
    if not task.is_over:
        state = "errored and did not finish" if task.records else "had no result"
        return f"{state} in time. If the agent is only slow, raise spec.drills.limits.recovery."
    if task.outcome != "errored":
        return f"ended as {task.outcome}. Retry what may pass, or let the task be delivered again."
    if seen.origin.delivery == "Core":
        return "errored, and core NATS delivers nothing again. Retry within the task."
    if task.is_exhausted:
        return (
            f"errored on all {seen.origin.max_deliver} deliveries. Wait longer between them, or "
            "raise the consumer's max_deliver."
        )
    return "errored and was acked. Nak it with a delay, so that it is delivered again."
