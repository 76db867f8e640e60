"""The shop's API, whose tokens can be revoked at any time."""

import asyncio
import os

import aiohttp
from retrying import Backoff, raise_for_status

from agentrollout import tool


class Orders:
    def __init__(self, session: aiohttp.ClientSession, backoff: Backoff) -> None:
        self.session, self.backoff = session, backoff
        self.token: str | None = None
        self._url = os.environ["ORDERS_URL"].rstrip("/")
        self._secret = os.environ["ORDERS_CLIENT_SECRET"]
        self._renewing = asyncio.Lock()

    @tool(writes=False)
    async def look_up_orders(self, customer: str) -> str:
        return await self.backoff.retry(lambda: self._get("/api/orders", {"customer": customer}))

    async def renew(self, refused: str | None) -> None:
        """Tasks that were refused together share one new token."""
        async with self._renewing:
            if self.token == refused:
                form = {"grant_type": "client_credentials", "client_secret": self._secret}
                async with self.session.post(f"{self._url}/token", data=form) as response:
                    raise_for_status(response)
                    self.token = (await response.json())["access_token"]

    async def _get(self, path: str, query: dict[str, str], may_renew: bool = True) -> str:
        if not self.token:
            await self.renew(None)
        token = self.token
        headers = {"Authorization": f"Bearer {token}"}
        async with self.session.get(self._url + path, params=query, headers=headers) as response:
            if response.status != 401 or not may_renew:
                raise_for_status(response)
                return await response.text()
        await self.renew(token)
        return await self._get(path, query, may_renew=False)
