"""One rollout's run: take its lock, watch production, drill, clean up, and publish."""

import asyncio
import contextlib
import dataclasses
import time
from datetime import UTC, datetime
from functools import partial

from nats.aio.client import Client

from agentrollout.stopping import run_until
from rollout_api.drill_results import DrillResult, DrillRun
from rollout_backends.errors import BackendError
from rollout_backends.jetstream import JetStream
from rollout_backends.origin import Origin
from rollout_backends.probes import Probes
from rollout_backends.routes import Routes
from rollout_backends.shadow.trespass import TrespassWatch
from rollout_backends.sources import inspect_source
from rollout_cli.cluster.api_server import ApiServer, Document
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.drilling.connecting import confirming, connected
from rollout_cli.drilling.copier import JobCopier
from rollout_cli.drilling.jobs import Jobs, TakenError, job_name
from rollout_cli.drilling.options import Options
from rollout_cli.drilling.outcomes import Outcome, problem_of
from rollout_cli.drilling.patience import patiently
from rollout_cli.drilling.pods import Pods
from rollout_cli.drilling.storing import store
from rollout_cli.drilling.subjects import Subject, is_leaving
from rollout_cli.errors import Exit, InputError
from rollout_cli.output import remark
from rollout_evals.chaos.copies import NotRunError
from rollout_evals.chaos.drills.declaration import Drill
from rollout_evals.chaos.running import run_drills
from rollout_operator.children import pod_template
from rollout_operator.planning.trespassing import listening_before_probes


