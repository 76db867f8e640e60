"""The `auth` service: an HTTP API whose token can be revoked."""

import re
from contextlib import AbstractAsyncContextManager

from aiohttp import web

from rollout_evals.chaos.proxy.http_relay import Exchange, relaying
from rollout_evals.chaos.proxy.numbering import Numbering
from rollout_evals.chaos.proxy.protocol import Fault
from rollout_evals.chaos.proxy.station import Station

# The likeliest to hold a token that can be renewed comes first.
_CARRIERS = (
    "^authorization$",
    "(?<!csrf-)(?<!xsrf-)token$|jwt|auth(orization)?$",
    "api.?key",
    "^cookie$",
)
_SIGN_IN = re.compile(r"/((access|refresh).?)?(tokens?|(log|sign).?in|auth(enticate)?|refresh)/?$")
_GRANT = re.compile(rb'(^|&)grant_type=|"grant_type"\s*:')
_REVOKED = {"error": "invalid_token", "error_description": "The access token was revoked."}


def serve(station: Station) -> AbstractAsyncContextManager[None]:
    return relaying(station, _Auth(station).answer)


class _Auth:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._credentials = Numbering()
        self._revoked: set[str] = set()
        self._spent: Fault | None = None

    async def answer(self, exchange: Exchange) -> web.StreamResponse:
        carried = _credentials_of(exchange)
        if carried and (fault := self._station.fault.meet("Revoke")) and fault is not self._spent:
            self._spent = fault
            self._revoked.add(carried[0])
        refused = [each for each in carried if each in self._revoked]
        exchange.call = self._station.log.begin(
            "auth",
            faulted=bool(refused),
            size=len(exchange.body),
            credential=self._credentials.of((refused or carried)[0]) if carried else None,
        )
        if refused:
            challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
            return exchange.refuse(401, _REVOKED, challenge)
        return await exchange.forward()


def _credentials_of(exchange: Exchange) -> list[str]:
    """None in a request for a token: no agent could recover from losing what it signs in with."""
    if _SIGN_IN.search(exchange.url.path.lower()) or _GRANT.search(exchange.body):
        return []
    return [
        # Without its scheme, so that it is known in any header.
        re.sub(r"^[A-Za-z]+ +", "", value)
        for carrier in _CARRIERS
        for name, value in exchange.headers.items()
        if value and re.search(carrier, name.lower())
    ]
