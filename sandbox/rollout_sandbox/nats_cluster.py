"""Three real nats-servers that form one JetStream cluster."""

import json
from pathlib import Path
from typing import Any, Self

from rollout_sandbox.loopback import Port
from rollout_sandbox.nats_server import NatsServer
from rollout_sandbox.programs import Release

NODES = ("nats-0", "nats-1", "nats-2")


class NatsCluster:
    """A context manager. Each of `servers` can be killed and started again on its own."""

    def __init__(self, directory: Path, release: Release = "default", config: str = "") -> None:
        """`config` is added to each server's."""
        self._route_ports = {name: Port() for name in NODES}
        self._monitor_ports = {name: Port() for name in NODES}
        self.servers = {
            name: NatsServer(directory / name, release, self._config(name) + config)
            for name in NODES
        }
        self.urls = [server.url for server in self.servers.values()]
        self.url = self.urls[0]
        """A client that connects here is told of the other two."""

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Starts those that are down. Returns once all three can hold a replica."""
        try:
            for server in self.servers.values():
                server.start()
            self.servers[NODES[0]].process.wait_until(self._is_whole)
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        for server in self.servers.values():
            server.kill()

    def leader(self, stream: str | None = None) -> NatsServer | None:
        """Of a stream, or else of the cluster. None during an election."""
        for name, server in self.servers.items():
            report = self._report(name)
            groups = [report.get("meta_cluster", {})]
            if stream:
                groups = [
                    detail.get("cluster", {})
                    for account in report.get("account_details", ())
                    for detail in account.get("stream_detail", ())
                    if detail["name"] == stream
                ]
            if any(group.get("leader") == name for group in groups):
                return server
        return None

    def _is_whole(self) -> bool:
        # Only the leader lists its peers.
        peers = [
            peer
            for name in NODES
            for peer in self._report(name).get("meta_cluster", {}).get("replicas", ())
            if peer["name"] in NODES and peer["current"] and not peer.get("offline")
        ]
        healthy = all(port.serves("/healthz") for port in self._monitor_ports.values())
        return healthy and len(peers) >= len(NODES) - 1

    def _report(self, name: str) -> Any:
        return json.loads(self._monitor_ports[name].fetch("/jsz?streams=true") or "{}")

    def _config(self, name: str) -> str:
        routes = [f"nats://{port.address}" for n, port in self._route_ports.items() if n != name]
        cluster = {"name": "sandbox", "listen": self._route_ports[name].address, "routes": routes}
        return (
            f"server_name: {name}\n"
            f'http: "{self._monitor_ports[name].address}"\n'
            f"cluster: {json.dumps(cluster)}\n"
        )
