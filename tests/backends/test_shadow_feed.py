"""The history and its mirror, with real routers and Workers."""

import asyncio

import pytest

from agentrollout import contract
from nats_fixtures import on_every_release, on_oldest_and_newest
from nats_rig import NAMES, SUBJECT
from rollout_api.shadow_verdict import Irregularities
from rollout_backends.jetstream import NANOSECONDS
from rollout_backends.shadow import feeds
from rollout_backends.shadow.collecting import end_run
from rollout_backends.shadow.history import ensure_history
from shadow_rig import IMPATIENT, shadow_rig
from waiting import eventually

MEBIBYTE = 1024 * 1024


@on_oldest_and_newest
@pytest.mark.parametrize("retention", ["limits", "interest", "workqueue"])
async def test_production_gets_every_task_once_whatever_the_shadow_does(rig, retention):
    async def never_finish(task):
        await asyncio.Event().wait()

    async def serve_twenty():
        ids.extend(await rig.produce(20))
        # A consumer's counts can lag a publish, and would show it drained already.
        await eventually(lambda: len(stable.ids) >= len(ids))
        await rig.drained()

    async with shadow_rig(rig, retention=retention) as feed:
        stream, consumer = await feed.info("TASKS"), await rig.origin_info()
        await rig.route(history_rate=1)
        stable, ids = rig.start_agent("stable", concurrency=8), []
        await feed.collect()
        rig.start_router()
        await serve_twenty()  # absent
        slow = feed.start_agent("shadow", never_finish)
        await eventually(lambda: slow.ids)
        await serve_twenty()
        await slow.stop()
        await serve_twenty()  # dead
        assert (await feed.until(lambda found: found.waiting == 60)).tally.pairs == 0

        feed.start_agents(concurrency=4)
        progress = await feed.judged(60)
        assert progress.tally.alignment.both == 60
        assert progress.irregularities == Irregularities(redelivered=1)
        mirror = (await feed.info(NAMES.mirror_stream))["config"]
        assert mirror["mirror"]["name"] == NAMES.history_stream
        assert not mirror["mirror_direct"]
        assert not mirror["max_age"]

        await end_run(feed.jetstream, NAMES)
        await ensure_history(feed.jetstream, NAMES, rig.origin, None)
        await serve_twenty()  # with nowhere to copy to
        assert sorted(stable.ids) == sorted(ids)
        after = await feed.info("TASKS")
        assert (after["config"], after["state"]["consumer_count"]) == (stream["config"], 1)
        assert (await rig.origin_info())["config"] == consumer["config"]


@on_oldest_and_newest
async def test_a_task_with_orders_for_its_stream_or_odd_headers_reaches_the_mirror(rig):
    async with shadow_rig(rig) as feed:
        await rig.route(history_rate=1)
        await feed.collect()
        rig.start_router()
        rig.start_agent("stable")
        shadow, _ = feed.start_agents()
        orders = {"Nats-Expected-Stream": "TASKS", "Nats-Msg-Id": "m1"}
        await feed.jetstream.request(SUBJECT, b"ordered", orders)
        await feed.judged(1)
        odd = b"NATS/1.0\r\nA: \xff\r\nno colon\r\n\xfe: 1\r\n\r\n"
        await rig.client.publish_verbatim(SUBJECT, "", odd, b"odd")
        assert (await feed.judged(2)).tally.alignment.both == 2
        assert [task.data for task in shadow.tasks] == [b"ordered", b"odd"]
        assert shadow.ids == ["TASKS:1", "TASKS:2"]


