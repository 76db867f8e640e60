"""Results that an agent gave earlier, in place of the agent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from agentrollout.contract import ResultRecord
from rollout_evals.suites.model import Scenario


class RecordedAgent:
    """A record belongs to the scenario that its `task_id` names, and several are repeats."""

    def __init__(self, records: Iterable[ResultRecord]) -> None:
        self._by_task: dict[str, list[ResultRecord]] = defaultdict(list)
        for record in records:
            self._by_task[record.task_id].append(record)

    def answers(
        self, scenarios: Sequence[Scenario]
    ) -> Iterator[tuple[Scenario, Sequence[ResultRecord | None]]]:
        """With no scenarios, every task is one. None stands for a record that is missing."""
        for scenario in scenarios:
            yield scenario, self._by_task.get(scenario.name) or [None]
        if not scenarios:
            # Nothing says that a real task should not have been escalated.
            any_task = Scenario(name="task", input=None, outcome=("completed", "escalated"))
            for task_id, records in self._by_task.items():
                yield any_task.model_copy(update={"name": task_id}), records

    def count_unmatched(self, scenarios: Sequence[Scenario]) -> int:
        strangers = self._by_task.keys() - {scenario.name for scenario in scenarios}
        return sum(len(self._by_task[task_id]) for task_id in strangers) if scenarios else 0
