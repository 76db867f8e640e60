"""`make test` runs the quick faults. `make soak` runs them all, and prints their counts."""

import contextlib
import random

import pytest

from fault_trial import IS_SOAK, SEED, Trial, installed
from rollout_sandbox.firestore_server import FirestoreServer
from task_accounts import as_markdown


def pytest_terminal_summary(terminalreporter):
    rows = [
        row
        for outcome in ("passed", "failed")
        for report in terminalreporter.stats.get(outcome, ())
        for name, row in report.user_properties
        if name == "account"
    ]
    if IS_SOAK and rows:
        terminalreporter.section(f"Tasks, with SEED={SEED}")
        terminalreporter.line("\n".join(as_markdown(rows)))


@pytest.fixture(scope="session")
def site(request, tmp_path_factory):
    has_firestore = IS_SOAK and not FirestoreServer.missing()
    emulator = request.getfixturevalue("firestore_server").address if has_firestore else None
    with installed(tmp_path_factory.mktemp("site"), firestore_emulator=emulator) as running:
        yield running


@pytest.fixture
def trial(request, site, tmp_path, record_property):
    trial = Trial(site, tmp_path, random.Random(f"{SEED} {request.node.name}"), record_property)
    with trial.cleanup, contextlib.ExitStack() as repairs:
        # Whatever a failed test left stopped.
        repairs.callback(site.wait_for_api_server)
        for part in (site.operator, site.router, site.prometheus, site.nats, site.api_server):
            repairs.callback(part.start)
        yield trial
