import pytest

from nats_fixtures import *  # noqa: F403
from rollout_router import forwarding


@pytest.fixture(autouse=True)
def patient_look_at_the_canary(monkeypatch):
    """Otherwise a pause of half a second would spill the canary's share to stable."""
    monkeypatch.setattr(forwarding, "_CANARY_LOOK_SECONDS", 5.0)
