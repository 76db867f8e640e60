"""The operator's Prometheus series. A rollout's are as of its last pass, and go away with it."""

import time
from collections.abc import Mapping

from prometheus_client import Counter, Histogram
from prometheus_client.utils import floatToGoString

from rollout_backends.names import Names
from rollout_operator.readings import LAST_PASS, MEANINGS, Reading, read
from rollout_operator.witnessing import Sighting

PREFIX = "agentrollout_"
_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30)
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})

PASSES = Counter(
    PREFIX + "operator_passes", "Passes, by `result`: done, glanced, conflict or failed", ["result"]
)
PASS_DURATION = Histogram(
    PREFIX + "operator_pass_seconds", "How long a pass took, but for glances", buckets=_SECONDS
)
QUEUE_WAIT = Histogram(
    PREFIX + "operator_queue_wait_seconds",
    "How long a pass that was due waited for its turn, by `priority`: urgent, edit or routine",
    ["priority"],
    buckets=_SECONDS,
)


class RolloutMetrics:
    """Kept as text. A Collector would format a whole fleet at each scrape, on the event loop."""

    def __init__(self) -> None:
        self._lines: dict[str, dict[Names, str]] = {name: {} for name in MEANINGS}

    def see(self, sighting: Sighting) -> None:
        names = sighting.world.owner.names
        self.forget(names)
        for reading in read(sighting, time.time()):
            lines = self._lines[reading.name]
            lines[names] = lines.get(names, "") + _line(names, reading)

    def confirm(self, names: Names) -> None:
        self._lines[LAST_PASS][names] = _line(names, Reading(LAST_PASS, time.time()))

    def forget(self, names: Names) -> None:
        for lines in self._lines.values():
            lines.pop(names, None)

    def exposition(self) -> str:
        """In Prometheus' text format."""
        parts = [
            _heading("operator_rollouts", "The rollouts that this operator looks after"),
            f"{PREFIX}operator_rollouts {len(self._lines[LAST_PASS])}\n",
        ]
        for name, lines in self._lines.items():
            parts += [_heading(name, MEANINGS[name]), *lines.values()]
        return "".join(parts)


def _heading(name: str, meaning: str) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP {PREFIX}{name} {meaning}\n# TYPE {PREFIX}{name} {kind}\n"


def _line(names: Names, reading: Reading) -> str:
    if reading.value is None:
        return ""
    labels = f'namespace="{names.namespace}",rollout="{names.rollout}"{_labels(reading.labels)}'
    return f"{PREFIX}{reading.name}{{{labels}}} {floatToGoString(reading.value)}\n"  # type: ignore[no-untyped-call]


def _labels(labels: Mapping[str, str]) -> str:
    return "".join(f',{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items())
