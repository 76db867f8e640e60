"""The tasks that a killed pod of production held, as its track's records show them.

Nothing says which pod has a task. But one that is delivered again after the kill, with no record
of the delivery before, had lost its pod.
"""

import dataclasses

from agentrollout.contract import ResultRecord
from rollout_evals.chaos.drills.findings import Finding
from rollout_evals.chaos.drills.observed import Fate, Observed
from rollout_evals.chaos.drills.outcomes import is_reassigned


class Orphans:
    def __init__(self, killed_at: float) -> None:
        self._killed_at = killed_at
        self._deliveries: dict[str, int] = {}
        self._erroring: set[str] = set()
        self._reassigned_after: dict[str, float] = {}

    def note(self, record: ResultRecord, stored_at: float) -> None:
        task, began_at = record.task_id, stored_at - (record.duration_ms or 0) / 1000
        if record.delivery > self._deliveries.get(task, 0) + 1 and began_at > self._killed_at:
            self._reassigned_after.setdefault(task, began_at - self._killed_at)
        self._deliveries[task] = record.delivery
        (self._erroring.add if record.outcome == "errored" else self._erroring.discard)(task)

    def judge(self, seen: Observed, *, is_settled: bool) -> Finding:
        """`is_settled`: every task that any pod had at the kill has left the lane."""
        if not is_settled and self._erroring:
            return Finding("NotRun", "Tasks that keep erroring hide what became of the pod's.")
        if is_settled and not self._reassigned_after:
            message = "No record shows a task that was in its hand. Try again at a busier time."
            return Finding("NotRun", message)
        if self._erroring & self._reassigned_after.keys():
            return Finding("NotRun", "Its task was reassigned, and then errored by itself.")
        # A real task may rightly fail or be escalated, so any answer counts.
        answered = Fate((ResultRecord(task_id="real", outcome="completed"),))
        tasks = (answered,) * len(self._reassigned_after) if is_settled else (Fate(),)
        after = max(self._reassigned_after.values()) if is_settled else None
        return is_reassigned(dataclasses.replace(seen, tasks=tasks, reassigned_after=after))
