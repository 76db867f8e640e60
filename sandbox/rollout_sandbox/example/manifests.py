"""The example agent as a user would apply it, with times short enough to watch."""

from typing import Any

from rollout_api.keys import API_VERSION, KIND

NAME = "support"


def prompt(text: str) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "support-prompt"},
        "data": {"prompt.toml": text},
    }


def rollout(model: str = "terse") -> dict[str, Any]:
    agent = {
        "name": "agent",
        "image": "support-agent",
        "command": ["python", "-m", "rollout_sandbox.example.agent"],
        "env": [
            {"name": "PROMPT_FILE", "value": "/etc/prompt/prompt.toml"},
            {"name": "MODEL", "value": model},
        ],
        "ports": [{"name": "metrics", "containerPort": 9464}],
        "readinessProbe": {"tcpSocket": {"port": "metrics"}, "periodSeconds": 1},
        "volumeMounts": [{"name": "prompt", "mountPath": "/etc/prompt"}],
    }
    volume = {"name": "prompt", "configMap": {"name": "support-prompt"}}
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": NAME},
        "spec": {
            "replicas": 2,
            "template": {"spec": {"containers": [agent], "volumes": [volume]}},
            "tasks": {"jetstream": {"stream": "TASKS", "consumer": NAME}, "timeout": "30s"},
            "isolation": {},
            "shadow": {
                "when": {"env": ["MODEL"]},
                "outputSchema": {
                    "type": "object",
                    "required": ["action"],
                    "properties": {"action": {"enum": ["refund", "reject", "escalate"]}},
                },
                "schedule": "@every 5s",
                "minDuration": "10s",
            },
            "canary": {
                "weights": [10, 25],
                "stepDuration": "30s",
                "minDuration": "20s",
                "analysis": {"interval": "2s", "burst": "1s", "prometheus": {}},
            },
        },
    }
