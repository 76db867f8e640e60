"""One operator acts at a time: the holder of a Lease. No two clocks are ever compared."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from agentrollout.stopping import run_until
from rollout_operator.edge.kube import Kube, KubeError, Resource
from rollout_operator.permissions import LEASE
from rollout_operator.revisions import Document

LEASES = Resource("apis/coordination.k8s.io/v1", "leases")

logger = logging.getLogger(__name__)


class Election:
    def __init__(self, kube: Kube, identity: str, seconds: int = 15) -> None:
        self._kube = kube
        self._identity = identity
        # With a part of its own, so that two processes on one host do not both lead.
        self._holder = f"{identity}_{secrets.token_hex(4)}"
        self._seconds = seconds
        self._has_led = False
        self._leads_until = -math.inf
        self._seen: Document | None = None
        self._seen_at = -math.inf
        self._said = ""
        self.complaint: str | None = "Has not read the Lease yet."
        """Why it could not take over, if the leader went."""

    @property
    def is_leading(self) -> bool:
        return time.monotonic() < self._leads_until

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]], stop: asyncio.Event) -> None:
        """Run `lead` whenever the Lease is ours. It must return soon after `stop` is set."""
        try:
            while not stop.is_set() and await run_until(stop, self._acquire()):
                lost = asyncio.Event()
                renewing = asyncio.create_task(self._renew(lost))
                try:
                    if not await run_until(lost, lead()):
                        logger.error("Lost the Lease %s, so stopped reconciling.", LEASE)
                finally:
                    renewing.cancel()
                    await asyncio.wait([renewing])
        finally:
            await self._hand_over()

    async def _acquire(self) -> None:
        await self._try()
        while not self.is_leading:
            await asyncio.sleep(self._seconds / 15)
            await self._try()

    async def _renew(self, lost: asyncio.Event) -> None:
        try:
            while self.is_leading:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._leads_until - time.monotonic()):
                        await asyncio.sleep(self._seconds / 7.5)
                        await self._try()
        finally:
            lost.set()

    async def _try(self) -> None:
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds / 3):
                lease = await self._kube.get(LEASES, LEASE)
                if rival := self._rival(lease):
                    self._leads_until = -math.inf
                    self._say(logging.INFO, f"Standing by: {rival} leads.")
                else:
                    await self._claim(lease)
                    # The last third is for stopping, before anyone else may start.
                    self._leads_until, self._has_led = started + self._seconds * 2 / 3, True
                    self._say(logging.INFO, f"Leading as {self._holder}.")
            self.complaint = None
        except (KubeError, TimeoutError) as error:
            if not (isinstance(error, KubeError) and error.status == HTTPStatus.CONFLICT):
                self.complaint = f"Cannot use the Lease {LEASE}: {str(error) or 'timed out'}"
                self._say(logging.WARNING, self.complaint)

    def _rival(self, lease: Document | None) -> str | None:
        """Who may still be acting. A Lease that was deleted counts as it was last seen."""
        if lease and lease["spec"] != self._seen:
            self._seen, self._seen_at = lease["spec"], time.monotonic()
        spec = self._seen or {}
        holder: str = spec.get("holderIdentity", "")
        is_our_last_run = not self._has_led and holder.rpartition("_")[0] == self._identity
        has_expired = time.monotonic() - self._seen_at > spec.get("leaseDurationSeconds", 0)
        return None if holder in ("", self._holder) or is_our_last_run or has_expired else holder

    async def _claim(self, lease: Document | None) -> None:
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        spec: Document = (lease["spec"] if lease else {}) | {"renewTime": now}
        if spec.get("holderIdentity") != self._holder:
            spec |= {
                "holderIdentity": self._holder,
                "leaseDurationSeconds": self._seconds,
                "acquireTime": now,
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        if lease:
            version = {"/metadata/resourceVersion": lease["metadata"]["resourceVersion"]}
            await self._kube.patch(LEASES, LEASE, version | {"/spec": spec})
        else:
            await self._kube.create(LEASES, {"metadata": {"name": LEASE}, "spec": spec})
        self._seen = spec

    async def _hand_over(self) -> None:
        self._leads_until = -math.inf
        with contextlib.suppress(KubeError, TimeoutError):
            async with asyncio.timeout(self._seconds / 3):
                # Not over a version: a renewal that was cancelled may still land.
                await self._kube.replace_if(LEASES, LEASE, "/spec/holderIdentity", self._holder, "")
                logger.info("Handed over the Lease.")

    def _say(self, level: int, text: str) -> None:
        if text != self._said:
            logger.log(level, "%s", text)
        self._said = text
