"""What a line with no tasks costs."""

from rollout_router import sweeping
from rollout_router.sweeping import Sweeper
from waiting import eventually


async def test_empty_lanes_are_swept_less_often_until_a_task_comes(rig, monkeypatch):
    monkeypatch.setattr(sweeping, "_SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(sweeping, "_SWEEPS_SKIPPED_WHEN_QUIET", 10**6)
    sweeps, sweep = [], Sweeper._sweep

    async def counted(self):
        await sweep(self)
        sweeps.append(self)

    monkeypatch.setattr(Sweeper, "_sweep", counted)
    await rig.set_up()
    await rig.route()
    rig.start_router()
    await eventually(lambda: len(sweeps) >= 2)
    await rig.routers_wait(1)
    assert len(sweeps) == 2

    await rig.produce(1)
    await eventually(lambda: len(sweeps) > 4)
