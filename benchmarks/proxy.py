"""What the fault proxy adds to a model call, and how soon it starts and stops."""

import asyncio
import json
import os
import statistics
import sys
import time

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.reporting import show
from rollout_evals.chaos.proxy import protocol
from rollout_sandbox.loopback import HOST, Port

CALLS = 100
SIZES = {"1 kB": 1000, "1 MB": 1_000_000}


async def answer(request: web.BaseRequest) -> web.Response:
    await request.content.read()
    return web.json_response({"content": [{"type": "text", "text": "x" * 500}]})


async def median_milliseconds(address: str, size: int) -> float:
    body, seconds = json.dumps({"messages": "x" * size}).encode(), []
    async with aiohttp.ClientSession(f"http://{address}") as session:
        for _ in range(CALLS):
            began = time.perf_counter()
            async with session.post("/v1/messages", data=body, raise_for_status=True) as response:
                await response.read()
            seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)


async def main() -> None:
    port, ready = Port(), Port()
    wiring = protocol.Wiring(ports={"model": (port.number,)}, ready_port=ready.number)
    async with RawTestServer(answer) as server:
        direct = f"{HOST}:{server.port}"
        variables = {
            protocol.ENV_WIRING: wiring.model_dump_json(),
            protocol.ENV_HOST: HOST,
            protocol.ENV_FAULT_FILE: os.devnull,
            protocol.upstream_variable("model"): f"http://{direct}",
        }
        began = time.perf_counter()
        argv = sys.executable, "-m", "rollout_evals.chaos.proxy"
        proxy = await asyncio.create_subprocess_exec(
            *argv, env=os.environ | variables, stdout=asyncio.subprocess.PIPE
        )
        try:
            assert proxy.stdout
            await proxy.stdout.readline()
            rows = [("Start", f"{time.perf_counter() - began:.2f} s")]
            draining = asyncio.create_task(proxy.stdout.read())
            for name, size in SIZES.items():
                added = await median_milliseconds(port.address, size)
                added -= await median_milliseconds(direct, size)
                rows.append((f"Added to a request of {name}", f"{added:.1f} ms"))
        finally:
            began = time.perf_counter()
            proxy.terminate()
            await proxy.wait()
        rows.append(("Stop", f"{time.perf_counter() - began:.2f} s"))
        await draining
    show("Fault proxy", ("Measure", "Result"), rows)


if __name__ == "__main__":
    asyncio.run(main())
