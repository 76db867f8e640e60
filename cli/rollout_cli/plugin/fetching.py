"""`report`: a rollout's latest report, from the ConfigMap that the operator keeps it in."""

from pydantic import ValidationError

from rollout_api.shadow_report import REPORT_KEY, ShadowReport, report_name
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.errors import InputError


def fetch_report(rollouts: Rollouts, name: str) -> ShadowReport:
    rollout = rollouts.get(name)
    name, namespace = rollout["metadata"]["name"], rollouts.namespace
    config_map = rollouts.config_map(report_name(name)) or {}
    if not (text := (config_map.get("data") or {}).get(REPORT_KEY)):
        why = "A shadow writes one each time it compares results"
        if rollout["spec"].get("shadow") is None:
            why = "It has no spec.shadow, and only a shadow writes a report"
        raise InputError(f"Rollout {namespace}/{name} has no comparison yet. {why}.")
    try:
        return ShadowReport.model_validate_json(text)
    except ValidationError:
        raise InputError(
            f"ConfigMap {namespace}/{report_name(name)} holds no report that this release can "
            "read. Use the same release of agentrollout as the operator."
        ) from None
