"""The AgentRollout CustomResourceDefinition, generated from the models."""

from typing import Any

from pydantic import TypeAdapter

from rollout_api.keys import GROUP, KIND, PLURAL, VERSION
from rollout_api.model import RULES, DnsLabel
from rollout_api.pod_schema import pod_template_schema, type_override_entries
from rollout_api.spec import Spec
from rollout_api.status import Status
from rollout_api.structural import Schema, json_schema, to_structural

SHORT_NAMES = ("rollouts", "aro")
# Keep the rules to what this release has. The newest they use: `self.?field` and `fieldPath`.
OLDEST_KUBERNETES = "1.29"

_COLUMNS = (
    ("Phase", "string", ".status.phase"),
    ("Weight", "integer", ".status.weight"),
    ("Stable", "string", ".status.stable.revision"),
    ("Candidate", "string", ".status.candidate.revision"),
    ("Replicas", "integer", ".spec.replicas"),
    ("Ready", "integer", ".status.readyReplicas"),
    ("Verdict", "string", ".status.summary"),
    ("Age", "date", ".metadata.creationTimestamp"),
)


def build_crd() -> dict[str, Any]:
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {
            "status": {},
            "scale": {
                "specReplicasPath": ".spec.replicas",
                "statusReplicasPath": ".status.replicas",
                "labelSelectorPath": ".status.selector",
            },
        },
        "additionalPrinterColumns": [
            {"name": name, "type": kind, "jsonPath": path} for name, kind, path in _COLUMNS
        ],
        "schema": {"openAPIV3Schema": _rollout_schema()},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": KIND,
                "plural": PLURAL,
                "singular": KIND.lower(),
                "shortNames": list(SHORT_NAMES),
            },
            "versions": [version],
        },
    }


def _rollout_schema() -> Schema:
    return {
        "type": "object",
        "description": "Releases new versions of an agent on evidence from its real tasks.",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object", "properties": {"name": _name_schema()}},
            "spec": _spec_schema(),
            "status": _status_schema(),
        },
    }


def _name_schema() -> Schema:
    # Kubernetes allows more, but the name becomes a label value and a NATS subject token.
    return to_structural(TypeAdapter(DnsLabel).json_schema())


def _spec_schema() -> Schema:
    # Not nullable, so that `has()` in a rule means that there is a value.
    spec = to_structural(json_schema(Spec), omit={"title", "nullable"})
    fields = spec["properties"]
    fields["template"] = {"description": fields["template"]["description"]} | pod_template_schema()
    for section in ("canary", "isolation"):
        type_override_entries(fields[section]["properties"]["overrides"], fields["template"])
    return spec


def _status_schema() -> Schema:
    # Types only: a refused write would stall a rollout, and a default would speak for the operator.
    omit = {"title", "nullable", "default", "required", "enum", RULES}
    return to_structural(json_schema(Status), omit)
