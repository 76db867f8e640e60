"""The ConfigMap that a run of drills leaves."""

import json

from rollout_api.drill_results import DRILLS_KEY, drills_name

BEGAN_AT, BEGAN_AT_SECONDS = "2027-01-01T03:00:00Z", 1798772400


def result(drill, state, **more):
    return {"drill": drill, "state": state, "message": "So it went."} | more


def drills_config_map(rollout, *results, **changes):
    run = {"namespace": "acme", "rollout": rollout, "revision": "abc", "beganAt": BEGAN_AT}
    text = json.dumps(run | {"results": results} | changes)
    metadata = {"name": drills_name(rollout)}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {DRILLS_KEY: text},
    }
