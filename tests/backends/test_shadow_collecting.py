"""Pairing results with copies on a real server, with the test in the agents' place."""

import asyncio
import contextlib
import dataclasses
import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

from agentrollout.contract import HEADER_TASK_ID
from nats_fixtures import on_oldest_and_newest
from nats_rig import NAMES
from rollout_api.metrics import MetricLimits
from rollout_api.shadow_verdict import Irregularities
from rollout_backends.errors import UnavailableError
from rollout_backends.jetstream import JetStream
from rollout_backends.shadow import collecting, feeds
from rollout_backends.shadow.bucket import CheckpointEntry
from rollout_backends.shadow.collecting import Collector
from rollout_backends.shadow.deliveries import Deliveries
from rollout_backends.shadow.opening import parse_checkpoint
from shadow_rig import IMPATIENT, shadow_rig
from waiting import eventually

with_and_without_restarts = pytest.mark.parametrize("restarts", [False, True])


async def outwait_patience(feed, is_running=True):
    await feed.collect(is_running)
    end = datetime.now(UTC) + feed.run.patience
    await eventually(lambda: datetime.now(UTC) > end)
    return await feed.collect(is_running)


async def checkpoint(feed):
    return parse_checkpoint((await CheckpointEntry(feed.jetstream, NAMES).read()).value)


async def test_a_metric_that_is_added_in_mid_run_counts_results_that_were_waiting(rig):
    limits = MetricLimits(custom={"cost": {"type": "Mean", "tolerance": 1.1, "guard": 2}})
    async with shadow_rig(rig) as feed:
        await feed.collect()
        await feed.copy("a", "b")
        await feed.report_everywhere("a")
        await feed.report("shadow", "b", metrics={"cost": 5})
        await feed.until(lambda progress: progress.tokens == 30 and progress.tally.pairs == 1)
        feed.run = dataclasses.replace(feed.run, custom=tuple(limits.custom_definitions()))
        for track in ("stable", "control"):
            await feed.report(track, "b", metrics={"cost": 2})
        progress = await feed.judged(2)
    cost = progress.tally.custom["cost"]
    assert (cost.baseline.total, cost.shadow.total, progress.tokens) == (2, 5, 40)


@with_and_without_restarts
async def test_irregular_records_are_counted_once_and_the_first_is_judged(rig, restarts):
    async def step():
        if restarts:
            feed.restart()
        return await feed.collect()

    async with shadow_rig(rig, **IMPATIENT) as feed:
        await step()
        await feed.copy("a", "b", "c", "a")
        await feed.report_everywhere("b")
        await feed.report("shadow", "b", outcome="failed")
        await feed.report("control", "c", delivery=2)
        await feed.report_bytes("shadow", b"{")
        await feed.report_bytes("stable", b'{"task_id": "c", "outcome": "fine"}')
        for _ in range(2):
            progress = await step()
            assert (progress.tally.pairs, progress.waiting, progress.tokens) == (0, 4, 40)
            assert progress.irregularities == Irregularities(
                duplicate=1, redelivered=1, malformed=2
            )

        await feed.report_everywhere("a")
        await feed.report("shadow", "c")
        await outwait_patience(feed)  # for production's record of c
        assert (await step()).waiting == 0
        await feed.report("stable", "c", "c")
        await feed.report("shadow", "a", outcome="failed")
        for _ in range(2):
            progress = await step()
            assert progress.tally.outcomes == {"completed": {"completed": 3}}
            assert (progress.tally.alignment.pairs, progress.tokens) == (2, 80)
            assert progress.irregularities == Irregularities(
                late=1, duplicate=3, redelivered=1, malformed=2
            )