@on_oldest_and_newest
async def test_a_replay_starts_in_the_past_and_keeps_to_its_concurrency(rig, monkeypatch):
    monkeypatch.setattr(feeds, "COPY_LAG_SECONDS", 0.5)
    may_finish = asyncio.Event()

    async def wait(task):
        await may_finish.wait()

    async with shadow_rig(rig, replay=20, concurrency=3) as feed:
        await rig.route(history_rate=1)
        rig.start_router()
        rig.start_agent("stable")
        ids = await feed.produce(30)
        await rig.drained()
        first = await feed.collect()
        assert (first.replayed, first.replay_left, first.waiting) == (20, 20, 20)

        shadow, _ = feed.start_agents(wait, concurrency=10)
        ids += await feed.produce(5)
        held = await feed.until(lambda found: found.lanes["shadow"].queued == 22)
        assert (held.lanes["shadow"].in_hand, held.replay_left, held.waiting) == (3, 20, 25)
        feed.change(concurrency=5)
        await feed.until(lambda found: found.lanes["control"].in_hand == 5)
        may_finish.set()
        done = await feed.judged(25)
        assert (done.tally.alignment.both, done.replayed, done.replay_left) == (25, 20, 0)
        assert shadow.ids == ids[10:]


@on_oldest_and_newest
@pytest.mark.parametrize(("replay", "expected"), [(0, []), (100, ["a", "b"])])
async def test_a_replay_takes_what_there_is(rig, replay, expected):
    async with shadow_rig(rig, replay=replay, method="Threshold") as feed:
        await feed.copy("a", "b")
        assert (await feed.collect()).replayed == len(expected)
        await feed.copy("c")
        taken = [await feed.take() for _ in range(len(expected) + 1)]
        assert [copy.headers[contract.HEADER_TASK_ID] for copy in taken] == [*expected, "c"]
        progress = await feed.collect()
        assert (list(progress.lanes), progress.irregularities) == (["shadow"], Irregularities())


@on_oldest_and_newest
async def test_copies_that_use_up_their_deliveries_fail_and_do_not_block_the_rest(rig):
    async with shadow_rig(rig, method="Threshold", concurrency=1, **IMPATIENT) as feed:
        await feed.collect()
        await feed.copy("a", "b")
        await feed.report("stable", "a", "b")
        taken = [(await feed.take()).headers[contract.HEADER_TASK_ID] for _ in range(3)]
        assert taken == ["a", "a", "b"]
        progress = await feed.judged(2)
        assert progress.tally.outcomes == {"completed": {"unanswered": 2}}


@on_oldest_and_newest
async def test_a_replay_that_fills_the_history_stops_the_copying_and_is_kept_whole(rig):
    large = b"x" * (MEBIBYTE // 4)
    async with shadow_rig(rig, method="Threshold", replay=100, history_megabytes=8) as feed:
        await feed.copy(*map(str, range(40)), data=large)
        first = await feed.collect()
        assert (first.replayed, first.is_full) == (31, True)
        await feed.copy(*map(str, range(40, 45)), data=large)
        states = []
        for ids in (range(9, 31), range(31, 39)):
            await feed.report_everywhere(*map(str, ids))
            feed.restart()
            progress = await feed.collect()
            states.append((progress.waiting, progress.is_full))
        await feed.copy(*map(str, range(45, 53)), data=large)
        progress = await feed.collect()
        assert [*states, (progress.waiting, progress.is_full)] == [
            (14, True),
            (6, False),
            (14, False),
        ]
        assert (progress.tally.pairs, progress.irregularities) == (30, Irregularities())


@on_every_release
async def test_what_a_shadow_keeps_is_bounded_and_goes_with_its_rollout(rig):
    async with shadow_rig(rig, replay=7, history_megabytes=100) as feed:
        await feed.collect()
        history = (await feed.info(NAMES.history_stream))["config"]
        results = (await feed.info(NAMES.results_stream))["config"]
        for config in (history, results):
            assert config["max_age"] == 30 * 24 * 3600 * NANOSECONDS
            assert config["max_bytes"] == 100 * MEBIBYTE
        assert (history["max_msgs"], history["allow_direct"]) == (100_007, False)
        await ensure_history(feed.jetstream, NAMES, rig.origin, feed.run.shadow)
        assert (await feed.info(NAMES.history_stream))["config"] == history

        assert await feed.lanes.delete_if_empty()
        await end_run(feed.jetstream, NAMES)
        left = await rig.streams()
        assert sorted(left) == ["KV_agentrollout_checkpoints", "TASKS"]
        assert await rig.messages("KV_agentrollout_checkpoints") == []
