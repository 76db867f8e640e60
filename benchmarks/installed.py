"""A sandbox in which one rollout, with default settings, serves the benchmarks' agent."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollout_api.keys import API_VERSION, KIND
from rollout_api.status import Status
from rollout_sandbox.installation import Installation
from rollout_sandbox.traffic import Traffic

NAME = "support"
STREAM = "TASKS"


def manifest(canary: dict[str, Any] | None = None, **environment: str) -> dict[str, Any]:
    agent = {
        "name": "agent",
        "image": "agent",
        "command": ["python", str(Path(__file__).resolve().with_name("agent.py"))],
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "ports": [{"name": "metrics", "containerPort": 9464}],
        "readinessProbe": {"tcpSocket": {"port": "metrics"}, "periodSeconds": 1},
    }
    spec = {
        "template": {"spec": {"containers": [agent]}},
        "tasks": {"jetstream": {"stream": STREAM, "consumer": NAME}},
        "canary": canary or {},
    }
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": NAME}, "spec": spec}


@dataclass(frozen=True)
class Installed:
    sandbox: Installation
    traffic: Traffic
    directory: Path

    def wait(self, condition: Callable[[Status], object]) -> Status:
        self.sandbox.operator.wait_until(lambda: bool(condition(self.sandbox.status(NAME))))
        return self.sandbox.status(NAME)


@contextlib.contextmanager
def installed(tasks_a_second: float) -> Iterator[Installed]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(Path(directory)) as sandbox,
        Traffic(sandbox.nats.url, STREAM, NAME, itertools.repeat(b"{}"), tasks_a_second) as traffic,
    ):
        ours = Installed(sandbox, traffic, Path(directory))
        sandbox.apply(manifest())
        ours.wait(lambda status: status.phase == "Healthy")
        traffic.start()
        yield ours