class Run:
    def __init__(self, api: ApiServer, subject: Subject, options: Options) -> None:
        self._api, self._subject, self._options = api, subject, options
        self._names = subject.owner.names
        self._jobs = Jobs(api, subject.owner)
        self._began_at, self._ends_at = datetime.now(UTC), time.monotonic() + options.seconds
        self._stopped = asyncio.Event()
        self._has_lock = False
        self._begun: list[str] = []
        self._has_seen_trespass = False
        self._results: dict[str, DrillResult] = {}
        self._able = {each.name for each in options.drills if not each.obstacle(subject.setup)}
        named = {each.name for each in options.drills if options.are_named}
        self.outcome = Outcome(self._names, due=self._able | named)

    def stop(self, code: Exit, why: str) -> None:
        if not self._stopped.is_set():
            self.outcome.problems.append((code, why))
            self._stopped.set()

    async def carry_out(self) -> None:
        """Raises only if no drill could begin."""
        subject, tasks, names = self._subject, self._subject.spec.tasks, self._names
        connection = self._options.connections.nats_for(tasks.connection, names.namespace)
        async with connected(tasks.connection, connection) as client, self._jobs.renewing():
            jetstream = JetStream(client)
            route = await Routes(jetstream).read(names)
            origin = await inspect_source(jetstream, tasks, connection, names.namespace, route)
            owner = dataclasses.replace(subject.owner, domain=connection.domain)
            template = pod_template(
                owner, subject.spec, "drill", subject.revision, is_pushed=origin.delivery == "Push"
            )
            pods, probes = Pods(self._api, owner), Probes(jetstream, names, "drill")
            copier = JobCopier(subject, template, self._options.image, self._jobs, pods)
            await self._lock(template)
            try:
                await run_until(self._stopped, self._drill(client, origin, copier, probes))
            except Exception as error:
                if not self._begun:
                    raise
                self.stop(Exit.ERROR, problem_of(error))  # The results so far still count.
            finally:
                await self._clean_up(template, copier, probes)
            if self._has_seen_trespass:
                await self._blame_copy(origin)
            await self._publish(client)

    async def _lock(self, template: Document) -> None:
        """A Job with no pod, which unlike a Lease expires on the cluster's clock and then goes."""
        name = job_name(self._names.rollout, "drills")
        await self._jobs.start(name, template, pods=0, on_lost=self._lose_lock)
        self._has_lock = True

    def _lose_lock(self) -> None:
        self._has_lock = False
        self.stop(Exit.ERROR, "The run's Job was deleted, or could not be extended in time.")

    async def _drill(
        self, client: Client, origin: Origin, copier: JobCopier, probes: Probes
    ) -> None:
        await copier.clear()  # what a killed run may have left
        if self._able and origin.delivery != "Core":
            await self._watch_production(client, origin)
        await run_drills(
            self._options.drills,
            dataclasses.replace(self._subject.setup, origin=origin),
            copier,
            probes,
            time_limit=self._ends_at - time.monotonic(),
            stop_at_first_failure=self._options.fail_fast,
            on_progress=self._note,
        )
        has_skipped = any(self._results[name].state == "NotRun" for name in self._able)
        if has_skipped and time.monotonic() >= self._ends_at:
            self.stop(Exit.TIMED_OUT, "The run reached its time limit. Raise --timeout.")

    async def _watch_production(self, client: Client, origin: Origin) -> None:
        def on_trespass() -> None:
            if self._begun:
                self._has_seen_trespass = True
                self._stopped.set()
            else:
                self.stop(Exit.HELD, _SHARED.format(consumer=origin.consumer))

        async with confirming(client):
            await TrespassWatch(client, ("drill",)).watch(self._names, origin, on_trespass)
        seconds = listening_before_probes(self._subject.spec.tasks).total_seconds()
        remark(f"{self._names}: making sure for {seconds:.0f}s that only routers take its tasks.")
        await asyncio.sleep(min(seconds, self._ends_at - time.monotonic()))

    async def _blame_copy(self, origin: Origin) -> None:
        path = Rollouts(self._api, self._names.namespace).path(self._names.rollout)
        with contextlib.suppress(NotRunError):
            rollout = await patiently(partial(self._api.find, path))
            if not rollout or is_leaving(rollout):  # Then its own pods take the tasks.
                self.outcome.problems.append((Exit.ERROR, "It was released or deleted meanwhile."))
                return
        why, drill = _TRESPASSED.format(consumer=origin.consumer), self._begun[-1]
        self.outcome.problems.append((Exit.REJECTED, why))
        # As a drill's failure too, because that is what is stored and raises the alert.
        self._results[drill] = DrillResult(drill=drill, state="Failed", message=why)

    def _note(self, drill: Drill, result: DrillResult | None) -> None:
        if result:
            self._results[drill.name] = result
        else:
            self._begun.append(drill.name)
        if drill.name in self._begun:
            news = f"{result.state} after {result.seconds:.0f}s" if result else "running"
            remark(f"{self._names}: {drill.number} {drill.name}: {news}")

    async def _clean_up(self, template: Document, copier: JobCopier, probes: Probes) -> None:
        try:
            if not self._has_lock:
                with contextlib.suppress(NotRunError):  # as when the rollout is gone
                    await self._lock(template)
            await copier.clear()
            await probes.delete()
        except TakenError:
            pass  # The pods and the stream are that run's by now.
        except (NotRunError, BackendError) as error:
            remark(f"{self._names}: the copy and its stream are left to expire. {error}")

    async def _publish(self, client: Client) -> None:
        unreached = "The run was stopped."
        results = [
            self._results.get(each.name)
            or DrillResult(drill=each.name, state="NotRun", message=unreached)
            for each in self._options.drills
        ]
        self.outcome.run = run = DrillRun(
            namespace=self._names.namespace,
            rollout=self._names.rollout,
            revision=self._subject.revision.id,
            began_at=self._began_at,
            results=tuple(results),
        )
        try:
            async with confirming(client):
                text = run.model_dump_json(exclude_none=True)
                await client.publish(self._names.drills_subject, text.encode())
        except BackendError as error:
            self.outcome.problems.append((Exit.ERROR, f"The results were not published. {error}"))
        # A drill that the run did not get to keeps its last result.
        due = self.outcome.due
        news = [
            result.model_copy(update={"is_skipped": True}) if due and name not in due else result
            for name, result in self._results.items()
            if name in self._begun or name not in self._able
        ]
        try:
            if news:
                latest = run.model_copy(update={"results": tuple(news)})
                await patiently(partial(store, self._api, self._subject.owner, latest))
        except (InputError, NotRunError) as error:
            self.outcome.problems.append((Exit.ERROR, f"The results were not stored. {error}"))


_SHARED = (
    "Something other than a router takes tasks from consumer {consumer}, so a copy that did could "
    "not be told from it. Stop it first."
)
_TRESPASSED = (
    "The copy took production's tasks from consumer {consumer}, and was stopped. Any that it acked "
    "were not done by production. It must read AGENTROLLOUT_STREAM and AGENTROLLOUT_CONSUMER."
)
