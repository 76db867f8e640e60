"""A run's Jobs, on an API server whose calls sometimes fail."""

import asyncio
import contextlib
import secrets
import threading

import pytest

from rollout_api import keys
from rollout_backends.names import Names
from rollout_cli.cluster.api_server import ApiError
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.drilling import jobs as jobs_module
from rollout_cli.drilling.jobs import Jobs, TakenError
from rollout_operator.children import Owner

TEMPLATE = {"spec": {"containers": [{"name": "agent", "image": "agent"}]}}


class Faulty:
    """`faults` has what happens in the place of each method's next call."""

    def __init__(self, api, owner):
        self.api, self.owner, self.faults = api, owner, {}

    def call(self, method, *arguments, **options):
        fault = self.faults.pop(method, lambda call: call())
        return fault(lambda: self.api.call(method, *arguments, **options))

    def jobs(self):
        path = f"/apis/batch/v1/namespaces/{self.owner.names.namespace}/jobs"
        return [job["metadata"]["name"] for job in self.api.call("GET", path)["items"]]


def unsent(call):
    raise ApiError("Cannot reach it.")


def unanswered(call):
    call()
    raise ApiError("It timed out.")


@pytest.fixture
def api(plane):
    rollouts = Rollouts.connect(plane.kubeconfig, None, namespace := f"jobs{secrets.token_hex(4)}")
    rollouts.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    # A real owner, or the garbage collector would take the Jobs.
    spec = {"template": TEMPLATE, "tasks": {"jetstream": {"stream": "A", "consumer": "b"}}}
    body = {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": {"name": "support"}}
    uid = rollouts.api.call("POST", rollouts.path(), body | {"spec": spec})["metadata"]["uid"]
    return Faulty(rollouts.api, Owner(Names(namespace, "support"), uid))


@pytest.mark.parametrize("fault", [unsent, unanswered])
async def test_one_failed_call_neither_loses_a_job_nor_leaves_one(api, fault):
    api.faults = {"POST": fault, "DELETE": fault}
    jobs, rival = Jobs(api, api.owner), Jobs(api, api.owner)
    async with jobs.renewing(), rival.renewing():
        await jobs.start("copy", TEMPLATE, pods=0)
        with pytest.raises(TakenError):
            await rival.start("copy", TEMPLATE, pods=0)
        assert api.jobs() == ["copy"]
        await jobs.remove("copy")
        assert (api.jobs(), api.faults) == ([], {})


async def test_a_renewal_that_hangs_does_not_hold_up_another_jobs(api, monkeypatch):
    monkeypatch.setattr(jobs_module, "_RENEWAL_SECONDS", 0.01)
    jobs, both = Jobs(api, api.owner), threading.Barrier(3, timeout=30)
    for name in ("lock", "copy"):
        await jobs.start(name, TEMPLATE, pods=0)

    def hang(*_, **__):
        with contextlib.suppress(threading.BrokenBarrierError):
            both.wait()

    monkeypatch.setattr(api, "call", hang)
    async with jobs.renewing():
        await asyncio.to_thread(both.wait)  # It raises unless two renewals hang at once.
        both.abort()
