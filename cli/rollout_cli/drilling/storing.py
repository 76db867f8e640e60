"""Keeping each drill's last result in the rollout's ConfigMap."""

from rollout_api.drill_results import DRILLS_KEY, DrillResult, DrillRun, drills_name, stored_run
from rollout_cli.cluster.api_server import ApiServer
from rollout_cli.errors import InputError
from rollout_operator.children import Owner


def store(api: ApiServer, owner: Owner, run: DrillRun) -> None:
    name = drills_name(owner.names.rollout)
    path = f"/api/v1/namespaces/{owner.names.namespace}/configmaps"
    existing = api.find(f"{path}/{name}")
    if existing and not owner.owns(existing):
        raise InputError(f"ConfigMap {name} is not this rollout's. Remove it.")
    text = merged(stored_run(existing), run).model_dump_json(exclude_none=True)
    content = {"data": {DRILLS_KEY: text}}
    if existing:
        api.call("PUT", f"{path}/{name}", existing | content)
    else:
        api.call("POST", path, {"metadata": owner.metadata(name, {})} | content)


def merged(earlier: DrillRun | None, run: DrillRun) -> DrillRun:
    results = {result.drill: result for result in (earlier.results if earlier else ())}
    stamp = {"revision": run.revision, "began_at": run.began_at}
    for result in run.results:
        if not _hides_failure(result, results.get(result.drill), run.revision):
            results[result.drill] = result.model_copy(update=stamp)
    return run.model_copy(update={"results": tuple(results.values())})


def _hides_failure(new: DrillResult, old: DrillResult | None, revision: str) -> bool:
    """An outage must not end the alert of a revision that is known to fail."""
    return bool(old and (new.state, old.state, old.revision) == ("NotRun", "Failed", revision))
