from types import SimpleNamespace

from agentrollout import complaints


def test_a_complaint_is_due_once_in_thirty_seconds_for_each_cause(monkeypatch):
    times = iter([0, 1, 29, 30, 30])
    monkeypatch.setattr(complaints, "time", SimpleNamespace(monotonic=lambda: next(times)))
    made = complaints.Complaints()
    assert [made.is_due(cause) for cause in "abaab"] == [True, True, False, True, False]
