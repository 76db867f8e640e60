"""kill -9 of routers, and tasks that are hard to carry."""

import asyncio
import sys

import pytest

from audited_rollout import ACK_WAIT, PATIENCE
from fault_trial import IS_SOAK, SOURCES
from nats_relay import Relay
from waiting import eventually, wait_for


async def kill_a_router_before_its_ack(site, rollout, acks):
    """It stores a task, and the relay drops its ack and all that follows."""
    ack = f"PUB $JS.ACK.{rollout.name.upper()}.".encode()
    async with Relay(site.nats.url) as relay:
        relay.passes = lambda: relay.sent.count(ack) < acks
        command = [sys.executable, "-m", "rollout_cli", "router", f"--nats-url={relay.url}"]
        router = site.spawn("router-doomed", command)
        try:
            await eventually(lambda: not relay.passes(), PATIENCE)
        finally:
            router.kill()


def test_routers_are_killed_between_store_and_ack(trial, site):
    rollouts = trial.in_mid_canary(SOURCES)
    kills = 6 if IS_SOAK else 1
    for kill in range(kills):
        # In turn, the only router and one of two.
        site.router.start() if kill % 2 else site.router.stop()
        for rollout in rollouts:
            asyncio.run(kill_a_router_before_its_ack(site, rollout, trial.chance.randint(1, 20)))
    site.router.start()

    accounts = trial.conclude(f"Routers killed between store and ack, {kills} times")
    for rollout, account in zip(rollouts, accounts, strict=True):
        delivered = rollout.origin()["delivered"]
        assert delivered["consumer_seq"] >= delivered["stream_seq"] + kills
        assert account.counts()["Twice"] == 0


def test_with_no_router_tasks_wait_and_the_rollout_says_so(trial, site):
    rollouts = trial.in_mid_canary(SOURCES if IS_SOAK else SOURCES[:1])
    site.router.stop()
    assert site.router.exit_code == 0
    for rollout in rollouts:
        rollout.wait_for_condition("Held", "NoRouter")
        wait_for(lambda rollout=rollout: rollout.origin()["num_pending"] > 100, PATIENCE)
    site.router.start()
    trial.conclude("Every router down")


@pytest.mark.soak
def test_tasks_at_max_payload(trial):
    for rollout in trial.in_mid_canary(SOURCES, max_deliver=3):
        limit = rollout.jetstream(lambda js: asyncio.sleep(0, js._nc.max_payload))
        for short in (0, 1, *trial.chance.sample(range(2, 400), 10)):
            rollout.publish(f"large-{short}", limit - short)
        rollout.publish("large-and-failing", limit, fails=True)
    for account in trial.conclude("Tasks at and near `max_payload`, one of them failing"):
        assert account.dead_letters == {"large-and-failing"}
        assert account.counts()["Twice"] == 0


@pytest.mark.soak
def test_tasks_that_outlast_the_ack_wait(trial):
    # Slow tasks that fall on one track are a real difference, and not what is tested here.
    unjudged = {"canary": {"analysis": {"metrics": {"taskDuration": {"disabled": True}}}}}
    rollouts = trial.in_mid_canary(SOURCES, unjudged)
    slow = {f"slow-{number}" for number in range(10)}

    def completed(rollout, tasks):
        wait_for(lambda: tasks <= rollout.account().completions.keys(), PATIENCE)

    for rollout in rollouts:
        for task_id in slow:
            rollout.publish(task_id, seconds=trial.chance.uniform(2, 4) * ACK_WAIT)
    for rollout in rollouts:
        completed(rollout, slow)
        rollout.publish("blocking", blocks=2 * ACK_WAIT)
    for rollout in rollouts:
        completed(rollout, {"blocking"})
    for account in trial.conclude("Tasks that outlast the ack wait, one with no keep-alive"):
        assert {account.completions[task_id] for task_id in slow} == {1}


def test_the_accounting_finds_a_task_that_is_acked_and_not_stored(trial, site):
    """What a router that acked too soon would do, before it was killed."""

    async def steal(js):
        origin = await js.pull_subscribe_bind(rollout.name, rollout.name.upper())
        [task] = await origin.fetch(1, timeout=30)
        await task.ack_sync(30)

    rollout = trial.add()
    rollout.publish("stolen")
    rollout.jetstream(steal)
    rollout.publish("routed")
    rollout.release()
    rollout.drain()
    with pytest.raises(AssertionError, match=r"1 tasks were lost: \['stolen'\]"):
        rollout.account().assert_balanced()
