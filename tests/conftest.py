"""What every test shares: the Firestore emulator, the order, and banners for what was skipped."""

import gc
import os
import signal

import pytest

from not_tested import show_banners, skip_loudly
from rollout_sandbox.firestore_server import FirestoreServer


@pytest.fixture(scope="session")
def firestore_server(tmp_path_factory):
    if reason := FirestoreServer.missing():
        skip_loudly("Firestore", reason)
    with (
        FirestoreServer(tmp_path_factory.mktemp("firestore")) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        # Without these, a client that is given no credentials asks the cloud's metadata address.
        patch.setenv("FIRESTORE_EMULATOR_HOST", server.address)
        patch.setenv("NO_GCE_CHECK", "true")
        yield server


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    # Otherwise each full collection walks every imported library, and stalls the test it falls in.
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    show_banners(terminalreporter)


def pytest_collection_modifyitems(config, items):
    """The slowest first, so that parallel workers end together."""
    if not os.getenv("SOAK"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]
    slowest = ("kubelet", "e2e", "faults", "cli")
    folder = {item: item.path.parent.name for item in items}
    items.sort(key=lambda item: (*slowest, folder[item]).index(folder[item]))
