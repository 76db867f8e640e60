"""What is generated for the chart, and from it."""

import json
from pathlib import Path
from typing import Any

import yaml

from rollout_api.connections import Connections
from rollout_api.model import DNS_LABEL, DURATION
from rollout_operator.permissions import NAMESPACE
from rollout_sandbox.helm import helm

Schema = dict[str, Any]

CHART = Path(__file__).resolve().parent.parent / "charts" / "agentrollout"

_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
_DURATION: Schema = {"type": "string", "pattern": DURATION}
_STRINGS: Schema = {"type": "object", "additionalProperties": {"type": "string"}}
_POSITIVE: Schema = {"type": "integer", "minimum": 1}
_NOT_EMPTY: Schema = {"type": "string", "minLength": 1}
_QUALIFIED = f"{DNS_LABEL.strip('^$')}/{DNS_LABEL.strip('^$')}"
_OBJECTS: Schema = {"type": "array", "items": {"type": "object", "required": ["name"]}}


def _closed(**properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


_BY_NAME: dict[str, Schema] = {
    **dict.fromkeys(("lease", "timeout", "interval"), _DURATION),
    **dict.fromkeys(("labels", "annotations", "podLabels", "podAnnotations"), _STRINGS),
    **dict.fromkeys(("serviceAccountAnnotations", "nodeSelector"), _STRINGS),
    **dict.fromkeys(("imagePullSecrets", "env", "volumes", "volumeMounts"), _OBJECTS),
    "digest": {"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
    # A port may follow a colon, but no tag.
    "repository": {"type": "string", "pattern": r"^([^@\s]*/)?[^:@/\s]*$"},
    # It is put into YAML and JSON as it is, and a section's name follows it.
    "runbookUrl": {"type": "string", "pattern": "^[A-Za-z0-9][-A-Za-z0-9:/._~%?=&+]*$"},
    "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "logFormat": {"enum": ["json", "text"]},
    "maxConcurrent": {"type": "integer", "minimum": 0},
    **dict.fromkeys(("replicas", "expectedRollouts"), _POSITIVE),
    **dict.fromkeys(("schedule", "timeZone"), _NOT_EMPTY),
    "rollouts": {
        "type": "array",
        "uniqueItems": True,
        "items": {"type": "string", "pattern": f"^{_QUALIFIED}$"},
    },
    "scenarios": {"type": "array", "items": {"type": ["string", "integer"], "pattern": DNS_LABEL}},
    "natsStatefulSet": {"type": "string", "pattern": f"^({_QUALIFIED})?$"},
    "resources": _closed(requests={"type": "object"}, limits={"type": "object"}),
    "namespaces": {
        "type": "array",
        "uniqueItems": True,
        "items": {"type": "string", "pattern": DNS_LABEL, "maxLength": 63},
    },
}
"""Where a value's default does not say enough."""


def values_schema() -> str:
    """It follows values.yaml and the connections' models, so that it cannot fall behind them."""
    schema = _like(yaml.safe_load((CHART / "values.yaml").read_text(encoding="utf-8")))
    connections = Connections.model_json_schema()
    del connections["required"]  # nats.url may stand in
    for kind in connections["properties"].values():
        kind["additionalProperties"] = False
    definitions = connections.pop("$defs")
    for name, schemes in (("nats", "nats|tls"), ("prometheus", "https?")):
        schema["properties"][name]["properties"]["url"]["pattern"] = rf"^(({schemes})://\S+)?$"
    # Helm hands `global` to every chart that is a dependency of another.
    schema["properties"] |= {"connections": connections, "global": {"type": "object"}}
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "$defs": definitions}
    return json.dumps(header | schema, indent=2) + "\n"


def _like(default: object) -> Schema:
    if isinstance(default, dict) and default:
        return _closed(**{name: _BY_NAME.get(name) or _like(v) for name, v in default.items()})
    return {"type": _TYPES[type(default)]}


def plain_install() -> list[object]:
    """Without the CRD, so that `kubectl delete -f` deletes no rollout."""
    rendered = helm(
        "template",
        "agentrollout",
        CHART,
        f"--namespace={NAMESPACE}",
        "--no-hooks",
        "--set=crd.install=false",
        "--set=image.repository=registry.example.com/agentrollout",
        "--set=nats.url=nats://nats.example.com:4222",
    )
    metadata = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    return [namespace, *filter(None, yaml.safe_load_all(rendered))]
