"""The chart's objects for given values."""

import json
from pathlib import Path

import yaml

from rollout_sandbox.helm import helm

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "agentrollout"
LEAST = {"image": {"repository": "registry.test:5000/agentrollout"}, "nats": {"url": "nats://nats"}}

OPEN = {"namespaces": ["*"]}
_NATS = OPEN | {"url": "tls://nats", "subjects": [">"]}
_PLACED = {
    "replicas": 3,
    "resources": {"limits": {"cpu": 2}},
    "serviceAccountAnnotations": {"iam.gke.io/gcp-service-account": "agents@example.test"},
    "podAnnotations": {"note": "a: b"},
    "podLabels": {"team": "1"},
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
    "priorityClassName": "system-cluster-critical",
    "env": [{"name": "TZ", "value": "UTC"}],
    "volumes": [{"name": "extra", "emptyDir": {}}],
    "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
}
_ON = {"enabled": True, "labels": {"release": "monitoring"}}
EVERYTHING = {
    "image": LEAST["image"] | {"tag": "2", "digest": "sha256:" + "0" * 64, "pullPolicy": "Always"},
    "imagePullSecrets": [{"name": "registry"}],
    "prometheus": {"url": "http://prometheus:9090"},
    "connections": {
        "nats": {
            "eu": _NATS | {"credentialsFile": "/secrets/nats.eu/user.creds"},
            "us": _NATS | {"tls": {"certFile": "/secrets/us/a", "keyFile": "/secrets/us/b"}},
        },
        "prometheus": {
            "mimir": OPEN
            | {
                "url": "https://mimir/prometheus",
                "bearerTokenFile": "/secrets/mimir/token",
                "headers": {"X-Scope-OrgID": "{namespace}"},
            }
        },
        "firestore": {"default": OPEN | {"project": "agents", "collections": ["results"]}},
        "notifications": {"chat": OPEN | {"appriseUrlFile": "/secrets/chat/url"}},
    },
    "namespaces": ["acme", "123"],
    "maxConcurrent": 3,
    "lease": "1m",
    "logFormat": "text",
    "uninstall": {"timeout": "30m"},
    "operator": _PLACED,
    "router": _PLACED,
    "drills": {name: value for name, value in _PLACED.items() if name != "replicas"}
    | {"enabled": True},
    "serviceMonitor": _ON,
    "podMonitor": _ON | {"port": "telemetry", "interval": "5s"},
    "prometheusRule": _ON,
    "runbookUrl": "https://wiki.test/runbook",
    "grafana": {
        "dashboards": _ON | {"annotations": {"folder": "Agents"}},
        "alerts": _ON,
        "datasourceUid": "mimir",
    },
}


def render(values, namespace="system"):
    command = ("template", CHART, f"--namespace={namespace}", "--values=-")
    text = helm(*command, stdin=json.dumps(LEAST | {"crd": {"install": False}} | values))
    return [document for document in yaml.safe_load_all(text) if document]


def pod_template(workload):
    spec = workload.get("spec", {})
    return spec.get("jobTemplate", workload).get("spec", {}).get("template")


def find(objects, kind, name):
    [found] = (
        o for o in objects if (o["kind"], o["metadata"]["name"]) == (kind, f"agentrollout-{name}")
    )
    return found
