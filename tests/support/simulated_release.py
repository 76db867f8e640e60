"""The end of a release, which the simulated world does not play by itself."""

from rollout_operator.planning.world import Pod, Workload
from simulated_pods import SimulatedDeployment

WORKING = Workload(revision="", pods=(Pod("", ready=True, running=True),))
"""The released Deployment."""


def complete_release(rollout):
    rollout.checks_repeats = False  # Closing the route is itself news to the next pass.
    rollout.seen = {"released": WORKING, "has_foreign_pull": True}
    rollout.until(lambda: rollout.status.release.drained)
    rollout.route, rollout.stable = None, SimulatedDeployment(rollout.agents)
    rollout.until(lambda: rollout.status.release.done)
