"""A real nats-server with JetStream."""

from pathlib import Path

from rollout_sandbox.environment import private_environment
from rollout_sandbox.loopback import HOST, Port
from rollout_sandbox.processes import Process
from rollout_sandbox.programs import NATS, Release, locate
from rollout_sandbox.server import Server


class NatsServer(Server):
    def __init__(
        self,
        directory: Path,
        release: Release = "default",
        config: str = "",
        *,
        jetstream: bool = True,
    ) -> None:
        """`config` is in nats-server's own syntax, for such things as users and limits."""
        directory = directory.absolute()
        directory.mkdir(parents=True, exist_ok=True)
        self._port = Port()
        self.url = f"nats://{self._port.address}"
        [program] = locate(NATS[release])
        argv = [str(program), f"--addr={HOST}", f"--port={self._port.number}"]
        argv += ["--jetstream", f"--store_dir={directory}"] if jetstream else []
        if config:
            config_path = directory / "nats-server.conf"
            config_path.write_text(config, encoding="utf-8")
            argv.append(f"--config={config_path}")
        log_path = directory / "nats-server.log"
        self.process = Process("nats-server", argv, log_path, private_environment(directory))

    def _ready(self) -> bool:
        # It accepts clients only once JetStream has recovered its store.
        return self._port.greets(b"INFO")
