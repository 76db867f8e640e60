"""The proxy's log, its fault's clock, and the memory that it reports."""

import os

from rollout_evals.chaos.proxy.current_fault import CurrentFault
from rollout_evals.chaos.proxy.event_log import EventLog
from rollout_evals.chaos.proxy.memory import memory_of_others
from rollout_evals.chaos.proxy.protocol import Fault

RUNTIME_PREFIX = len("2026-01-01T00:00:00.000000000+00:00 stdout F \n")


def test_a_hot_loop_is_counted_in_a_small_log_and_hides_no_other_call():
    events, now = [], 0
    log = EventLog(events.append, lambda: now)
    for second in range(300):
        now = second + 0.123
        for _ in range(200):
            log.begin("model", True, size=123_456, request=12_345).end("Answered", status=429)
        log.report_omitted()
    log.begin("model").end("Answered", status=200)

    size = sum(len(each.model_dump_json(exclude_defaults=True)) + RUNTIME_PREFIX for each in events)
    assert size < 2_000_000
    printed = sum(each.status == 429 for each in events)
    assert printed + sum(each.count for each in events if each.what == "Omitted") == 60_000
    assert [(each.what, each.faulted) for each in events[-2:]] == [
        ("Began", False),
        ("Answered", False),
    ]


def test_a_fault_lasts_from_the_first_call_that_meets_it():
    now = 0
    fault = CurrentFault(EventLog(lambda _: None), lambda: now)
    fault.arm(Fault(kind="RateLimit", seconds=10))
    assert fault.meet("Throttle") is None
    met = []
    for now in (100, 109, 110):  # noqa: B007
        met.append(bool(fault.meet("RateLimit")))
    assert met == [True, True, False]


def test_shared_memory_counts_neither_the_proxy_nor_the_pause_process(tmp_path):
    for name, pages in {"1": 1, "7": 10, "8": 100, "9": 1000, "self": 10, "12": None}.items():
        (tmp_path / name).mkdir()
        if pages:
            (tmp_path / name / "statm").write_text(f"99999 {pages} 5")
    assert memory_of_others(tmp_path, 7) == 1100 * os.sysconf("SC_PAGE_SIZE")
