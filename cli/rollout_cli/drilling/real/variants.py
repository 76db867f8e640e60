"""Putting a drill on a real object in the place of the one on a copy."""

import re

from rollout_api.model import DNS_LABEL
from rollout_backends.names import Names
from rollout_cli.cluster.api_server import Document
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.drilling.real import guards, nats_pod, stable_pod
from rollout_cli.errors import InputError
from rollout_evals.chaos.drills.declaration import Drill


def on_real_objects(
    drills: tuple[Drill, ...],
    rollouts: Rollouts,
    rollout: Document,
    on_production: bool,
    nats_statefulset: str | None,
) -> tuple[Drill, ...]:
    """Raises `InputError` unless each object allows its drill."""
    names = Names(rollout["metadata"]["namespace"], rollout["metadata"]["name"])
    by_name = {drill.name: drill for drill in drills}

    def replace(
        name: str, target: Document, real: stable_pod.StablePodKill | nats_pod.NatsPodLoss
    ) -> None:
        if name not in by_name:
            raise InputError(f"{name} is asked for on real pods, but --scenarios leaves it out.")
        if why := guards.why_not_allowed(target, name):
            raise InputError(why)
        by_name[name] = Drill(
            by_name[name].number,
            f"{name}-real",  # so that a pass on a copy does not end the alert for this one
            fault=real.fault,
            passes=real.passes,
            service=None,
            kind=None,
            steps=real.steps,
            conditions=(real.judge,),
            needs_redelivery=True,
        )

    if on_production:
        replace(stable_pod.DRILL, rollout, stable_pod.StablePodKill(rollouts, names))
    if nats_statefulset is not None:
        path = _path_of(nats_statefulset)
        if not (stateful_set := rollouts.api.find(path)):
            raise InputError(f"There is no StatefulSet {nats_statefulset}.")
        replace(nats_pod.DRILL, stateful_set, nats_pod.NatsPodLoss(rollouts.api, names, path))
    return tuple(by_name.values())


def _path_of(stateful_set: str) -> str:
    namespace, _, name = stateful_set.partition("/")
    if not all(re.fullmatch(DNS_LABEL, part) for part in (namespace, name)):
        raise InputError("--nats-statefulset must be NAMESPACE/NAME, such as messaging/nats.")
    return f"/apis/apps/v1/namespaces/{namespace}/statefulsets/{name}"
