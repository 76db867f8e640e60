"""Simulated rollouts, stored on a real API server, with the real planner as their operator."""

import contextlib
import functools
import json
import re
import threading

from rollout_api import keys
from rollout_cli.cluster.api_server import ApiError
from rollout_operator.revisions import Revision
from waiting import POLL_SECONDS

_SIMULATED = re.compile(r"\bv[1-9]\b")


def template():
    container = {
        "name": "agent",
        "image": "agent",
        "envFrom": [{"configMapRef": {"name": "prompt"}}],
    }
    return {"spec": {"containers": [container]}}


@functools.cache
def real(revision):
    """The id of the revision whose prompt is, say, `v2`."""
    return Revision.of(template(), {"prompt": {"data": {"text": revision}}}).id


def _simulated(text):
    for number in range(1, 10):
        text = text.replace(real(f"v{number}"), f"v{number}")
    return text


class StoredRollout:
    """`support`, alone in its namespace. Revisions differ in a ConfigMap, so in no generation."""

    def __init__(self, rollouts, simulation):
        self.rollouts, self.simulation = rollouts, simulation
        self.namespace, self._api = rollouts.namespace, rollouts.api
        self._prompts = f"/api/v1/namespaces/{self.namespace}/configmaps"
        self._api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self._api.call("POST", self._prompts, {"metadata": {"name": "prompt"}})
        self.write_prompt(simulation.wanted)
        spec = simulation.spec.to_wire() | {"template": template()}
        body = {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "spec": spec}
        self._api.call("POST", rollouts.path(), body | {"metadata": {"name": "support"}})
        self.store()

    @property
    def document(self):
        return self.rollouts.get("support")

    @property
    def request(self):
        return self.document["metadata"].get("annotations", {}).get(keys.ANNOTATION_REQUEST)

    def write_prompt(self, text):
        body = {"metadata": {"name": "prompt"}, "data": {"text": text}}
        self._api.call("PUT", f"{self._prompts}/prompt", body)

    def store(self, document=None, **changes):
        document = document or self.document
        status = self.simulation.status.but(observed_generation=document["metadata"]["generation"])
        text = _SIMULATED.sub(lambda found: real(found[0]), json.dumps(status.to_wire()))
        path = f"{self.rollouts.path('support')}/status"
        self._api.call("PUT", path, document | {"status": json.loads(text) | changes})

    @contextlib.contextmanager
    def operator(self, before=lambda: None, after=lambda: None):
        """Answers requests. `before` and `after` change the world around each answer."""
        stop = threading.Event()

        def serve():
            while not stop.wait(POLL_SECONDS / 2):
                request = self.request
                if request and _simulated(request) != self.simulation.request:
                    before()
                    self.simulation.ask(_simulated(request))
                    after()
                    self._store_despite_conflicts()

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()

    def _store_despite_conflicts(self):
        try:
            self.store()
        except ApiError:
            self.store()
