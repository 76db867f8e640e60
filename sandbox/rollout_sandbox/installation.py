"""A cluster with agentrollout installed: the CRD, the router, and the operator under its RBAC."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml

from rollout_api import keys
from rollout_api.crd import build_crd
from rollout_api.status import Status
from rollout_operator.permissions import NAMESPACE, SERVICE_ACCOUNT, build_rbac
from rollout_sandbox.cluster import Cluster
from rollout_sandbox.loopback import Port
from rollout_sandbox.processes import Process
from rollout_sandbox.scrape_targets import write_targets

FIRESTORE_PROJECT = "sandbox"


class Installation(Cluster):
    operator: Process
    operator_kubeconfig: Path
    router: Process

    def __init__(
        self,
        directory: Path,
        lease: str = "30s",
        firestore_emulator: str | None = None,
        max_concurrent: int = 0,
        notifications: dict[str, Any] | None = None,
        judges: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(directory)
        self._lease = lease
        self._firestore_emulator = firestore_emulator
        self._max_concurrent = max_concurrent
        self._notifications = notifications or {}
        self._judges = judges or {}
        self._config = self._home / "connections.yaml"
        self.operator_port, self.router_port = Port(), Port()

    def apply(self, *objects: dict[str, Any]) -> None:
        document = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(document))

    def status(self, rollout: str, namespace: str = "default") -> Status:
        path = f"/apis/{keys.API_VERSION}/namespaces/{namespace}/{keys.PLURAL}/{rollout}"
        return Status.model_validate(self.read(path).get("status", {}))

    def add_operator(self, pod: str, port: Port, kubeconfig: Path) -> Process:
        """It stands by while another leads."""
        options = [f"--lease={self._lease}", f"--max-concurrent={self._max_concurrent}"]
        env = {"KUBECONFIG": str(kubeconfig), "POD_NAME": pod, "POD_NAMESPACE": NAMESPACE}
        return self._serve("operator", pod, port, [*options, "--leader-elect"], env)

    def check_running(self) -> None:
        servers = (self.etcd, self.api_server, self.controller_manager, self.node)
        for process in (
            *servers,
            self.nats.process,
            self.prometheus.process,
            self.operator,
            self.router,
        ):
            if not process.running:
                raise process.failure(f"exited with code {process.exit_code}")

    def _wait_until_ready(self) -> None:
        super()._wait_until_ready()
        self.apply(build_crd(), *build_rbac())
        # Not `kubectl wait`, which fails while a new CRD has no conditions at all.
        tls, rollouts = self._keys.client_context(), f"/apis/{keys.API_VERSION}"
        self.api_server.wait_until(
            lambda: all(self._port.serves(p, tls) for p in (rollouts, f"{rollouts}/{keys.PLURAL}"))
        )
        everyone = {"namespaces": ["*"]}
        connections: dict[str, Any] = {
            "nats": {"default": everyone | {"url": self.nats.url, "subjects": [">"]}},
            "prometheus": {"default": everyone | {"url": self.prometheus.url, "delay": "2s"}},
            "notifications": self._notifications,
            "judges": self._judges,
        }
        if self._firestore_emulator:
            firestore = {
                "project": FIRESTORE_PROJECT,
                "emulator": self._firestore_emulator,
                "collections": ["organizations/{namespace}/*"],
                "delay": "1s",
            }
            connections["firestore"] = {"default": everyone | firestore}
        self._config.write_text(yaml.safe_dump(connections), encoding="utf-8")
        self.operator_kubeconfig = self.service_account_kubeconfig(NAMESPACE, SERVICE_ACCOUNT)
        self.operator = self.add_operator("operator", self.operator_port, self.operator_kubeconfig)
        self.router = self._serve("router", "router", self.router_port, [], {"KUBECONFIG": ""})

    def _serve(
        self, program: str, name: str, port: Port, options: list[str], env: dict[str, str]
    ) -> Process:
        targets = self.prometheus.targets_directory / f"{name}.json"
        write_targets(targets, {port.address: {"job": f"agentrollout-{program}"}})
        command = [sys.executable, "-m", "rollout_cli", program, f"--listen={port.address}"]
        return self.spawn(name, [*command, f"--config={self._config}", *options], env)