@with_and_without_restarts
async def test_only_a_copy_that_was_delivered_to_running_pods_is_unanswered(rig, restarts):
    async with shadow_rig(rig, method="Threshold", **IMPATIENT) as feed:
        await feed.collect()
        await feed.copy("delivered", "queued")
        await feed.report("stable", "delivered", "queued")
        await feed.take()
        await feed.collect()
        assert (await outwait_patience(feed, is_running=False)).waiting == 2
        assert (await feed.collect()).waiting == 2
        if restarts:
            feed.restart()
        await outwait_patience(feed)
        await feed.report("shadow", "delivered")
        progress = await outwait_patience(feed)
        assert progress.tally.outcomes == {"completed": {"unanswered": 1}}
        assert (progress.waiting, progress.tokens) == (1, 10)
        assert progress.irregularities == Irregularities(unanswered=1, late=1)


@pytest.mark.parametrize("outage", ["store", "purge", "delete"])
async def test_a_result_that_an_outage_may_have_lost_is_no_failure(rig, outage):
    class FailingStore:
        async def read(self, *_):
            raise UnavailableError("Down", "It is down.")

    async with shadow_rig(rig, method="Threshold", **IMPATIENT) as feed:
        await feed.report("stable", "earlier")
        await feed.collect()
        await feed.copy("lost", "abandoned")
        await feed.take(ack=True)
        await feed.take()
        await feed.collect()
        if outage == "store":
            with pytest.raises(UnavailableError, match="down"):
                await feed.collector.collect(feed.run, FailingStore(), is_running=True)
        else:
            await feed.report("shadow", "lost")
            await rig.jetstream.call(f"STREAM.{outage.upper()}.{NAMES.results_stream}")
            await feed.lanes.ensure(rig.origin, shadow=feed.run.shadow)
        await feed.report("stable", "lost", "abandoned")
        feed.restart()
        progress = await feed.judged(1)
        assert progress.irregularities == Irregularities(unanswered=1, undelivered=1)
        assert progress.tally.pairs == 1


async def test_an_outage_that_no_collector_saw_fails_nothing(rig, monkeypatch):
    monkeypatch.setattr(collecting, "RESTART", timedelta(0))
    async with shadow_rig(rig, method="Threshold", **IMPATIENT) as feed:
        await feed.report("stable", "earlier")
        await feed.collect()
        await feed.copy("lost")
        await feed.report("stable", "lost")
        await feed.take(ack=True)
        await feed.collect()
        overdue_at = datetime.now(UTC) + feed.run.patience
        await eventually(lambda: datetime.now(UTC) > overdue_at)
        feed.restart()
        progress = await feed.until(lambda found: not found.waiting)
        assert progress.irregularities == Irregularities(undelivered=1)


@on_oldest_and_newest
async def test_a_restart_of_nats_goes_on_with_the_run_and_fails_nothing(own_server, own_rig):
    async with shadow_rig(own_rig, method="Threshold", **IMPATIENT) as feed:
        await feed.collect()
        await feed.copy("a", "lost")
        await feed.report_everywhere("a")
        await feed.report("stable", "lost")
        for _ in range(2):
            await feed.take(ack=True)
        await feed.collect()
        own_server.stop()
        own_server.start()
        client = feed.jetstream.client
        await eventually(lambda: client.stats["reconnects"] and client.is_connected)
        await feed.copy("b")
        await feed.report_everywhere("b")
        assert (await feed.judged(2)).irregularities == Irregularities(undelivered=1)


