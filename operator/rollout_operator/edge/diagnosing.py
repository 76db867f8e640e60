"""The checks behind `kubectl agentrollout doctor`. They run here, where the credentials are."""

import asyncio
import base64
import contextlib
from datetime import datetime, timedelta

from pydantic import ValidationError

from agentrollout.contract import ResultRecord
from rollout_analyzers.samples import SampleBuilder
from rollout_api.connections import ConfigurationError
from rollout_api.evidence import Sample
from rollout_api.metrics import SHAPES, Definition
from rollout_api.series import PrometheusSource
from rollout_api.state import MAX_MESSAGE_LENGTH, Fault
from rollout_api.status import Finding
from rollout_backends import prometheus
from rollout_backends.consumer_readers import router_pulls
from rollout_backends.core import router_answers
from rollout_backends.errors import BackendError
from rollout_backends.jetstream import JetStream
from rollout_backends.lanes import Lanes
from rollout_backends.names import VERDICTS_BUCKET
from rollout_backends.stream_reading import read_stream
from rollout_operator.edge.checking import judge_connection
from rollout_operator.edge.passes import Pass
from rollout_operator.planning.stable import USE_THE_LANE
from rollout_operator.planning.world import World
from rollout_operator.suites import Gate

_RECENT = timedelta(minutes=10)
_RECENT_MESSAGES = 2000


def _passed(check: str, message: str) -> Finding:
    return Finding(check=check, state="Passed", message=message)


def _failed(check: str, message: str) -> Finding:
    return Finding(check=check, state="Failed", message=message)


def _unknown(check: str, message: str) -> Finding:
    return Finding(check=check, state="Unknown", message=message)


async def diagnose(this: Pass, world: World, now: datetime) -> tuple[Finding, ...]:
    fault, (where, group) = world.source_fault, this.spec.tasks.address
    if not this.broker or not world.queues or (fault and fault.reason.startswith("Connection")):
        return (_failed("nats", fault.message if fault else "NATS cannot be reached."),)
    findings = [_passed("nats", f"Connection {this.spec.tasks.connection} works, with JetStream.")]
    if fault:
        return (*findings, _failed("consumer", fault.message))
    findings.append(_passed("consumer", f"{group} on {where} can be served."))
    if not this.status.stable:
        return (
            *findings,
            _failed(
                "binding",
                world.template_fault.message
                if world.template_fault
                else "There is no stable revision yet.",
            ),
        )

    jetstream, own_series = this.broker.jetstream, this.spec.canary.analysis.prometheus
    checks = {"router": _router(this, jetstream, world)}
    if not own_series or (this.spec.shadow and not this.spec.shadow.store.firestore):
        checks["results"] = _records(this, jetstream, world)
    if own_series:
        checks["query"] = _queries(this, own_series, now)
    if this.spec.shadow:
        checks["store"] = _store(this, jetstream, world, now)
    if this.spec.checks:
        checks["suite"] = _suite(this, jetstream, world)
    findings.append(_binding(this, world))
    answers = await asyncio.gather(*checks.values(), return_exceptions=True)
    for check, answer in zip(checks, answers, strict=True):
        if isinstance(answer, BackendError | ConfigurationError):
            answer = [_failed(check, str(answer))]
        elif isinstance(answer, BaseException):
            raise answer
        findings += answer
    return tuple(findings)


def _binding(this: Pass, world: World) -> Finding:
    assert this.status.stable
    if this.spec.replicas and not world.stable.is_working:
        return _failed("binding", f"Stable has no working pod: {world.stable.problem}.")
    should_subscribe = this.spec.tasks.core and this.spec.replicas
    if should_subscribe and world.queues and not world.queues.stable.waiting_pulls:
        return _failed("binding", f"No stable pod is in its queue group. {USE_THE_LANE}.")
    if this.status.stable.bound or world.stable.pulling:
        return _passed("binding", "Stable has been seen to pull from its lane.")
    if not this.spec.replicas:
        return _unknown("binding", "Stable has never run. Scale it above zero.")
    return _failed("binding", f"Stable has not pulled from its lane. {USE_THE_LANE}.")


async def _router(this: Pass, jetstream: JetStream, world: World) -> list[Finding]:
    assert world.queues
    if not world.queues.route or not world.queues.route.stable_pods:
        return [_unknown("router", "No tasks are routed until stable runs and uses its lane.")]
    names, consumer = this.owner.names, this.spec.tasks.address[1]
    advice = (
        f"Check that the router runs, has the connection {this.spec.tasks.connection}, and has "
        "the NATS permissions for this rollout."
    )
    if this.spec.tasks.core:
        if await router_answers(jetstream.client, names):
            return [_passed("router", f"A router serves queue {consumer}, and passes answers on.")]
        return [_failed("router", f"No router passes on queue {consumer}'s answers. {advice}")]
    if await router_pulls(jetstream, names, world.queues.route):
        return [_passed("router", f"A router pulls from {consumer}.")]
    if (lane := await Lanes(jetstream, names).read("stable")) and lane.queued:
        return [
            _unknown("router", f"Stable has {lane.queued} tasks queued, so a router would wait.")
        ]
    return [_failed("router", f"No router pulls from {consumer}. {advice}")]


