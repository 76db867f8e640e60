"""What the command was asked for."""

import re
from dataclasses import dataclass

from rollout_api.connections import Connections
from rollout_cli.cluster.api_server import ApiError, ApiServer
from rollout_cli.errors import InputError
from rollout_evals.chaos.drills.catalogue import DRILLS
from rollout_evals.chaos.drills.declaration import Drill
from rollout_operator.permissions import NAMESPACE, SERVICE_ACCOUNT


@dataclass(frozen=True)
class Options:
    drills: tuple[Drill, ...]
    are_named: bool
    """Then each must run."""
    seconds: float
    fail_fast: bool
    image: str
    connections: Connections


def chosen_drills(scenarios: str | None) -> tuple[Drill, ...]:
    if scenarios is None:
        return DRILLS
    words = re.findall(r"[^,\s]+", scenarios.lower()) or [scenarios]
    known = {word: drill for drill in DRILLS for word in (drill.name, str(drill.number))}
    if unknown := [word for word in words if word not in known]:
        listed = ", ".join(f"{drill.number} {drill.name}" for drill in DRILLS)
        raise InputError(f"--scenarios: there is no drill {unknown[0][:80]!r}. They are {listed}.")
    return tuple(dict.fromkeys(known[word] for word in words))


def operators_image(api: ApiServer) -> str:
    """Only from its usual namespace: in another, anyone could make a Deployment of that name."""
    try:
        found = api.call(
            "GET", f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{SERVICE_ACCOUNT}"
        )
    except ApiError as error:
        raise InputError(
            "Name agentrollout's image, which the fault proxy runs, with --image or "
            f"AGENTROLLOUT_IMAGE. The operator's in {NAMESPACE} cannot be read: {error}"
        ) from None
    return str(found["spec"]["template"]["spec"]["containers"][0]["image"])