@on_oldest_and_newest
@pytest.mark.parametrize(
    ("operation", "again", "pairs", "undelivered"),
    [
        (f"STREAM.DELETE.{NAMES.mirror_stream}", ["held"], 3, 0),
        (f"CONSUMER.DELETE.{NAMES.mirror_stream}.shadow", ["held"], 3, 0),
        (f"STREAM.PURGE.{NAMES.mirror_stream}", [], 2, 1),
        (f"STREAM.DELETE.{NAMES.history_stream}", [], 2, 1),
        ("STREAM.DELETE.KV_agentrollout_checkpoints", [], 1, 0),
    ],
)
async def test_nothing_that_is_deleted_in_mid_run_causes_a_failure(
    rig, operation, again, pairs, undelivered, monkeypatch
):
    monkeypatch.setattr(feeds, "COPY_LAG_SECONDS", 0)
    async with shadow_rig(rig, method="Threshold", **IMPATIENT) as feed:
        await feed.collect()
        await feed.copy("judged", "held")
        await feed.report_everywhere("judged")
        await feed.report("stable", "held")
        await feed.take(ack=True)
        await feed.take()
        await feed.collect()
        await rig.jetstream.call(operation)
        await outwait_patience(feed)
        await feed.copy("next")
        await feed.report("stable", "next")
        for task_id in (*again, "next"):
            assert (await feed.take(ack=True)).headers[HEADER_TASK_ID] == task_id
            await feed.report("shadow", task_id)
        progress = await feed.judged(pairs)
        assert progress.tally.outcomes == {"completed": {"completed": pairs}}
        assert progress.irregularities == Irregularities(undelivered=undelivered)


@pytest.mark.parametrize(
    ("change", "pairs"),
    [({"align_by": "Outcome"}, 0), ({"method": "Threshold"}, 0), ({"alignment": 0.5}, 1)],
)
async def test_new_rules_start_the_run_again_but_give_no_tokens_back(rig, change, pairs):
    async with shadow_rig(rig, replay=10) as feed:
        await feed.collect()
        await feed.copy("a")
        await feed.report_everywhere("a")
        await feed.judged(1)
        feed.change(**change)
        progress = await feed.collect()
        assert (progress.tally.pairs, progress.replay_left) == (pairs, 1 - pairs)
        assert progress.tokens == 20
        feed.run = dataclasses.replace(feed.run, id="uid/2")
        progress = await feed.collect()
        assert (progress.tally.pairs, progress.tokens, progress.waiting) == (0, 0, 1)


async def test_productions_record_may_precede_its_copy_among_many_that_have_none(rig, monkeypatch):
    monkeypatch.setattr(feeds, "COPY_LAG_SECONDS", 60)
    async with shadow_rig(rig, method="Threshold") as feed:
        await feed.collect()
        await asyncio.gather(*(feed.report("stable", f"unsampled{n}") for n in range(1500)))
        await feed.report("stable", "early")
        await feed.collect()
        # The rest are no longer held.
        low = (await checkpoint(feed)).feeds["production"].low
        assert len((await feed.store.read("production", low, 2000)).entries) <= 1000

        await feed.copy("early")
        await feed.report("shadow", "early")
        monkeypatch.setattr(feeds, "COPY_LAG_SECONDS", 0)
        progress = await feed.judged(1)
        assert (progress.tally.alignment.both, progress.irregularities) == (1, Irregularities())


async def test_live_copies_fill_the_backlog_and_replayed_ones_do_not(rig, monkeypatch):
    monkeypatch.setattr(collecting, "FULL_AT_TASKS", 4)
    async with shadow_rig(rig, replay=5) as feed:
        await feed.copy(*"abcde")
        states = [(await feed.collect()).is_full]
        await feed.copy(*"fghi")
        for ids in ("", "abcdef", "g"):
            await feed.report_everywhere(*ids)
            states.append((await feed.collect()).is_full)
        assert states == [False, True, True, False]


async def test_a_checkpoint_is_not_written_over_another(rig):
    entry = CheckpointEntry(rig.jetstream, NAMES)
    none = await entry.read()
    first = await entry.replace(none, b"1", 1)
    await entry.replace(first, b"2", 1)
    for stale in (none, first):
        with pytest.raises(UnavailableError, match="Someone else changed"):
            await entry.replace(stale, b"3", 1)
    assert (await entry.read()).value == b"2"


class KilledError(Exception):
    pass


