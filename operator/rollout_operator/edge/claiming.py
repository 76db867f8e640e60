"""One rollout to a source of tasks: the first keeps it for as long as it wants it."""

import contextlib
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from pydantic import ValidationError

from rollout_api import keys
from rollout_api.spec import Tasks
from rollout_api.status import Status
from rollout_backends.buckets import replicate_buckets
from rollout_backends.claims import RENEW_EVERY, Claim, Claims, Source
from rollout_backends.claims_bucket import claims_bucket
from rollout_backends.errors import RefusedError, UnavailableError
from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_backends.origin import Origin
from rollout_backends.routes import Route, Routes
from rollout_operator.edge.kube import ROLLOUTS, Kube, KubeError
from rollout_operator.planning.routing import NOT_ALLOWED
from rollout_operator.revisions import Document

LAPSES_AFTER = timedelta(hours=1)
"""Matters only where we may not read the holder's namespace."""
_RETRY_SECONDS = 120.0


@dataclass
class Claimant:
    """A rollout's side of its claims. What it remembers saves an idle pass from asking NATS."""

    _held: dict[Source, float] = field(default_factory=dict)
    """When each must be looked at again."""
    _rival: tuple[Source, Claim] | None = None
    _replicas: int = 1
    _losses: int = 0

    async def claim(
        self,
        kube: Kube,
        jetstream: JetStream,
        names: Names,
        source: Source,
        origin: Origin,
        route: Route | None,
        status: Status | None = None,
    ) -> None:
        """Raises `RefusedError` if another rollout has the source, or its deliver group."""
        routed = Source.all_of_route(route)
        group = Source.of_deliver_group(origin.deliver_subject, origin.deliver_group)
        wanted = {source: "Give this rollout a source of its own in spec.tasks"}
        if group:
            wanted[group] = f"Give consumer {origin.consumer} a deliver_subject of its own"
        status, bucket = status or Status(), await claims_bucket(jetstream)
        was_refused = self._rival or any(c.reason == "SourceClaimed" for c in status.conditions)
        is_bound = (status.stable and status.stable.bound) or (route and route.stable_pods)
        # Whoever takes a claim over deletes the route, so a route is proof enough for a while.
        ours = set() if was_refused else routed
        if bucket.losses != self._losses:
            self._held, self._losses = dict.fromkeys(self._held, 0), bucket.losses
        for former in self._held.keys() - wanted.keys() - routed if bucket.is_reachable else ():
            await Claims(jetstream, names, former).give_up()
            del self._held[former]
        for each, fix in wanted.items():
            is_due = bucket.is_reachable and time.monotonic() >= self._held.get(each, 0)
            if each in ours and not is_due:
                continue
            was_serving = bool(is_bound and (each in ours if route else not was_refused))
            inquiry = _Inquiry(kube, jetstream, names, each, was_serving)
            try:
                holder = await self._take(inquiry, origin.replicas)
            except UnavailableError:
                if each not in ours:
                    raise
                self._held[each] = time.monotonic() + _RETRY_SECONDS
                continue
            if holder != names:
                raise RefusedError("SourceClaimed", _refusal(names, each, holder, fix))
        self._rival = None

    async def _take(self, inquiry: "_Inquiry", replicas: int) -> Names:
        """Returns who has it."""
        jetstream, names, source = inquiry.jetstream, inquiry.asker, inquiry.source
        known = [self._rival[1]] if self._rival and self._rival[0] == source else []
        standing = await Claims(jetstream, names, source).take(
            replicas, inquiry.has_ended, known, was_serving=inquiry.was_serving
        )
        if standing.holder == names:
            left = standing.renewed_at + RENEW_EVERY - datetime.now(UTC)
            if standing.is_tentative and not inquiry.was_serving:
                left = timedelta(0)  # It may be taken back before there is a route to delete.
            self._held[source] = time.monotonic() + min(left, RENEW_EVERY).total_seconds()
        else:
            self._held.pop(source, None)
            self._rival = (source, standing)
        return standing.holder

    async def may_be_lost(self, jetstream: JetStream) -> bool:
        return (await claims_bucket(jetstream)).losses != self._losses

    async def give_up(self, jetstream: JetStream, names: Names, *also: Source | None) -> None:
        """A claim that cannot be reached ends when another rollout asks for it."""
        if (await claims_bucket(jetstream)).is_reachable:
            for source in {*self._held, *filter(None, also)}:
                await Claims(jetstream, names, source).give_up()
        self._held.clear()

    async def replicate(self, jetstream: JetStream, origin: Origin) -> None:
        if origin.replicas > self._replicas:
            if not (await claims_bucket(jetstream)).is_reachable:
                return
            await replicate_buckets(jetstream, origin.replicas)
        self._replicas = origin.replicas


