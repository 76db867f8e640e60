"""Result records become evidence in which each task counts once."""

import json
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import start_http_server

from agentrollout import Result
from nats_fixtures import on_every_release
from nats_rig import NAMES, REVISIONS
from rollout_analyzers.staging import ROUTED, key_cell, kind_cell
from rollout_api.connections import PrometheusConnection
from rollout_api.evidence import Stage, Sums
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.series import PrometheusSource
from rollout_backends import results
from rollout_backends.errors import UnavailableError
from rollout_backends.prometheus import Scope, read_increase
from rollout_backends.results import Results, Tally
from rollout_router.tallying import Tallier
from rollout_sandbox.prometheus_server import PrometheusServer
from waiting import eventually


@pytest.fixture(autouse=True)
async def _lanes(rig):
    await rig.set_up()


async def report(rig, track, task_id, outcome="completed", revision=None, **fields):
    subject = NAMES.results_subject(track, revision or REVISIONS[track])
    record = {"task_id": task_id, "outcome": outcome} | fields
    return (await rig.jetstream.request(subject, json.dumps(record).encode()))["seq"]


async def tally(rig, **fields):
    await rig.jetstream.request(NAMES.tally_subject, json.dumps(fields).encode())


def tasks(reading):
    return reading.reported.stable.tasks, reading.reported.canary.tasks


@on_every_release
async def test_records_add_up_by_track(rig):
    await report(rig, "stable", "a", duration_ms=2000, input_tokens=7, output_tokens=3, new="x")
    await report(rig, "stable", 2, "escalated", duration_ms=3000, context_utilization=1.4)
    last = await report(rig, "canary", "c", "errored")
    reading = await rig.read_results()

    assert (tasks(reading), reading.sequence, reading.routed) == ((2, 1), last, None)
    assert reading.reported.stable.sums == {
        Metric.COMPLETION_RATE: Sums(count=2, total=1),
        Metric.ERROR_RATE: Sums(count=2, total=0),
        Metric.ESCALATION_RATE: Sums(count=2, total=1),
        Metric.TASK_DURATION: Sums(count=2, total=5, squares=13),
        Metric.TOKEN_USAGE: Sums(count=1, total=10, squares=100),
        Metric.CONTEXT_UTILIZATION: Sums(count=1, total=1),
    }
    assert reading.reported.canary.of(Metric.ERROR_RATE) == Sums(count=1, total=1)
    assert tasks(await rig.read_results(last)) == (0, 0)


async def test_records_are_broken_down_and_carry_custom_metrics(rig):
    limits = MetricLimits(custom={"cost": {"type": "Mean", "tolerance": 1.1, "guard": 2}})
    began = int(datetime.now(UTC).timestamp())
    await report(rig, "canary", "a", kind="faq", key="k", metrics={"cost": 3, "other": 1, "x": []})
    stage = (await rig.read_results(custom=limits.custom_definitions())).reported

    cell = (0, 0, 0, 1, 3, 9)
    assert stage.by_kind.cells == {"cost": {kind_cell("faq"): cell}}
    assert stage.by_key.cells["cost"] == {key_cell("k"): cell}
    [second] = stage.by_time.numbers()
    assert began <= second <= datetime.now(UTC).timestamp()
    assert "other" not in stage.canary.sums


async def test_a_label_or_metric_of_any_type_hides_no_outcome(rig):
    values = [[], {}, True, 1.5, "", "x" * 999, {"m": -1}, {"m": "a"}, {"m": 10**400}, {"": {}}]
    for n, value in enumerate(values):
        await report(rig, "canary", n, "errored", kind=value, key=value, metrics=value)
    reading = await rig.read_results()
    assert reading.reported.canary.of(Metric.ERROR_RATE).total == len(values)


@pytest.mark.parametrize("with_records", [True, False])
async def test_a_router_counts_sticky_keys_for_either_source(rig, with_records):
    tallier = Tallier(rig.client, NAMES)
    for _ in range(2):
        for key, to_canary in ((b"ann", True), (b"bob", False), (b"", False)):
            tallier.count(1, to_canary=to_canary, in_share=to_canary, key=key)
        await tallier.flush(1)
    await tally(rig, attempt=0, stable_keys={0: 100})
    reading = await rig.read_results(with_records=with_records)
    assert reading.reported.by_key.cells == {
        ROUTED: {key_cell("ann"): (0, 0, 0, 2, 0, 0), key_cell("bob"): (2, 0, 0, 0, 0, 0)}
    }


async def test_only_first_attempts_count(rig):
    await report(rig, "canary", "retried", "errored")
    await report(rig, "canary", "retried", delivery=2)
    await report(rig, "canary", "crashed at first", delivery=2)
    await report(rig, "stable", "moved", moved=True)
    await report(rig, "stable", "sent twice")
    await report(rig, "stable", "sent twice")
    reading = await rig.read_results()
    assert tasks(reading) == (1, 1)
    assert reading.reported.canary.of(Metric.ERROR_RATE).total == 1


async def test_an_agent_without_the_sdk_need_not_say_what_was_retried_or_moved(rig):
    await report(rig, "canary", "exhausted", "errored")
    await report(rig, "canary", "exhausted", "errored")
    await tally(rig, moved=["exhausted", "queued"])
    await report(rig, "stable", "exhausted")
    await report(rig, "stable", "queued")
    assert tasks(await rig.read_results()) == (0, 1)


