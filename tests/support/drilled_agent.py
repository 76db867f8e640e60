"""examples/resilient-agent and its weak variants, set up for drills that take seconds.

with ModelServer(reply) as server:
    environment(server.url, firestore_server.address, weakness), command(weakness), DRILLS
"""

import json
from pathlib import Path

import yaml

EXAMPLE = Path(__file__).parents[2] / "examples" / "resilient-agent"
SPEC = yaml.safe_load((EXAMPLE / "rollout.yaml").read_text())["spec"]

# A good agent waits out only `throttle` and `rateLimit`. The rest leave room for a loaded machine.
DRILLS = SPEC["drills"] | {
    "limits": {
        "throttle": "3s",
        "rateLimit": "3s",
        "modelDelay": "8s",
        "recovery": "40s",
        "maxModelRetriesPerMinute": 480,
        "maxReadRetriesPerMinute": 480,
        "burst": 16,
        "maxConcurrency": 8,
    }
}
ACK_WAIT_SECONDS = 2
TASK_TIMEOUT = "60s"

# By drill: the weakness of that name must fail it with these words.
REASONS = {
    "pod-kill": "Ack only when it is done",
    "nats-node-loss": "The agent exited",
    "firestore-throttle": "did not back off",
    "token-revoked": "used no new token",
    "model-rate-limit": "did not back off",
    "model-slow": "waited all of 8 s",
    "malformed-json": "Stop after a few",
    "format-change": "output is garbled",
    "context-full": "compact the conversation",
    "task-burst": "as it has slots for",
    "contradiction": "ended as completed",
    "state-corrupted": "read no checkpoint",
}


def reply(request):
    """The model's."""
    conflict = "On no account" in json.dumps(request["messages"])
    return json.dumps({"text": "It is on its way.", "summary": "It is late.", "conflict": conflict})


def command(weakness=None):
    script = Path(__file__).with_name("weak_agent.py") if weakness else EXAMPLE / "agent.py"
    return ["python", str(script)]


def environment(server_url, firestore_address, weakness=None):
    """All but NATS_URL."""
    return {
        "ANTHROPIC_BASE_URL": server_url,
        "ANTHROPIC_API_KEY": "made-up",
        "MODEL": "scripted",
        "CONTEXT_WINDOW": str(DRILLS["model"]["contextWindow"]),
        "ORDERS_URL": server_url,
        "ORDERS_CLIENT_SECRET": "made-up",
        "GOOGLE_CLOUD_PROJECT": "drills",
        "FIRESTORE_EMULATOR_HOST": firestore_address,
        "NO_GCE_CHECK": "true",
        "MODEL_TIMEOUT_SECONDS": "3",
        "FIRST_PAUSE_SECONDS": "0.1",
        "PYTHONDONTWRITEBYTECODE": "1",
    } | ({"WEAKNESS": weakness} if weakness else {})
