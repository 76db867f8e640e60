"""One drill's copy, tasks and fault: what its steps act on, and what is observed meanwhile."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from rollout_backends.jetstream import JetStream
from rollout_backends.probes import Backlog, Probes
from rollout_evals.agents.payloads import Payload
from rollout_evals.chaos.copies import Copy, NotRunError
from rollout_evals.chaos.drills.observed import Call, Fate, Observed, calls_in
from rollout_evals.chaos.drills.setup import Setup
from rollout_evals.chaos.proxy.protocol import Event, Fault, Service

START_SECONDS = 300.0
_SHORTEST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
# A record may follow its ack, and a line of the log its call.
_LAG_SECONDS = 1.0
_LOG_SECONDS = 5.0
_SLOWEST_TO_USUAL = 3


@dataclass(eq=False)
class Pod:
    copy: Copy
    events: list[Event] = field(default_factory=list)
    since: int = 0
    """Earlier events are not the drill's."""
    fault: Fault | None = None
    crashes: int = 0
    is_killed: bool = False

    @property
    def calls(self) -> tuple[Call, ...]:
        return calls_in(self.events[self.since :])


class Stage:
    def __init__(
        self,
        setup: Setup,
        probes: Probes,
        start_copy: Callable[[], Awaitable[Copy]],
        fault: Fault | None,
    ) -> None:
        self.setup, self.fault = setup, fault
        self.pods: list[Pod] = []
        self.backlog = Backlog(0, 0)
        self.reassigned_after: float | None = None
        self._probe_id = ""
        self._probes, self._start_copy = probes, start_copy
        self._probe = setup.probe_tasks[0]
        self._usual = Fate()
        self._usual_calls: tuple[Call, ...] = ()
        self._sent_at: dict[str, float] = {}
        self._first_record_at: dict[str, float] = {}
        self._read_at = 0.0
        self._empty_since = math.inf

    @property
    def seen(self) -> Observed:
        events = [event for pod in self.pods for event in pod.events[pod.since :]]
        return Observed(
            self.setup.limits,
            self.setup.origin,
            self._usual,
            self._usual_calls,
            tasks=tuple(map(self._fate, self._sent_at)),
            calls=tuple(call for pod in self.pods for call in pod.calls),
            memory=tuple(event.size for event in events if event.what == "Memory" and event.size),
            crashes=sum(pod.crashes for pod in self.pods),
            unprinted=sum(e.count or 0 for e in events if e.what == "Omitted" and e.faulted),
            reassigned_after=self.reassigned_after,
        )

    @property
    def jetstream(self) -> JetStream:
        return self._probes.jetstream

    @property
    def patience(self) -> float:
        """How long a task may take once nothing is in its way."""
        usual = min(
            _SLOWEST_TO_USUAL * self._usual.seconds, self.setup.tasks.timeout.total_seconds()
        )
        return self.setup.limits.recovery.total_seconds() + usual

    async def rehearse(self, service: Service | None) -> None:
        """Start a copy, and find a probe that it completes with no fault and by using `service`."""
        pod = await self.add_pod()
        give_up_at = time.monotonic() + START_SECONDS
        while not await self._probes.is_bound():
            if await pod.copy.crashes() or time.monotonic() > give_up_at:
                await self._read()
                raise self._unusable("the copy did not ask for tasks. Read its log.")
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
        for probe in self.setup.probe_tasks:
            self._probe = probe
            if not (flaw := await self._try_probe(pod, service)):
                return
        raise self._unusable(flaw)

    async def add_pod(self) -> Pod:
        self.pods.append(pod := Pod(await self._start_copy()))
        return pod

    async def inject(self, fault: Fault | None = None) -> None:
        """By default the drill's own. What is observed begins here."""
        fault = fault or self.fault
        await asyncio.gather(*(pod.copy.inject(fault) for pod in self.pods))
        for pod in self.pods:
            pod.fault, pod.events = fault, await pod.copy.events()
            armed = max(at for at, event in enumerate(pod.events) if event.what == "Armed")
            if pod is self.pods[0]:
                self._usual_calls = calls_in(pod.events[pod.since : armed])
            pod.since = armed

    async def lift(self) -> None:
        """Afterwards, every earlier call is in the log."""
        for pod in self.pods:
            if pod.fault and not pod.crashes and not pod.is_killed:
                await pod.copy.inject(None)
                pod.fault = None
        await self._read()

    async def kill(self, pod: Pod) -> int:
        """Returns how many deliveries there had been."""
        pod.is_killed = True
        deliveries = (await self._probes.backlog()).deliveries
        # A kubelet sends SIGTERM even so, on which an agent could hand its task back.
        if self.setup.settings.nats:
            await pod.copy.inject(Fault(kind="Sever"))
        await pod.copy.kill()
        return deliveries

    async def send(self, payload: Payload | None = None) -> str:
        """By default the probe."""
        return await self._send(payload or self._probe, _new_id())

    async def revisit(self) -> None:
        """Send a task whose state exists: the probe's next turn, or else the probe once more."""
        await self.withdraw()
        del self._probes.records[self._probe_id], self._first_record_at[self._probe_id]
        task_id = _new_id() if self.setup.tasks.sticky_header else self._probe_id
        await self._send(self._probe, task_id, key=self._probe_id)

    async def withdraw(self) -> None:
        """The tasks so far are not delivered again, and are not judged."""
        await self._probes.withdraw()
        self._sent_at.clear()

    async def until(
        self,
        condition: Callable[[Observed], object],
        seconds: float,
        progress: Callable[[Observed], int] = lambda _: 0,
    ) -> bool:
        """False after a crash, or after `seconds` in which `progress` has not changed. A task
        that has errored also gets the time for which its consumer may hold it back."""
        began = moved_at = time.monotonic()
        reached, origin = 0, self.setup.origin
        held_back = max((origin.ack_wait, *origin.backoff)) / 1e9
        while True:
            waited = time.monotonic() - moved_at
            await self._read()
            seen = self.seen
            if condition(seen):
                return True
            is_due_again = any(t.outcome == "errored" and not t.is_over for t in seen.tasks)
            is_late = waited > seconds + (held_back if is_due_again else 0)
            if (now_at := progress(seen)) != reached:
                reached, moved_at = now_at, time.monotonic()
            elif is_late or seen.crashes:
                return False
            pause = max(_SHORTEST_PAUSE_SECONDS, (time.monotonic() - began) / 20)
            await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))

    async def finish(self, extra_seconds: float = 0) -> None:
        """Wait for the tasks. The agent may take them in turn, so each end gives it more time."""
        await self.until(
            lambda seen: all(task.is_over for task in seen.tasks),
            self.patience + extra_seconds,
            lambda _: sum(self._fate(task_id).is_over for task_id in self._probes.records),
        )

    async def _try_probe(self, pod: Pod, service: Service | None) -> str:
        """What is wrong with it, if anything."""
        pod.since = len(pod.events)
        self._probe_id = await self.send()
        seconds = self.setup.tasks.timeout.total_seconds() + self.patience
        if not await self.until(lambda seen: seen.tasks[0].records, seconds) or pod.crashes:
            cause = "exited" if pod.crashes else f"published no result record in {seconds:,.0f} s"
            raise self._unusable(f"the copy {cause}. Read its log.")
        fate = self._fate(self._probe_id)
        record = fate.records[0]
        self._sent_at.clear()
        if record.outcome != "completed" or record.output_valid is False:
            await self.withdraw()
            ending = "an invalid output" if record.outcome == "completed" else record.outcome
            return (
                f"the copy completed no probe: the last ended as {ending}. Correct "
                "spec.drills.probes, and see that spec.isolation gives the copy what it needs."
            )
        if service and not await self.until(lambda seen: seen.calls_to(service), _LOG_SECONDS):
            return (
                f"no probe made the copy use {service} through the proxy. See that the agent "
                f"reads the variable in spec.drills.{service}.env, and add a probe that needs it."
            )
        self._usual = fate
        return ""

    def _unusable(self, flaw: str) -> NotRunError:
        return NotRunError(self.seen.outage or f"With no fault, {flaw}")

    async def _send(self, payload: Payload, task_id: str, key: str | None = None) -> str:
        self._sent_at[task_id] = time.monotonic()
        await self._probes.send(self.setup.tasks, task_id, payload.data, payload.headers, key)
        self._empty_since = math.inf
        return task_id

    async def _read(self) -> None:
        self.backlog = await self._probes.backlog()
        self._read_at = time.monotonic()
        is_empty = not self.backlog.unacked
        self._empty_since = min(self._empty_since, self._read_at) if is_empty else math.inf
        await self._probes.read()
        for task_id in self._probes.records:
            self._first_record_at.setdefault(task_id, time.monotonic())
        for pod in self.pods:
            if not pod.is_killed:
                pod.events, pod.crashes = await pod.copy.events(), await pod.copy.crashes()
        # nats-py can swallow a cancellation.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError

    def _fate(self, task_id: str) -> Fate:
        records = tuple(self._probes.records.get(task_id, ()))
        is_core = bool(self.setup.tasks.core)
        allowed = 1 if is_core else self.setup.origin.max_deliver
        deliveries = max([len(records), *(record.delivery for record in records)])
        ended_at = self._first_record_at.get(task_id, self._read_at)
        return Fate(
            records,
            is_acked=not is_core and self._read_at - self._empty_since > _LAG_SECONDS,
            is_exhausted=0 < allowed <= deliveries,
            seconds=ended_at - self._sent_at.get(task_id, ended_at),
        )


def _new_id() -> str:
    """An agent may use the id as an idempotency key, so it is never one of another run."""
    return f"drill-{secrets.token_hex(8)}"
