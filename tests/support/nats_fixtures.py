"""Fixtures for tests of the data path. A folder's conftest.py imports them."""

import contextlib
import functools

import pytest

from nats_rig import Rig
from rollout_sandbox.nats_server import NatsServer

__all__ = ["delivery", "own_rig", "own_server", "release", "rig", "shared_servers"]

on_every_release = pytest.mark.parametrize("release", ["oldest", "default", "newest"])
on_oldest_and_newest = pytest.mark.parametrize("release", ["oldest", "newest"])
on_both_deliveries = pytest.mark.parametrize("delivery", ["Pull", "Push"])


@pytest.fixture
def release():
    return "default"


@pytest.fixture
def delivery():
    return "Pull"


@pytest.fixture(scope="module")
def shared_servers(tmp_path_factory):
    with contextlib.ExitStack() as servers:

        @functools.cache
        def server(release):
            return servers.enter_context(NatsServer(tmp_path_factory.mktemp("nats"), release))

        yield server


@pytest.fixture
async def rig(shared_servers, release, delivery):
    async with Rig(shared_servers(release).url, delivery) as rig:
        await rig.wipe()
        yield rig


@pytest.fixture
def own_server(tmp_path, release):
    """For a test that stops it."""
    with NatsServer(tmp_path / "nats", release) as server:
        yield server


@pytest.fixture
async def own_rig(own_server, delivery):
    async with Rig(own_server.url, delivery) as rig:
        yield rig