async def test_malformed_records_are_counted_apart(rig):
    wrong_fields = [
        {"duration_ms": -1},
        {"duration_ms": float("nan")},
        {"duration_ms": 1e300},
        {"context_utilization": float("inf")},
        {"input_tokens": -5},
        {"output_tokens": 10**400},
        {"delivery": 0},
        {"outcome": "fine"},
        {"task_id": ""},
    ]
    good = {"task_id": "a", "outcome": "completed"}
    payloads = [b"", b"\xff", b"[]", b'{"task_id": "a"}', b"[" * 5000]
    payloads += [json.dumps(good | fields).encode() for fields in wrong_fields]
    for payload in payloads:
        await rig.jetstream.request(NAMES.results_subject("canary", "new"), payload)
    last = await report(rig, "canary", "a")

    reading = await rig.read_results()
    assert (tasks(reading), reading.malformed) == ((0, 1), len(payloads))
    assert (await rig.read_results(last)).malformed == 0


@on_every_release
@pytest.mark.parametrize("with_records", [True, False])
async def test_other_revisions_and_attempts_are_left_out(rig, with_records):
    await tally(rig, attempt=1, stable=9, canary=1)
    await report(rig, "canary", "a", revision="rolled-back")
    await report(rig, "stable", "b", revision="new")
    await tally(rig, attempt=0, stable=100)
    await tally(rig, attempt=1, stable=5, canary=2, withheld=1)
    await report(rig, "stable", "c")
    reading = await rig.read_results(with_records=with_records)
    assert tasks(reading) == (int(with_records), 0)
    assert reading.routed == Tally(stable=14, canary=3, withheld=1)


@on_every_release
async def test_a_window_reads_the_same_twice_and_after_a_restart(rig):
    reader = Results(rig.jetstream, NAMES)
    await report(rig, "canary", "a", "errored")
    await tally(rig, moved=["b"])
    first = await rig.read_results(reader=reader)
    for task_id in "abcd":
        await report(rig, "stable", task_id)
    end = datetime.now(UTC)
    await report(rig, "stable", "too late")

    second = await rig.read_results(first.sequence, end=end, reader=reader)
    assert tasks(second) == (2, 0)
    assert await rig.read_results(first.sequence, end=end, reader=reader) == second
    assert await rig.read_results(first.sequence, end=end) == second
    assert tasks(await rig.read_results(second.sequence, reader=reader)) == (1, 0)
    stream = await rig.jetstream.call(f"STREAM.INFO.{NAMES.results_stream}")
    assert stream["state"]["consumer_count"] == 0


async def test_a_backlog_is_read_over_several_looks(rig, monkeypatch):
    monkeypatch.setattr(results, "MAX_MESSAGES_A_LOOK", 600)
    for number in range(1400):
        await report(rig, "stable", number % 1300)
    reader, end = Results(rig.jetstream, NAMES), datetime.now(UTC)
    looks = []
    for _ in range(3):
        sequence = looks[-1].sequence if looks else 0
        looks.append(await rig.read_results(sequence, end=end, reader=reader))
    assert [look.reported.stable.tasks for look in looks] == [600, 600, 100]
    assert looks[0].end < looks[1].end < looks[2].end == end


async def test_a_missing_stream_is_an_outage_and_not_an_empty_look(rig):
    await rig.jetstream.call(f"STREAM.DELETE.{NAMES.results_stream}")
    with pytest.raises(UnavailableError, match="stream not found"):
        await rig.read_results()


async def test_records_and_prometheus_give_the_same_evidence(rig, tmp_path):
    async def handle(task):
        number = int(task.id.partition(":")[2])
        if number % 7 == 0 and not task.moved and task.delivery < 2 + number % 5:
            raise RuntimeError
        return Result(
            outcome=("completed", "failed", "escalated")[number % 3],
            input_tokens=10 * number if number % 2 else None,
            context_utilization=number / 128,
        )

    began = datetime.now(UTC) - timedelta(minutes=1)
    agents = [rig.start_agent(track, handle) for track in REVISIONS]
    await rig.route(50, canary_pods=100)
    rig.start_router()
    await rig.produce(200)
    await rig.drained()
    from_records = (await rig.read_results()).reported
    assert from_records.stable.tasks + from_records.canary.tasks == 200

    with ExitStack() as running:
        prometheus, targets = PrometheusServer(tmp_path), {}
        for agent in agents:
            exporter, _ = start_http_server(0, "127.0.0.1", agent.registry)
            running.callback(exporter.server_close)
            running.callback(exporter.shutdown)
            targets[f"127.0.0.1:{exporter.server_port}"] = {}
        prometheus.set_targets(targets)
        running.enter_context(prometheus)
        connection = PrometheusConnection(url=prometheus.url, namespaces=("*",))
        scope = Scope(NAMES.namespace, NAMES.rollout, *REVISIONS.values())

        async def scraped():
            stage, end = Stage(), datetime.now(UTC) - timedelta(seconds=2)
            with suppress(UnavailableError):
                stage = await read_increase(
                    connection, PrometheusSource(), scope, began, end, needs_counts=True
                )
            return stage.stable.tasks and stage.canary.tasks and stage

        from_prometheus = await eventually(scraped, 60)

    for track in REVISIONS:
        recorded, measured = getattr(from_records, track), getattr(from_prometheus, track)
        assert measured.tasks == recorded.tasks
        for metric in Metric:
            assert dict(measured.of(metric)) == pytest.approx(dict(recorded.of(metric)))
