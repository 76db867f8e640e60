"""A rollout on a sandbox, driven with kubectl."""

import asyncio
import json
from pathlib import Path

import nats

from rollout_api import keys
from waiting import wait_for

AGENT = str(Path(__file__).parents[1] / "e2e" / "agent.py")


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {name: merged(base.get(name), value) for name, value in changes.items()}


class Rollout:
    """One rollout in a namespace of its own, with a stream of its own, as its user sees it."""

    def __init__(self, sandbox, traffic, name, namespace=None):
        self.sandbox, self.traffic, self.name = sandbox, traffic, name
        self.namespace = namespace or name
        self.spec = {
            "replicas": 1,
            "tasks": {"jetstream": {"stream": name.upper(), "consumer": name}, "timeout": "10s"},
            "canary": {
                "weights": [50],
                "minDuration": "1s",
                "analysis": {"interval": "1s", "burst": "1s"},
            },
        }

    def kubectl(self, *args, **options):
        return self.sandbox.kubectl(f"--namespace={self.namespace}", *args, **options)

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "--output=json"))

    def use_agent(self, annotations=None, volumes=(), container=None, **environment):
        agent = {
            "name": "agent",
            "image": "agent",
            "command": ["python", AGENT],
            "env": [{"name": name, "value": str(value)} for name, value in environment.items()],
            "ports": [{"name": "metrics", "containerPort": 9464}],
            "readinessProbe": {"tcpSocket": {"port": 9464}, "periodSeconds": 1},
        }
        self.spec["template"] = {
            "metadata": {"annotations": annotations or {}},
            "spec": {"containers": [agent | (container or {})], "volumes": list(volumes)},
        }
        return self

    def use_prompted_agent(self, **environment):
        """Its output is the text of the ConfigMap `prompt`."""
        return self.use_agent(
            PROMPT="/etc/prompt/text",
            volumes=[{"name": "prompt", "configMap": {"name": "prompt"}}],
            container={"volumeMounts": [{"name": "prompt", "mountPath": "/etc/prompt"}]},
            **environment,
        )

    def write_prompt(self, text):
        metadata = {"name": "prompt", "namespace": self.namespace}
        self.sandbox.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}}
        )

    def apply(self, **spec):
        self.spec = merged(self.spec, spec)
        metadata = {"name": self.name, "namespace": self.namespace}
        self.sandbox.apply(
            {
                "apiVersion": keys.API_VERSION,
                "kind": keys.KIND,
                "metadata": metadata,
                "spec": self.spec,
            }
        )

    def start(self, **spec):
        """Apply the first revision, wait as a user's CI would, and start publishing."""
        if "template" not in self.spec:
            self.use_agent()
        self.apply(**spec)
        self.kubectl("wait", f"aro/{self.name}", "--for=condition=Ready", "--timeout=90s")
        self.traffic.start()
        return self.status()

    def status(self):
        return self.sandbox.status(self.name, self.namespace)

    def wait(self, condition, timeout=90):
        def current():
            status = self.status()
            return status if condition(status) else None

        try:
            return wait_for(current, timeout, "the rollout")
        except AssertionError as error:
            raise AssertionError(f"{error}: {self.status().model_dump_json(indent=1)}") from None

    def wait_for_tasks(self, count):
        return self.wait(
            lambda s: s.candidate and s.analysis and s.analysis.verdict.canary_tasks >= count
        )

    def wait_for_end(self, attempt):
        return self.wait(lambda s: s.history and s.history[0].attempt == attempt)

    def wait_for_condition(self, kind, reason):
        def find(status):
            found = (
                c
                for c in status.conditions
                if (c.type, c.status, c.reason) == (kind, "True", reason)
            )
            return next(found, None)

        return find(self.wait(find))

    def request(self, verb, subject):
        value = f"{verb}/{subject.revision}/{subject.attempt}"
        self.kubectl(
            "annotate", "--overwrite", "aro", self.name, f"{keys.ANNOTATION_REQUEST}={value}"
        )
        return self.wait(lambda s: s.request and s.request.request == value).request

    def pods(self, track):
        pods = self.sandbox.read(
            f"/api/v1/namespaces/{self.namespace}/pods?labelSelector={keys.LABEL_TRACK}={track}"
        )["items"]
        return {pod["metadata"]["name"] for pod in pods}

    def events(self):
        return [
            event["reason"]
            for event in self.get("events", "--field-selector=source=agentrollout")["items"]
        ]

    def first_attempts(self, since=0):
        return [track for track, record in self.traffic.records[since:] if record.is_first_attempt]

    def assert_no_task_is_lost(self):
        self.traffic.stop()
        assert self.traffic.published
        wait_for(lambda: not self.traffic.unfinished, 60, "every task id to be completed")

    def streams(self):
        """Ours for this rollout, by purpose, with how many messages each holds."""
        return {
            stream.config.name.rpartition("_")[2]: stream.state.messages
            for stream in self.jetstream(lambda js: js.streams_info())
            if stream.config.name.startswith(f"agentrollout_{self.namespace}_")
        }

    def jetstream(self, action):
        async def run():
            client = await nats.connect(self.sandbox.nats.url)
            try:
                return await action(client.jetstream())
            finally:
                await client.close()

        return asyncio.run(run())