def _refusal(names: Names, source: Source, holder: Names, fix: str) -> str:
    if holder.namespace != names.namespace:
        return f"{source} is in use by a rollout in another namespace. {fix}."
    return f"{source} is in use by rollout {holder.rollout}. {fix}, or delete or release that one."


@dataclass(frozen=True)
class _Inquiry:
    """Whether a rival's claim has outlived its rollout, or that rollout's wish for the source."""

    kube: Kube
    jetstream: JetStream
    asker: Names
    source: Source
    was_serving: bool
    """Whether the asker was."""

    async def has_ended(self, claim: Claim) -> bool:
        holder, claimed = claim.holder, Source(self.source.group, claim.subject)
        routes = Routes(self.jetstream)
        is_routed = claimed in Source.all_of_route(await routes.read(holder))
        is_outranked = claim.is_tentative and self.was_serving
        has_ended = is_outranked or await self._is_abandoned(claim, claimed, is_routed=is_routed)
        if has_ended and is_routed:
            await routes.delete(holder)
        return has_ended

    async def _is_abandoned(self, claim: Claim, claimed: Source, *, is_routed: bool) -> bool:
        holder = claim.holder
        try:
            rollout = await self.kube.in_namespace(holder.namespace).get(ROLLOUTS, holder.rollout)
        except KubeError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                return False  # An outage decides nothing.
            has_lapsed = datetime.now(UTC) - claim.renewed_at > LAPSES_AFTER
            # Production goes on without its operator, and so without renewals.
            return has_lapsed and not (is_routed and await self._is_served(holder))
        return not rollout or not await self._keeps(rollout, claimed, is_routed=is_routed)

    async def _keeps(self, rollout: Document, claimed: Source, *, is_routed: bool) -> bool:
        metadata, status = rollout["metadata"], rollout.get("status") or {}
        # `kubectl replace` removes the finalizer too, until the next pass.
        is_leaving = metadata.get("deletionTimestamp") or status.get("release", {}).get("done")
        if is_leaving and keys.FINALIZER not in metadata.get("finalizers", []):
            return False  # It was released, or is going without its drain.
        is_barred = any(c.get("reason") in NOT_ALLOWED for c in status.get("conditions", []))
        if is_barred and metadata["namespace"] != self.asker.namespace:
            return False  # The consumer has passed to the asker's tenant.
        with contextlib.suppress(ValidationError):
            return is_routed or await self._wants(
                Tasks.model_validate(rollout["spec"]["tasks"]), claimed
            )
        return True

    async def _wants(self, tasks: Tasks, claimed: Source) -> bool:
        if Source.of(tasks) == claimed:
            return True
        if not tasks.jetstream:
            return False
        stream, consumer = tasks.address
        info = await self.jetstream.find(f"CONSUMER.INFO.{stream}.{consumer}")
        config = info["config"] if info else {}
        subject, group = config.get("deliver_subject"), config.get("deliver_group")
        return Source.of_deliver_group(subject, group) == claimed

    async def _is_served(self, holder: Names) -> bool:
        lane = await self.jetstream.find(f"CONSUMER.INFO.{holder.lanes_stream}.stable")
        if not lane:
            return False
        last = lane["delivered"].get("last_active")
        is_recent = last and datetime.now(UTC) - datetime.fromisoformat(last) < LAPSES_AFTER
        return bool(lane["num_waiting"] or lane.get("push_bound") or is_recent)
