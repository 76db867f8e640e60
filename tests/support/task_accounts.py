"""What became of every task that NATS confirmed to its producer."""

from collections import Counter
from dataclasses import dataclass

COLUMNS = ("Published", "Completed", "Twice", "Dead letters", "Waiting", "Destroyed", "Lost")


@dataclass(frozen=True)
class Account:
    published: frozenset[str]
    completions: Counter[str]
    dead_letters: frozenset[str] = frozenset()
    waiting: frozenset[str] = frozenset()
    """Kept in NATS for a rollout that no longer exists."""
    destroyed: frozenset[str] = frozenset()
    """Those that were in a stream or a store when the fault itself deleted it."""

    @property
    def lost(self):
        known = (self.completions, self.dead_letters, self.waiting, self.destroyed)
        return self.published.difference(*known)

    def counts(self):
        """Each task counts in the first place where it is found, so the rest add up."""
        left, places = set(self.published), []
        for found in (self.completions, self.dead_letters, self.waiting, self.destroyed):
            places.append(left.intersection(found))
            left -= places[-1]
        twice = [task for task in places[0] if self.completions[task] > 1]
        groups = (self.published, places[0], twice, *places[1:], left)
        return dict(zip(COLUMNS, map(len, groups), strict=True))

    def assert_balanced(self):
        assert self.published, "no task was published"
        assert not self.lost, f"{len(self.lost)} tasks were lost: {sorted(self.lost)[:10]}"


def as_markdown(rows):
    """`rows` are (fault, source, counts). Those of one fault and source are added up."""
    totals = {}
    for fault, source, counts in rows:
        totals.setdefault((fault, source), Counter()).update(counts)
    totals = dict(sorted(totals.items())) | {("**All**", ""): sum(totals.values(), Counter())}
    lines = [("Fault", "Consumer", *COLUMNS), ("---", "---", *("--:" for _ in COLUMNS))]
    lines += [(*names, *(f"{n[column]:,}" for column in COLUMNS)) for names, n in totals.items()]
    return [f"| {' | '.join(cells)} |" for cells in lines]
