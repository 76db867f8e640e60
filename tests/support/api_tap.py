"""A proxy to the sandbox's API server, which shows a test each write as it takes effect."""

import contextlib
import json
import ssl
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from rollout_sandbox.kubeconfig import write_kubeconfig
from rollout_sandbox.loopback import HOST, Port

_PASSED_ON = ("Authorization", "Accept", "Content-Type")


@contextlib.asynccontextmanager
async def tapped(kubeconfig, new_kubeconfig, on_write):
    """`on_write(method, path, object)` is called before the client hears of its success."""
    config = json.loads(kubeconfig.read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cafile=cluster["certificate-authority"])

    async def forward(request):
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        response = web.StreamResponse()
        with contextlib.suppress(aiohttp.ClientError, ConnectionError):
            async with session.request(
                request.method, request.raw_path, headers=headers, data=await request.read() or None
            ) as answer:
                body = b""
                if request.method != "GET" and answer.ok:
                    body = await answer.read()
                    on_write(request.method, urlsplit(request.raw_path).path, json.loads(body))
                response.set_status(answer.status)
                response.content_type = answer.content_type
                await response.prepare(request)
                await response.write(body)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        return response

    port, application = Port(), web.Application()
    application.router.add_route("*", "/{path:.*}", forward)
    runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
    async with aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=tls, limit=0),
        timeout=aiohttp.ClientTimeout(total=600),
    ) as session:
        await runner.setup()
        try:
            await web.TCPSite(runner, HOST, port.number).start()
            yield write_kubeconfig(new_kubeconfig, f"http://{port.address}", None, user)
        finally:
            await runner.cleanup()
