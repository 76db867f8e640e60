"""Reports the agent's resident memory."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path

import aiohttp
from yarl import URL

from rollout_evals.chaos.proxy.event_log import EventLog

_SAMPLE = re.compile(rb"process_resident_memory_bytes(?:\{.*\})?[ \t]+([0-9][0-9.eE+]*)")
_TIMEOUT = aiohttp.ClientTimeout(total=5)


async def report_memory(host: str, metrics_port: int | None, log: EventLog) -> None:
    """From one source throughout, since the difference between two would look like growth."""
    async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
        while True:
            size = None
            if _shares_processes():
                size = await asyncio.to_thread(memory_of_others, Path("/proc"), os.getpid())
            elif metrics_port:
                url = URL.build(scheme="http", host=host, port=metrics_port, path="/metrics")
                size = await _scraped(session, url)
            if size:
                log.emit("Memory", size=size)
            await asyncio.sleep(1)


def memory_of_others(proc: Path, own_id: int) -> int:
    """Of every process in the pod but this one and the first, which only holds the namespace."""
    pages = 0
    for process in proc.glob("[0-9]*"):
        if int(process.name) not in (1, own_id):
            with suppress(OSError):  # It has ended.
                pages += int((process / "statm").read_bytes().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def _shares_processes() -> bool:
    """A container's parent is outside its namespace, and it is first there unless the pod has
    `shareProcessNamespace`. A process on a host, as in the sandbox, can see its parent."""
    return os.getppid() == 0 and os.getpid() != 1


async def _scraped(session: aiohttp.ClientSession, url: URL) -> int | None:
    # The agent may not be listening yet, or any more.
    with suppress(aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError):
        async with session.get(url, allow_redirects=False) as response:
            sizes = [
                float(found[1]) async for line in response.content if (found := _SAMPLE.match(line))
            ]
            return int(min(sum(sizes), 2**63))
    return None
