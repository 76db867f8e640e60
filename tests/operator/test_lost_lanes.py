import dataclasses

from simulated_phases import in_phase


def test_each_loss_is_told_once_and_shown_for_a_day(monkeypatch):
    rollout = in_phase("Healthy")
    rollout.tasks_a_minute = 0
    observe = rollout._observe

    def observe_no_lanes():
        world = observe()
        return dataclasses.replace(world, queues=dataclasses.replace(world.queues, has_lanes=False))

    for losses in (1, 2):
        with monkeypatch.context() as patch:
            patch.setattr(rollout, "_observe", observe_no_lanes)
            rollout.run("2m")
        rollout.run("10h")
        assert rollout.status.raised("LanesLost").reason == "MadeAgain"
        assert [event.reason for event in rollout.events].count("LanesLost") == losses
    rollout.run("13h")
    assert rollout.status.raised("LanesLost")
    rollout.run("2h")
    assert (rollout.status.phase, rollout.status.raised("LanesLost")) == ("Healthy", None)
