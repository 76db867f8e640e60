"""Each drill's last result, in one line."""

from http import HTTPStatus

from rollout_api.drill_results import drills_name, stored_run
from rollout_cli.cluster.api_server import ApiError
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.plugin.standing import Standing

_MOST_NAMED = 4


def last_drills(rollouts: Rollouts, standing: Standing) -> str | None:
    """None if the rollout has no drills, or their results may not be read."""
    if standing.document["spec"].get("drills") is None:
        return None
    try:
        run = stored_run(rollouts.config_map(drills_name(standing.name)))
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return None
    if not run:
        return (
            f"No results yet. Run: agentrollout chaos run -n {rollouts.namespace} {standing.name}"
        )
    states = [result.state for result in run.results]
    failed = [result.drill[:40] for result in run.results if result.state == "Failed"]
    named = ", ".join(failed[:_MOST_NAMED]) + ", ..." * (len(failed) > _MOST_NAMED)
    counts = (
        f"{states.count('Passed')} passed",
        f"{len(failed)} failed ({named})" if failed else "",
        f"{states.count('NotRun')} not run" if "NotRun" in states else "",
    )
    last = f"{run.began_at:%Y-%m-%d}, of revision {run.revision[:40]}"
    return f"{', '.join(filter(None, counts))}. Last run: {last}."