async def _records(this: Pass, jetstream: JetStream, world: World) -> list[Finding]:
    assert this.status.stable
    assert world.queues
    names, lane = this.owner.names, world.queues.stable
    subject = names.results_subject("stable", this.status.stable.revision)
    found = await jetstream.find(
        f"STREAM.MSG.GET.{names.results_stream}", {"last_by_subj": subject}
    )
    if not found:
        if lane.deliveries <= lane.in_hand:
            return [_unknown("results", "Stable has not finished a task yet.")]
        message = (
            f"Stable has been given tasks, and there is no recent result record on {subject}. "
            "Publish one for each task to AGENTROLLOUT_RESULTS_SUBJECT, or set "
            "canary.analysis.prometheus."
        )
        return [_failed("results", message)]
    try:
        ResultRecord.model_validate_json(base64.b64decode(found["message"].get("data", "")))
    except ValidationError as error:
        first = error.errors()[0]  # Its `input` may be an agent's text, and is left out.
        where = ".".join(map(str, first["loc"])) or "the record"
        return [
            _failed(
                "results", f"Stable's last result record is malformed: {where}: {first['msg']}."
            )
        ]
    findings = [_passed("results", "Stable's last result record is valid.")]
    if custom := this.spec.canary.analysis.metrics.custom_definitions():
        sample, start = SampleBuilder(custom=custom), found["message"]["seq"] - _RECENT_MESSAGES
        reading = read_stream(jetstream, names.results_stream, max(0, start), subject)
        async with contextlib.aclosing(reading) as messages:
            async for each in messages:
                with contextlib.suppress(ValidationError):
                    sample.add(ResultRecord.model_validate_json(each.data))
        recent = sample.build()
        where = f"in its last {recent.tasks:,} records"
        findings += [_reported("results", own, recent, where) for own in custom]
    return findings


def _reported(check: str, metric: Definition, stable: Sample, where: str) -> Finding:
    if count := stable.of(metric.name).count:
        return _passed(check, f"{metric.name}: {count:,.0f} observations on stable {where}.")
    if metric.name in SHAPES:
        return _unknown(
            check, f"{metric.name} is not reported by stable, so it will not be judged."
        )
    value = "true or false" if metric.shape == "Rate" else "a number"
    return _failed(
        check,
        f"The custom metric {metric.name} is not reported by stable {where}, so it will not be "
        f"judged. Check that the agent reports {value} under that name, or that "
        "prometheus.series.custom names its series.",
    )


async def _queries(this: Pass, source: PrometheusSource, now: datetime) -> list[Finding]:
    assert this.status.stable
    names, revision = this.owner.names, this.status.stable.revision
    connection = this.connections.prometheus_for(source.connection, names.namespace)
    limits = this.spec.canary.analysis.metrics
    candidate = this.status.candidate.revision if this.status.candidate else revision
    scope, end = (
        prometheus.Scope(names.namespace, names.rollout, revision, candidate, limits),
        now - connection.delay,
    )
    needs_counts = this.spec.canary.analysis.method == "Sequential"
    stage = await prometheus.read_increase(
        connection, source, scope, end - _RECENT, end, needs_counts=needs_counts
    )
    if not stage.stable.tasks:
        return [_unknown("query", "Stable's series exist, and show no task in ten minutes.")]
    return [
        _reported("query", each, stage.stable, "in ten minutes") for each in limits.definitions()
    ]


async def _suite(this: Pass, jetstream: JetStream, world: World) -> list[Finding]:
    assert this.spec.checks
    if not world.suite or (world.check_fault and world.check_fault.reason != "JudgeNotFound"):
        assert world.check_fault
        return [_failed("suite", world.check_fault.message)]
    for stream in (this.owner.names.stream_of("check"), f"KV_{VERDICTS_BUCKET}"):
        await jetstream.find_own(stream)  # It fails if our user lacks the permission.
    suite, scenarios = world.suite, len(world.suite.file.scenarios)
    counts = f"scenarios: {scenarios:,}, rules for every result: {len(suite.rules.rules):,}"
    findings = [_passed("suite", f"{suite.name} is valid ({counts}).")]
    gate = Gate(suite, world.advisory)
    if not scenarios or not (judge := judge_connection(this, this.spec.checks, gate)):
        return findings
    if isinstance(judge, Fault):
        finding = (_failed if gate.needs_judge else _unknown)("judge", judge.message)
    elif advisory := [f"{name}: {why}" for name, why in world.advisory.items()]:
        finding = _unknown("judge", f"Advisory only: {'; '.join(advisory)}."[:MAX_MESSAGE_LENGTH])
    else:
        finding = _passed("judge", "Its model is allowed, and each criterion is calibrated.")
    return [*findings, finding]


async def _store(this: Pass, jetstream: JetStream, world: World, now: datetime) -> list[Finding]:
    assert this.status.stable
    assert this.spec.shadow
    if world.shadow_fault:
        return [_failed("store", world.shadow_fault.message)]
    revision = this.status.stable.revision
    store = this.stores.open(
        jetstream, this.owner.names, this.spec.shadow.store, revision, revision
    )
    await store.read("shadow", await store.cursor_at("shadow", now), 1)
    page = await store.read("production", await store.cursor_at("production", now - _RECENT), 20)
    if not page.entries:
        return [_unknown("store", "It can be read, and has no result from the last ten minutes.")]
    if malformed := sum(entry.record is None for entry in page.entries):
        message = (
            f"{malformed} of {len(page.entries)} recent results are malformed. Check the task id "
            "and the outcome, and for Firestore shadow.store.firestore.fields and .outcomes."
        )
        return [_failed("store", message)]
    return [_passed("store", f"{len(page.entries)} recent results of production were read.")]
