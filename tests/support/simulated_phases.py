"""Simulated rollouts that are quick to decide, and one in each phase."""

from typing import Any, get_args

from rollout_api.status import Phase
from simulated_checks import CHECKS
from simulated_pods import Agent
from simulated_rollout import BROKEN, GOOD, Rollout

PHASES = get_args(Phase)


def quick(first: Agent = GOOD, **settings: Any) -> Rollout:
    canary = {"minDuration": "1m"} | settings.pop("canary", {})
    # With the default burst, the few minutes that these run for would count as few tasks.
    canary["analysis"] = {"burst": "1s"} | canary.get("analysis", {})
    return Rollout(first, **{"tasks_a_minute": 1200} | settings, canary=canary)


def shadowed(first: Agent = GOOD, shadow: dict[str, Any] | None = None, **settings: Any) -> Rollout:
    shadow = {"schedule": "@every 1m", "minDuration": "2m", "concurrency": 20} | (shadow or {})
    return quick(first, **{"tasks_a_minute": 120} | settings, shadow=shadow, isolation={})


def regressed() -> Rollout:
    """Its first revision is past its guards."""
    rollout = quick(tasks_a_minute=120, validators={"interval": "1m"})
    rollout.run("3m")
    rollout.agents["v1"] = BROKEN
    rollout.until(lambda: rollout.status.raised("Regressed"))
    return rollout


def in_phase(phase: Phase) -> Rollout:
    """Where there has been an attempt, it is the first, and of `v2`."""
    if phase == "Checking":
        return quick(**CHECKS).start_check()
    if phase == "Shadow":
        return shadowed().start_shadow()
    rollout = quick(Agent(crashes=phase == "Degraded"))
    if phase in ("Canary", "Promoting", "RolledBack"):
        rollout.start_canary()
    if verb := {"Promoting": "promote", "RolledBack": "abort"}.get(phase):
        rollout.ask(f"{verb}/v2/1")
        rollout.request = None
        rollout.reconcile()
    rollout.reach(phase)
    return rollout
