"""What a fleet of rollouts costs the operator and the router. Linux only; use an idle machine.

The API server, etcd, NATS, the operator and the router are real. This process stands in for the
controllers, the kubelet and the agents, with Deployments and Pods of real size. Each namespace has
ten rollouts on one stream. Both programs are scraped every 30 s.
"""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path

import aiohttp
import nats
from kubernetes.aio import config

from benchmarks.fleet.course import EDITS_A_SECOND, ROLLOUTS_A_NAMESPACE, TASKS_A_MINUTE, Fleet
from benchmarks.fleet.measures import Figures, report
from rollout_sandbox.installation import Installation
from rollout_sandbox.nats_server import NatsServer


class Sandbox(Installation):
    def _new_nats(self) -> NatsServer:
        # Each results stream reserves 64 MiB, and the default limit follows the free disk.
        return NatsServer(self.directory / "nats", config="jetstream { max_file_store: 1TB }")


async def measure(sandbox: Installation, count: int, seconds: float) -> Figures:
    async with (
        await config.new_client_from_config(str(sandbox.kubeconfig)) as api,  # type: ignore[no-untyped-call]
        await nats.connect(sandbox.nats.url) as client,
        aiohttp.ClientSession() as http,
    ):
        return await Fleet(sandbox, api, client, http, count).measure(seconds)


def run(count: int, seconds: float) -> Figures:
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        for unused in (sandbox.node, sandbox.controller_manager, sandbox.prometheus):
            unused.kill()
        sandbox.operator.kill()
        return asyncio.run(measure(sandbox, count, seconds))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--rollouts", type=int, nargs="+", default=[100, 1000], metavar="COUNT")
    parser.add_argument("--seconds", type=int, default=60, help="of idling, and of editing")
    options = parser.parse_args()
    if min(options.rollouts) < ROLLOUTS_A_NAMESPACE or options.seconds < 1:
        parser.error(f"--rollouts must be at least {ROLLOUTS_A_NAMESPACE}, and --seconds positive")
    runs = {count: run(count, options.seconds) for count in sorted(options.rollouts)}
    print(report(runs), __doc__.partition("\n\n")[2], sep="\n\n", end="")
    print(
        f"Each canary's rollout gets {TASKS_A_MINUTE} tasks a minute, and the fleet "
        f"{EDITS_A_SECOND} edits a second. {os.cpu_count()} cores."
    )


if __name__ == "__main__":
    main()
