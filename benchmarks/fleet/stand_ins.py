"""What the fleet benchmark runs in place of the controllers, the kubelet and the agents."""

import asyncio
import json
import random
import time
import uuid
from collections import defaultdict
from datetime import UTC, datetime

from kubernetes.aio.client import ApiClient
from nats.aio.client import Client
from nats.aio.msg import Msg

from agentrollout import contract
from agentrollout.pulling import pull_subject
from rollout_api import keys
from rollout_operator.edge.kube import DEPLOYMENTS, PODS, Kube
from rollout_operator.revisions import Document

Key = tuple[str, str]
"""A Deployment's namespace and name."""


class StandIns:
    """Every Deployment gets its pods at once, and each track an agent that answers at once."""

    def __init__(self, api: ApiClient, client: Client) -> None:
        self._api = api
        self._client = client
        self._generations: dict[Key, int] = {}
        self._pods: dict[Key, int] = defaultdict(int)
        self._locks: dict[Key, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._few_at_once = asyncio.Semaphore(8)
        self._awaited: dict[Key, asyncio.Future[float]] = {}
        self.tasks_done = 0

    def next_write(self, deployment: Key) -> asyncio.Future[float]:
        """When the Deployment is next seen to be made, or to have a new spec."""
        self._awaited[deployment] = asyncio.get_running_loop().create_future()
        return self._awaited[deployment]

    async def run(self) -> None:
        everywhere = Kube(self._api, None)
        version = await everywhere.latest_version(DEPLOYMENTS)
        async with asyncio.TaskGroup() as group:
            while True:
                async for metadata in everywhere.changes(DEPLOYMENTS, version):
                    version = metadata["resourceVersion"]
                    key = metadata.get("namespace", ""), metadata.get("name", "")
                    if metadata.get("generation", 0) > self._generations.get(key, 0):
                        self._generations[key] = metadata["generation"]
                        if (awaited := self._awaited.pop(key, None)) and not awaited.done():
                            awaited.set_result(time.monotonic())
                        group.create_task(self._roll_out(key))

    async def _roll_out(self, key: Key) -> None:
        kube, name = Kube(self._api, key[0]), key[1]
        async with self._locks[key], self._few_at_once:
            if not (deployment := await kube.get(DEPLOYMENTS, name)):
                return
            replicas, template = deployment["spec"]["replicas"], deployment["spec"]["template"]
            if replicas and not self._pods[key]:
                await self._start_agent(template)
            for number in range(self._pods[key], replicas):
                pod = template | {"metadata": template["metadata"] | {"name": f"{name}-{number}"}}
                created = await kube.create(PODS, pod)
                await kube.write_status(created, _running(created), PODS)
                self._pods[key] += 1
            del deployment["metadata"]["resourceVersion"]
            await kube.write_status(deployment, _available(deployment), DEPLOYMENTS)

    async def _start_agent(self, template: Document) -> None:
        env = {each["name"]: each.get("value") for each in template["spec"]["containers"][0]["env"]}
        lane = pull_subject(env[contract.ENV_STREAM], env[contract.ENV_CONSUMER])
        inbox = self._client.new_inbox()

        async def work(task: Msg) -> None:
            if task.reply and task.headers:
                record = _record(task.headers[contract.HEADER_TASK_ID])
                await self._client.publish(env[contract.ENV_RESULTS_SUBJECT], record)
                await task.ack()
                self.tasks_done += 1
                await self._client.publish(lane, b"1", inbox)

        await self._client.subscribe(inbox, cb=work)
        await self._client.publish(lane, b"1", inbox)


def _record(task_id: str) -> bytes:
    record = {
        "task_id": task_id,
        "outcome": "completed",
        "tools": ["lookup_order", "issue_refund"],
        "duration_ms": random.randint(4000, 6000),
        "input_tokens": random.randint(7000, 9000),
        "output_tokens": random.randint(300, 500),
        "context_utilization": 0.41,
        "output_valid": True,
        "output": {"action": "issue_refund"},
    }
    return json.dumps(record).encode()


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _conditions(*kinds: str) -> list[Document]:
    return [{"type": kind, "status": "True", "lastTransitionTime": _now()} for kind in kinds]


def _running(pod: Document) -> Document:
    containers = [
        {
            "name": container["name"],
            "image": container["image"],
            "imageID": f"{container['image']}@sha256:{uuid.uuid4().hex * 2}",
            "containerID": f"containerd://{uuid.uuid4().hex * 2}",
            "ready": True,
            "started": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": _now()}},
        }
        for container in pod["spec"]["containers"]
    ]
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    running = {"phase": "Running", "startTime": _now(), "containerStatuses": containers}
    return {**pod["status"], **running, "conditions": _conditions(*kinds)}


def _available(deployment: Document) -> Document:
    counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
    return dict.fromkeys(counts, deployment["spec"]["replicas"]) | {
        "observedGeneration": deployment["metadata"]["generation"],
        "conditions": _conditions("Available", "Progressing"),
    }


def agent_rollout(name: str, stream: str) -> Document:
    """With the settings that a real agent has, and its prompt in the ConfigMap `<name>-prompt`."""
    secret = {"secretKeyRef": {"name": "model-api-key", "key": "key"}}
    container = {
        "name": "agent",
        "image": "registry.example.com/agents/support:1.0.0",
        "env": [
            *({"name": f"SETTING_{n}", "value": f"the value of setting {n}"} for n in range(12)),
            {"name": "MODEL_API_KEY", "valueFrom": secret},
        ],
        "ports": [{"name": "metrics", "containerPort": 9464}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 9464}},
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {"runAsNonRoot": True, "allowPrivilegeEscalation": False},
        "volumeMounts": [{"name": "prompt", "mountPath": "/etc/prompt"}],
    }
    volume = {"name": "prompt", "configMap": {"name": f"{name}-prompt"}}
    template = {
        "metadata": {"labels": {"app.kubernetes.io/name": name}},
        "spec": {"containers": [container], "volumes": [volume]},
    }
    tasks = {"jetstream": {"stream": stream, "consumer": name}}
    return {
        "apiVersion": keys.API_VERSION,
        "kind": keys.KIND,
        "metadata": {"name": name},
        "spec": {"replicas": 1, "template": template, "tasks": tasks},
    }
