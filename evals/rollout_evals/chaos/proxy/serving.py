"""Starts the services that are wired, and keeps the fault and the log up to date."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path

from pydantic import ValidationError

from rollout_evals.chaos.proxy.current_fault import CurrentFault
from rollout_evals.chaos.proxy.event_log import EventLog
from rollout_evals.chaos.proxy.protocol import Fault, Service, Wiring
from rollout_evals.chaos.proxy.station import Station

_POLL_SECONDS = 0.1

logger = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    wiring: Wiring, host: str, upstreams: Mapping[Service, str], fault: CurrentFault, log: EventLog
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for service, ports in wiring.ports.items():
            # Imported only if wired: gRPC is slow to import.
            module = import_module(f"{__package__}.{service}")
            station = Station(host, ports, upstreams[service], fault, log)
            await stack.enter_async_context(module.serve(station))
        ready = await asyncio.start_server(lambda _, peer: peer.close(), host, wiring.ready_port)
        stack.callback(ready.close)
        yield


async def follow_fault_file(path: Path, fault: CurrentFault) -> None:
    known = None
    while True:
        # The file may be missing for a moment while it is replaced.
        with suppress(FileNotFoundError):
            text = (await asyncio.to_thread(path.read_bytes)).strip()
            if text != known:
                known = text
                try:
                    fault.arm(Fault.model_validate_json(text) if text else None)
                except ValidationError:
                    logger.error("The fault file holds no fault that this release knows")
        await asyncio.sleep(_POLL_SECONDS)


async def report_omitted(log: EventLog) -> None:
    while True:
        await asyncio.sleep(1)
        log.report_omitted()
