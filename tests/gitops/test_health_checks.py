"""Argo CD's Lua and Flux's CEL, run as those tools run them, on the planner's own statuses."""

import functools
from pathlib import Path

import celpy
import pytest
import yaml
from lupa.lua51 import LuaRuntime

from rollout_api import keys
from rollout_api.state import Fault
from simulated_phases import PHASES, in_phase, quick, regressed, shadowed
from simulated_release import complete_release
from simulated_rollout import FLAWLESS, NATS_DOWN

GITOPS = Path(__file__).parents[2] / "manifests/gitops"
FLUX_FOR = {
    "Healthy": "Current",
    "Progressing": "InProgress",
    "Suspended": "InProgress",
    "Degraded": "Failed",
}


def argo(resource):
    """Lua 5.1, with no `string` library."""
    scripts = yaml.safe_load((GITOPS / "argocd-cm.yaml").read_text())["data"]
    lua = LuaRuntime()
    lua.globals().string = None
    lua.globals().obj = lua.table_from(resource, recursive=True)
    return dict(lua.execute(scripts[f"resource.customizations.health.{keys.GROUP}_{keys.KIND}"]))


@functools.cache
def flux_programs():
    kustomization = yaml.safe_load((GITOPS / "flux-kustomization.yaml").read_text())
    [check] = kustomization["spec"]["healthCheckExprs"]
    assert (check["apiVersion"], check["kind"]) == (keys.API_VERSION, keys.KIND)
    cel = celpy.Environment()
    in_order = {"InProgress": "inProgress", "Failed": "failed", "Current": "current"}
    return {result: cel.program(cel.compile(check[field])) for result, field in in_order.items()}


def flux(resource):
    variables = {name: celpy.json_to_cel(value) for name, value in resource.items()}
    results = (result for result, program in flux_programs().items() if program.evaluate(variables))
    return next(results, "InProgress")


def resource_of(rollout):
    return {"metadata": {"generation": rollout.generation}, "status": rollout.status.to_wire()}


def assert_health(rollout, health, flux_result=None):
    assert argo(resource_of(rollout)) == {"status": health, "message": rollout.message}
    assert flux(resource_of(rollout)) == (flux_result or FLUX_FOR[health])


@pytest.mark.parametrize("phase", PHASES)
def test_every_phase_and_no_stale_one(phase):
    rollout = in_phase(phase)
    at_rest = {"Healthy": "Healthy", "RolledBack": "Degraded", "Degraded": "Degraded"}
    assert_health(rollout, at_rest.get(phase, "Progressing"))
    rollout.edit(replicas=4)
    stale = resource_of(rollout)
    assert (argo(stale)["status"], flux(stale)) == ("Progressing", "InProgress")


def test_a_new_rollout_is_not_healthy():
    new = {"metadata": {"generation": 1}}
    assert argo(new)["status"] == "Progressing"
    # CEL cannot ask whether a variable exists. Flux takes the error as not ready, and waits.
    with pytest.raises(celpy.CELEvalError, match="status"):
        flux(new)


def test_a_revert_ends_a_rollback():
    rollout = in_phase("RolledBack")
    rollout.submit("v1")
    assert_health(rollout, "Healthy")


def test_an_undo_is_degraded_until_git_agrees():
    rollout = quick().start_canary(FLAWLESS)
    rollout.finish()
    rollout.ask("undo/v1/1")
    rollout.finish()
    assert_health(rollout, "Degraded")
    rollout.submit("v1")
    assert_health(rollout, "Healthy")


@pytest.mark.parametrize(
    ("phase", "change", "health"),
    [
        ("Canary", {"paused": True}, "Suspended"),
        ("Shadow", {"paused": True}, "Suspended"),
        ("Healthy", {"paused": True}, "Healthy"),
        ("Healthy", {"replicas": 0}, "Healthy"),
        ("RolledBack", {"paused": True}, "Degraded"),
    ],
)
def test_a_pause_and_zero_replicas(phase, change, health):
    rollout = in_phase(phase)
    rollout.edit(**change)
    rollout.run("30s")
    assert_health(rollout, health)


def test_waiting_for_an_approval_is_no_failure():
    rollout = quick(canary={"promotion": "Manual"}).start_canary(FLAWLESS)
    rollout.until(lambda: rollout.held == "AwaitingApproval")
    assert_health(rollout, "Suspended")


def test_an_outage_of_the_evidence_is_no_failure():
    rollout = in_phase("Canary")
    rollout.look_fault = Fault(reason="PrometheusUnreachable", message="No answer.")
    rollout.until(lambda: rollout.held)
    assert_health(rollout, "Suspended")


def test_a_shadow_that_could_not_run_is_not_healthy():
    rollout = shadowed()
    rollout.reach("Healthy")
    rollout.shadow_fault = Fault(reason="IsolationIncomplete", message="Name the Secret.")
    rollout.until(lambda: rollout.held)
    assert_health(rollout, "Suspended")


@pytest.mark.parametrize(
    "phase", ["Pending", "Healthy", "Checking", "Shadow", "Canary", "Promoting"]
)
def test_an_outage_of_production_is_degraded(phase):
    rollout = in_phase(phase)
    rollout.source_fault = NATS_DOWN
    rollout.until(lambda: rollout.held)
    assert_health(rollout, "Degraded")


def test_losing_the_source_to_another_rollout_in_a_canary_is_degraded():
    rollout = in_phase("Canary")
    rollout.source_fault = Fault(reason="SourceClaimed", message="It is in use.")
    rollout.until(lambda: rollout.held == "SourceClaimed")
    assert rollout.status.phase == "Canary"
    assert_health(rollout, "Degraded")


def test_stable_going_down_in_a_canary_is_degraded():
    rollout = in_phase("Canary")
    rollout.stable.is_down = True
    rollout.until(lambda: rollout.held == "StableDown")
    assert rollout.status.phase == "Canary"
    assert_health(rollout, "Degraded")


def test_a_released_rollout_holds_nothing_up():
    rollout = in_phase("Healthy")
    rollout.ask("release/v1/0")
    assert_health(rollout, "Progressing")
    complete_release(rollout)
    assert_health(rollout, "Suspended", "Current")


def test_a_regression_in_production_holds_up_no_sync():
    assert_health(regressed(), "Healthy")
