"""A real Kubernetes control plane on loopback, with no node."""

import json
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from rollout_sandbox import control_plane_flags as flags
from rollout_sandbox.certificates import Certificates
from rollout_sandbox.environment import private_environment
from rollout_sandbox.errors import SandboxError
from rollout_sandbox.kubeconfig import write_kubeconfig
from rollout_sandbox.loopback import Port
from rollout_sandbox.processes import Argv, Process, run
from rollout_sandbox.programs import ETCD, KUBECTL, KUBERNETES, locate
from rollout_sandbox.workspace import claim

KUBECTL_TIMEOUT = 120
# These two spend much of their time collecting garbage. This trades memory for it.
_LAZY_COLLECTOR = {"GOGC": "400"}
TOKEN_LIFETIME = "87600h"


class ControlPlane:
    """A context manager. It starts empty, even in a directory that an earlier one used."""

    etcd: Process
    api_server: Process
    controller_manager: Process

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self.kubeconfig = self.directory / "kubeconfig"
        self.bin_directory = self.directory / "bin"
        self._home = self.directory / "home"
        self._keys = Certificates(self.directory / "credentials")
        self._port, self._etcd_port, self._etcd_peer_port = Port(), Port(), Port()
        self.url = f"https://{self._port.address}"
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._cleanup.enter_context(claim(self.directory))
            self._launch()
            self._wait_until_ready()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def exports(self) -> dict[str, str]:
        """What a shell needs to use this sandbox."""
        folders = [str(self.bin_directory), str(Path(sys.executable).parent), *os.get_exec_path()]
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self._home / ".kube" / "cache"),
            "PATH": os.pathsep.join(dict.fromkeys(folders)),
        }

    def kubectl(
        self, *args: str, stdin: str | None = None, timeout: float = KUBECTL_TIMEOUT
    ) -> str:
        env = private_environment(self._home) | self.exports
        result = run([self.bin_directory / "kubectl", *args], env, timeout, stdin)
        if result.returncode:
            reason = result.stderr.strip() or result.stdout.strip()
            raise SandboxError(f"kubectl {shlex.join(map(str, args))} failed: {reason}")
        return result.stdout

    def read(self, path: str) -> Any:
        """For polling, where starting kubectl each time would take most of a core."""
        body = self._port.fetch(path, self._keys.client_context(), KUBECTL_TIMEOUT)
        return json.loads(body or self.kubectl("get", "--raw", path))  # kubectl says what is wrong

    def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        """A kubeconfig with only the rights that RBAC gives to an existing service account."""
        token = self.kubectl(
            "create", "token", name, f"--namespace={namespace}", f"--duration={TOKEN_LIFETIME}"
        )
        path = self._keys.directory / f"{namespace}.{name}.kubeconfig"
        user = {"token": token.strip()}
        return write_kubeconfig(path, self.url, self._keys.authority, user, namespace)

    def wait_for_api_server(self) -> None:
        """For use after `api_server.start()`."""
        tls = self._keys.client_context()
        self.api_server.wait_until(lambda: self._port.serves("/readyz", tls))

    def _launch(self) -> None:
        [etcd], [kubectl] = locate(ETCD), locate(KUBECTL)
        [api_server, controller_manager] = locate(KUBERNETES)
        self._link_programs(kubectl)
        keys = self._keys
        keys.generate()
        admin = {"client-certificate": str(keys.admin), "client-key": str(keys.admin_key)}
        write_kubeconfig(self.kubeconfig, self.url, keys.authority, admin)

        data = self.directory / "etcd"
        self.etcd = self._process(
            "etcd",
            [etcd, *flags.etcd_flags(data, self._etcd_port, self._etcd_peer_port, keys)],
            _LAZY_COLLECTOR,
        )
        self.api_server = self._process(
            "kube-apiserver",
            [api_server, *flags.api_server_flags(self._port, self._etcd_port, keys)],
            _LAZY_COLLECTOR,
        )
        self.controller_manager = self._process(
            "kube-controller-manager",
            [
                controller_manager,
                *flags.controller_manager_flags(self.kubeconfig, self._home, keys),
            ],
        )
        self.etcd.start()
        tls = keys.client_context()
        self.etcd.wait_until(lambda: self._etcd_port.serves("/health", tls))
        self.api_server.start()

    def _wait_until_ready(self) -> None:
        self.wait_for_api_server()
        self.controller_manager.start()
        # Pods are refused until their service account exists.
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        tls = self._keys.client_context()
        self.controller_manager.wait_until(lambda: self._port.serves(account, tls))

    def _process(self, name: str, argv: Argv, env: Mapping[str, str] = {}) -> Process:
        log_path = self.directory / "logs" / f"{name}.log"
        env = {**private_environment(self._home), **env}
        process = Process(name, argv, log_path, env, self._home)
        # The state is thrown away, so a graceful stop would only be slower.
        self._cleanup.callback(process.kill)
        return process

    def _link_programs(self, kubectl: Path) -> None:
        (self.bin_directory / "kubectl").symlink_to(kubectl)
        beside = Path(sys.executable).with_name("python")
        if not (beside.exists() and beside.samefile(sys.executable)):
            # A link would lose the virtual environment, which Python finds from its own path.
            python = self.bin_directory / "python"
            script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n'
            python.write_text(script, encoding="utf-8")
            python.chmod(0o755)
