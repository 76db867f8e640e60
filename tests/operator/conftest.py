import pytest

from rollout_operator.planning import forecasting


@pytest.fixture(autouse=True)
def _no_forecast(request, monkeypatch):
    """It takes as long as many passes, and no decision depends on it."""
    if "forecasts" not in request.fixturenames:
        monkeypatch.setattr(forecasting, "_is_stale", lambda *_: False)


@pytest.fixture
def forecasts():
    """Asks for the real forecast."""
