"""Stand-ins on loopback for a model, and for an API that wants a token. They run in a thread.

with ModelServer(lambda request: Call("look_up", {"order": 7}, "call_1")) as server:
    OpenAI(base_url=f"{server.url}/v1"), Anthropic(base_url=server.url)

POST /v1/chat/completions, /v1/responses, /v1/messages   streamed or not; 4 bytes are a token
GET  /v1/models
POST /token        {"access_token": ...}, a new one each time
any  /api/...      401 without `Authorization: Bearer <such a token>`
"""

import asyncio
import inspect
import secrets
import threading

from aiohttp import web

from rollout_evals.smoke.models.over_http import Usage, written
from rollout_evals.smoke.models.script import MODEL, Call
from rollout_sandbox.loopback import HOST

__all__ = ["Call", "ModelServer"]


class ModelServer:
    """`reply` is the model's text or `Call`, or a function (async or not) from the request's JSON
    to one. It may be replaced at any time. `requests` holds each model call's JSON."""

    def __init__(self, reply="OK", tls=None, host=HOST):
        self.reply, self.requests, self.tokens = reply, [], []
        self._tls, self._host = tls, host

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=0)
        app.router.add_post("/v1/{api:chat/completions|responses|messages}", self._answer)
        app.router.add_get("/v1/models", self._list_models)
        app.router.add_post("/token", self._issue_token)
        app.router.add_route("*", "/api{rest:.*}", self._check_token)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, 0, ssl_context=self._tls).start()
        port = self._runner.addresses[0][1]
        self.url = f"{'https' if self._tls else 'http'}://{self._host}:{port}"

    async def _answer(self, request):
        asked = await request.json()
        self.requests.append(asked)
        reply = self.reply(asked) if callable(self.reply) else self.reply
        reply = await reply if inspect.isawaitable(reply) else reply
        usage = Usage(len(await request.read()) // 4, len(str(reply)) // 4 + 1)
        answer = written(f"/{request.match_info['api']}", reply, usage, asked.get("stream"))
        response = web.Response(text=answer.body, content_type=answer.content_type)
        response.enable_compression()
        return response

    async def _list_models(self, _):
        return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})

    async def _issue_token(self, _):
        self.tokens.append(token := secrets.token_hex())
        return web.json_response({"access_token": token, "token_type": "Bearer"})

    async def _check_token(self, request):
        if request.headers.get("Authorization", "").removeprefix("Bearer ") in self.tokens:
            return web.json_response({"ok": True})
        return web.json_response({"error": "invalid_token"}, status=401)