class Mortal(JetStream):
    """Ends its collector just after the server has carried out one of its requests."""

    def __init__(self, client, requests):
        super().__init__(client)
        self.left = requests

    async def request(self, *arguments):
        answer = await super().request(*arguments)
        self.left -= 1
        if self.left == 0:
            raise KilledError
        return answer


async def test_a_collector_that_is_killed_after_each_request_counts_everything_once(rig):
    async with shadow_rig(rig, replay=2) as feed:
        await feed.copy("0", "1")
        ids = []
        for requests in itertools.count(1):
            mortal = Mortal(feed.jetstream.client, requests)
            with contextlib.suppress(KilledError):
                await Collector(mortal, NAMES).collect(feed.run, feed.store, is_running=True)
            if mortal.left:
                break
            if await checkpoint(feed):
                ids.append(str(len(ids)))
                await feed.copy(str(len(ids) + 1))
                await feed.report_everywhere(ids[-1])
                await feed.report("shadow", ids[-1])
        progress = await feed.collect()
        assert len(ids) > 5
        assert (progress.tally.alignment.both, progress.tokens) == (len(ids), 30 * len(ids))
        assert (progress.waiting, progress.replayed) == (2, 2)
        assert progress.irregularities == Irregularities(duplicate=len(ids))


@pytest.mark.parametrize("seed", range(3))
async def test_restarts_and_missed_calls_change_nothing(rig, seed, monkeypatch):
    monkeypatch.setattr(feeds, "PAGE", 4)
    chance = random.Random(seed)
    ids = [str(chance.randrange(40)) for _ in range(20)]
    reports = [(track, task_id) for track in ("stable", "shadow", "control") for task_id in ids]
    reports += chance.sample(reports, 10)
    chance.shuffle(reports)
    outcomes = [chance.choice(["completed", "failed"]) for _ in reports]

    async def final_progress(*, every, restarts):
        await rig.wipe()
        async with shadow_rig(rig) as feed:
            await feed.collect()
            await feed.copy(*ids)
            for number, (report, outcome) in enumerate(zip(reports, outcomes, strict=True)):
                await feed.report(*report, outcome=outcome)
                if number % every == 0:
                    if restarts:
                        feed.restart()
                    await feed.collect()
            return await feed.collect()

    steady = await final_progress(every=7, restarts=False)
    assert steady.tally.pairs == len(set(ids))
    assert steady.irregularities == Irregularities(duplicate=len(reports) - 3 * len(set(ids)))
    assert await final_progress(every=7, restarts=True) == steady
    assert await final_progress(every=1000, restarts=True) == steady


def test_sightings_stay_few_and_never_date_a_delivery_too_early():
    start, patience = datetime(2026, 1, 1, tzinfo=UTC), timedelta(seconds=640)
    deliveries = Deliveries()
    for second in range(1, 2000):
        now = start + timedelta(seconds=second)
        deliveries = deliveries.seen(second, now, patience).merged_until(now - patience)
        assert len(deliveries.sightings) < 40
        assert second - 660 <= deliveries.delivered_by(now - patience) <= max(0, second - 640)


async def test_a_result_that_may_have_been_overwritten_is_no_failure(rig, monkeypatch):
    async with shadow_rig(rig, **IMPATIENT) as feed:
        read = feed.store.read

        async def read_shared_documents(*arguments):
            page = await read(*arguments)
            entries = tuple(dataclasses.replace(e, may_replace=True) for e in page.entries)
            return dataclasses.replace(page, entries=entries)

        monkeypatch.setattr(feed.store, "read", read_shared_documents)
        await feed.collect()
        await feed.copy("a", "b")
        for track in 2 * ("shadow", "control"):
            await feed.take(track, ack=True)
        await feed.report("stable", "a")
        await feed.report("control", "a")
        await feed.report_everywhere("b")
        progress = await feed.judged(1)
        assert progress.tally.outcomes == {"completed": {"completed": 1}}
        assert progress.irregularities == Irregularities(overwritten=1)
