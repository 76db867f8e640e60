"""The whole sandbox: a control plane, a node, NATS and Prometheus."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path

from rollout_sandbox.control_plane import ControlPlane
from rollout_sandbox.errors import SandboxError
from rollout_sandbox.loopback import Port
from rollout_sandbox.nats_server import NatsServer
from rollout_sandbox.node.settings import CONTAINER_ID_PREFIX, NodeSettings
from rollout_sandbox.processes import Argv, Process
from rollout_sandbox.programs import locate_all
from rollout_sandbox.prometheus_server import PrometheusServer

SPAWNED_GRACE_SECONDS = 1


class Cluster(ControlPlane):
    nats: NatsServer
    prometheus: PrometheusServer
    node: Process

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._node_port = Port()
        self._spawned: list[Process] = []

    @property
    def exports(self) -> dict[str, str]:
        return super().exports | {"NATS_URL": self.nats.url}

    def spawn(self, name: str, argv: Argv, env: Mapping[str, str] = {}) -> Process:
        """Start a program beside the cluster. It sees `exports` and `env`, and ends with it."""
        process = self._process(name, argv, {**self.exports, **env})
        self._spawned.append(process)
        process.start()
        return process

    def pod_pid(self, namespace: str, pod: str, container: str | None = None) -> int:
        """The process of a running container: by default, of the pod's first."""
        index = f'?(@.name=="{container}")' if container else "0"
        status = f".status.containerStatuses[{index}]"
        template = f"{{{status}.containerID}} {{{status}.state.running.startedAt}}"
        fields = self.kubectl("get", "pod", pod, "-n", namespace, f"-ojsonpath={template}").split()
        if len(fields) < 2:
            raise SandboxError(f"Pod {namespace}/{pod} is not running.")
        return int(fields[0].removeprefix(CONTAINER_ID_PREFIX))

    def pod_log(self, namespace: str, pod: str) -> str:
        """All that a pod's containers have printed in every run, even if the pod is deleted."""
        runs = sorted(self._node_settings.pod_logs(namespace, pod).glob("*.log"))
        return "".join(run.read_text(encoding="utf-8", errors="replace") for run in runs)

    def _new_nats(self) -> NatsServer:
        return NatsServer(self.directory / "nats")

    def _launch(self) -> None:
        locate_all()
        super()._launch()
        # These start while the API server does.
        self.nats = self._new_nats()
        self.prometheus = PrometheusServer(self.directory / "prometheus")
        for server in (self.nats, self.prometheus):
            self._cleanup.callback(server.kill)
            server.start()
        self._node_settings = NodeSettings(
            directory=self.directory / "node",
            logs=self.directory / "logs" / "pods",
            credentials=self._keys.directory,
            targets=self.prometheus.targets_directory / "pods.json",
            api_server=self.url,
            nats_url=self.nats.url,
            port=self._node_port.number,
        )
        argv = [sys.executable, "-m", "rollout_sandbox.node", self._node_settings.to_json()]
        self.node = self._process("node", argv, {"PATH": self.exports["PATH"]})
        self.node.start()

    def _wait_until_ready(self) -> None:
        super()._wait_until_ready()
        tls = self._keys.client_context()
        self.node.wait_until(lambda: self._node_port.serves("/healthz", tls))

    def __exit__(self, *_: object) -> None:
        try:
            deadline = time.monotonic() + SPAWNED_GRACE_SECONDS
            for process in self._spawned:
                process.terminate()
            for process in self._spawned:
                process.wait(max(0, deadline - time.monotonic()))
        finally:
            super().__exit__()
