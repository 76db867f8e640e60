"""What a scrape of the router shows."""

from prometheus_client import REGISTRY

from nats_rig import NAMES
from waiting import eventually


def value(name, **labels):
    labels |= {"namespace": NAMES.namespace, "rollout": NAMES.rollout}
    return REGISTRY.get_sample_value(f"agentrollout_router_{name}_total", labels)


def connections():
    return REGISTRY.get_sample_value("agentrollout_router_connections")


async def test_the_counts_match_the_lanes_and_go_away_with_the_route(rig):
    await rig.set_up()
    await rig.route(50)
    stable, stop = rig.start_agent("stable"), rig.start_router()
    await eventually(lambda: value("tasks", track="canary") == 0)
    assert connections() == 1

    # Nothing takes the canary's tasks, so its lane fills and spills.
    for _ in range(20):
        await rig.produce(10)
        await rig.routed()
    queued = await rig.lanes.stored("canary")
    assert value("tasks", track="canary") == queued > 0
    assert value("tasks", track="stable") == 200 - queued

    async def withheld():
        routed = (await rig.read_results(with_records=False)).routed
        return routed.withheld if routed else 0

    async def agrees_with_the_tally():
        return value("spilled_tasks") == await withheld() > 0

    await eventually(agrees_with_the_tally)

    await rig.route(0)
    await eventually(lambda: len(set(stable.ids)) == 200)
    await eventually(lambda: value("moved_tasks", to="stable") == queued)
    assert value("moved_tasks", to="dead") == 0

    await rig.routes.delete(NAMES)
    await eventually(lambda: value("tasks", track="stable") is None)
    await stop()
    assert connections() == 0
