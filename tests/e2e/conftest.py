"""One sandbox for all end-to-end tests. The operator has only the rights in its RBAC manifest."""

import itertools
from contextlib import ExitStack

import pytest

from inbox import Inbox
from judge_server import JudgeServer
from rollout_sandbox.firestore_server import FirestoreServer
from rollout_sandbox.installation import Installation
from rollout_sandbox.traffic import Traffic
from sandbox_rollout import Rollout

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def inbox():
    with Inbox() as listening:
        yield listening


@pytest.fixture(scope="session")
def judge():
    with JudgeServer() as serving:
        yield serving


@pytest.fixture(scope="session")
def sandbox(request, tmp_path_factory, inbox, judge):
    has_firestore = not FirestoreServer.missing()
    emulator = request.getfixturevalue("firestore_server").address if has_firestore else None
    targets = {
        "webhook": {"namespaces": ["*"], "webhookUrl": f"http://{inbox.address}/webhook"},
        "chat": {"namespaces": ["*"], "appriseUrl": f"json://{inbox.address}/chat"},
    }
    judges = {"default": {"namespaces": ["*"], "url": judge.url, "models": ["judge-model"]}}
    directory = tmp_path_factory.mktemp("sandbox")
    with Installation(directory, "6s", emulator, notifications=targets, judges=judges) as running:
        yield running
        log = running.operator.log_path.read_text() + running.router.log_path.read_text()
        assert "Traceback" not in log
        assert "forbidden: User" not in log


@pytest.fixture
def new_rollout(sandbox):
    with ExitStack() as cleanup:

        def create(per_second=100, **consumer):
            name = f"agent{next(_numbers)}"
            sandbox.kubectl("create", "namespace", name)
            cleanup.callback(sandbox.kubectl, "delete", "aro", "--all", "-n", name, "--wait=false")
            consumer = {"ack_wait": 3} | consumer
            traffic = Traffic(
                sandbox.nats.url,
                name.upper(),
                name,
                itertools.repeat(b"{}"),
                per_second,
                **consumer,
            )
            return Rollout(sandbox, cleanup.enter_context(traffic), name)

        for process in (sandbox.operator, sandbox.router, sandbox.prometheus):
            cleanup.callback(process.start)  # whatever a failed test left stopped
        yield create


@pytest.fixture
def rollout(new_rollout):
    return new_rollout()
