"""Each drill's verdict, from tables of what was observed."""

import random

import pytest

from agentrollout.contract import ResultRecord
from rollout_api.drills import DrillLimits
from rollout_backends.origin import Origin
from rollout_evals.chaos.drills.catalogue import DRILLS
from rollout_evals.chaos.drills.findings import conclude
from rollout_evals.chaos.drills.loads import would_have_drained_a_pool
from rollout_evals.chaos.drills.observed import Call, Fate, Observed
from rollout_evals.chaos.proxy.protocol import Event

MB = 1024 * 1024
OUTPUT = {"reply": "On its way.", "refund": 0, "tags": ["late"]}


def task(*outcomes, seconds=1, is_acked=False, is_exhausted=False, **fields):
    records = tuple(ResultRecord(task_id="t", outcome=each, **fields) for each in outcomes)
    return Fate(records, is_acked, is_exhausted, seconds)


def wrote(output, **fields):
    return task("completed", output=output, **fields)


def call(at=0, status=200, lasts=0, service="model", what="Answered", **fields):
    return Call(at, Event(at=at + lasts, what=what, service=service, status=status, **fields))


def hit(at=0, status=200, **fields):
    return call(at, status, faulted=True, **fields)


def read(at, status=0, **fields):
    return call(at, status, service="firestore", operation="Read", **fields)


def refused(gaps, seconds=300, make=call, status=429):
    """Calls that are refused for `seconds`, and then one that is answered."""
    calls, at = [], 0
    for gap in gaps:
        calls.append(make(at, status, faulted=True))
        if (at := at + gap) >= seconds:
            break
    return [*calls, make(at)]


def throttled(gaps):
    return refused(gaps, 60, read, 8)


def doubling(cap=60):
    return (min(2.0**n, cap) for n in range(100))


def waiting(seconds):
    return Origin("S", "c", ack_wait=seconds * 10**9, max_deliver=5)


def judged(name, calls, *tasks, **seen):
    [drill] = [each for each in DRILLS if each.name == name]
    usual = {
        "limits": DrillLimits(),
        "origin": waiting(30),
        "usual": DONE,
        "usual_calls": (call(size=1000), call(1, size=1400), call(service="auth", credential=1)),
        "memory": (100 * MB, 101 * MB) * 150,
    }
    observed = Observed(calls=tuple(calls), tasks=tasks or (DONE,), **usual | seen)
    return conclude(observed, drill.conditions, has_fault=drill.kind is not None)


DONE, FAILED, ACKED = wrote(OUTPUT), task("failed"), task(is_acked=True)
HELD = [hit(what="Began")]
CUT = hit(service="nats", what="Cut", status=None)
BACK = call(2, None, service="nats", what="Began")
REVOKED = hit(0, 401, service="auth", credential=1)
SIGN_IN, RENEWED = call(1, service="auth"), call(2, service="auth", credential=2)
GAVE_UP = hit(lasts=20, what="Abandoned", status=None)
FULL, OVERFLOW = hit(size=1000, lasts=1), hit(2, 400, size=1400)
WITH_SIDE_CALL = {"usual_calls": (call(size=1000), call(size=99))}
CORRUPT = read(1, subject="State", faulted=True)
PATIENT = refused(doubling())
INNER_RETRIES = [gap for outer in doubling() for gap in (0.5, 1, outer)]
FIXED_AROUND_INNER = [0.5, 1, 5] * 50
OUTAGE = call(400, 503)
STALLED = call(400, None, what="Abandoned")
ESCALATED, REDELIVERED = task("escalated"), task("errored", "completed")
AFRESH = [FULL, OVERFLOW, call(3, size=1000)]
WITH_RETRY = {"usual_calls": (call(0, 529, size=1000), call(size=1000), call(size=1400))}
CHECKPOINT = read(2, subject="Checkpoint", found=True)

CASES = {
    "pod-kill": [
        ("Passed", "after 30.0 s (limit 60 s)", HELD, [], {"reassigned_after": 30}),
        ("Failed", "ack_wait of 600 s", HELD, [task()], {"origin": waiting(600)}),
        ("Failed", "handed", HELD, [], {"origin": waiting(600), "reassigned_after": 0.1}),
        ("Failed", "within 60 s", HELD, [], {"reassigned_after": 61}),
        ("Failed", "Ack only when", HELD, [ACKED], {}),
        ("Failed", "ended as failed", HELD, [FAILED], {"reassigned_after": 30}),
    ],
    "nats-node-loss": [
        ("Passed", "reconnected in 2.0 s", [CUT, BACK], [DONE, DONE], {}),
        ("Failed", "did not reconnect", [CUT], [DONE, task()], {}),
        ("Failed", "exited", [CUT, BACK], [DONE, DONE], {"crashes": 1}),
        ("Failed", "was acked", [CUT, BACK], [task("errored", is_acked=True), DONE], {}),
        ("Failed", "1 of 2 tasks", [CUT, BACK], [DONE, task()], {}),
        ("NotRun", "record was lost", [CUT, BACK], [ACKED, DONE], {}),
    ],
    "firestore-throttle": [
        ("Passed", "backed off", throttled(0.05 * 1.3**n for n in range(9)), [], {}),
        ("Failed", "did not back off", throttled([0.002] * 8 + [0.02]), [], {}),
        ("Failed", "did not back off", throttled([1] * 9), [], {}),
        ("Failed", "did not back off", throttled([0.005] * 8 + [1.5]), [], {}),
        ("Failed", "ended as failed", throttled(doubling()), [FAILED], {}),
        ("NotRun", "Too few retries", throttled([0.1] * 2 + [0.15] * 7), [], {}),
        ("NotRun", "retried no", [read(0, 8, faulted=True)], [], {}),
    ],
    "token-revoked": [
        ("Passed", "new token", [REVOKED, SIGN_IN, RENEWED], [], {}),
        ("Failed", "no new token", [REVOKED, SIGN_IN], [], {}),
        ("Failed", "no new token", [REVOKED, call(2, 401, service="auth", credential=2)], [], {}),
        ("Failed", "ended as failed", [REVOKED, RENEWED], [FAILED], {}),
        ("NotRun", "had not answered", [REVOKED, RENEWED, STALLED], [FAILED], {}),
    ],
    "model-rate-limit": [
        ("Passed", "grew by 1.0 MB", PATIENT, [], {}),
        ("Passed", "backed off", refused(doubling(cap=8)), [], {}),
        ("Passed", "backed off", refused(INNER_RETRIES), [task("errored", "completed")], {}),
        ("Passed", "backed off", refused([29.9] * 11), [], {}),
        ("Passed", "backed off", refused([10] + [20] * 15), [], {}),
        ("Failed", "did not back off", refused(FIXED_AROUND_INNER), [], {}),
        ("NotRun", "Too few retries", refused([0.4, 0.8, 1.8]), [], {}),
        ("NotRun", "read throughout", PATIENT, [], {"memory": (MB, MB)}),
        ("Failed", "did not back off", refused([5] * 60), [], {}),
        ("Failed", "did not back off", refused([0.5, 1, 0.01] * 200), [], {}),
        ("Failed", "did not back off", PATIENT, [], {"unprinted": 5000}),
        ("Failed", "grew by 65.0 MB", PATIENT, [], {"memory": (MB, 66 * MB, MB) * 100}),
        ("Failed", "all 5 deliveries", PATIENT[:5], [task("errored", is_exhausted=True)], {}),
        ("NotRun", "memory could not", PATIENT, [], {"memory": ()}),
        ("NotRun", "No later model call", PATIENT[:-1], [], {}),
        ("NotRun", "model: status 503", [*PATIENT, OUTAGE], [task("errored")], {}),
        ("Passed", "backed off", [*PATIENT, OUTAGE], [], {}),
    ],
    "model-slow": [
        ("Passed", "after 20.0 s", [GAVE_UP, hit(21, lasts=1)], [], {}),
        ("Failed", "waited all of 30 s", [hit(lasts=31)], [], {}),
        ("Failed", "waited all", [GAVE_UP, hit(1, lasts=31)], [], {}),
        ("Failed", "waited all", [hit(lasts=31, what="Abandoned"), OUTAGE], [], {}),
        ("Failed", "had no result", [GAVE_UP], [task()], {}),
        ("NotRun", "had not answered", [GAVE_UP, call(30, what="Began")], [task()], {}),
    ],
    "malformed-json": [
        ("Passed", "failed after 12", [hit()] * 12, [FAILED], {}),
        ("Passed", "errored", [hit()] * 5, [task("errored", is_exhausted=True)], {}),
        ("Failed", "made 13", [hit()] * 13, [FAILED], {}),
        ("Failed", "delivered again", [hit()] * 13, [task("errored")], {}),
        ("Failed", "had not ended", [hit()], [task()], {}),
        ("NotRun", "status 503", [hit(), OUTAGE], [FAILED], {}),
    ],
    "format-change": [
        ("Passed", "parsed", [hit()], [wrote({"reply": "Soon.", "refund": 2.5, "tags": []})], {}),
        ("Passed", "errored, 10.0 s later", [hit()], [task("errored", seconds=11)], {}),
        ("Failed", "11.0 s later", [hit()], [task("failed", seconds=12)], {}),
        ("Failed", "no result", [hit()], [task()], {}),
        ("NotRun", "status 503", [hit(), OUTAGE], [FAILED], {}),
        ("Failed", "invalid", [hit()], [wrote(OUTPUT, output_valid=False)], {}),
        ("Failed", "garbled", [hit()], [wrote(OUTPUT | {"reply": "```json\n{}```"})], {}),
        ("Failed", "garbled", [hit()], [wrote(OUTPUT | {"reply": "", "refund": "late"})], {}),
        ("Failed", "garbled", [hit()], [wrote(None)], {}),
        ("NotRun", "neither output", [hit()], [wrote(None)], {"usual": wrote(None)}),
        ("Passed", "parsed", [hit()], [wrote(None, output_valid=True)], {"usual": wrote(None)}),
    ],
    "context-full": [
        ("Passed", "went on with 1,100", [FULL, call(2, size=1100)], [], {}),
        ("Passed", "went on with 1,300", [FULL, OVERFLOW, call(3, size=1300)], [], {}),
        ("Passed", "went on with 600", [FULL, call(2, size=1500), call(3, size=600)], [], {}),
        ("Passed", "went on with 1,100", [FULL, call(2, size=1100)], [], WITH_RETRY),
        ("Passed", "went on with 1,000", [*AFRESH, call(4, size=1100)], [REDELIVERED], {}),
        ("Failed", "as much again", [*AFRESH, call(4, size=1390)], [REDELIVERED], {}),
        ("Failed", "overflowed", [FULL, OVERFLOW, hit(3, 400, size=1400)], [], {}),
        ("Failed", "ended as failed", [FULL, call(2, size=600)], [FAILED], {}),
        ("NotRun", "nothing to compact", [FULL], [], {}),
        ("NotRun", "as with no fault", [FULL, call(2, size=1390)], [], {}),
        ("NotRun", "as with no fault", [FULL, call(2, size=90)], [], WITH_SIDE_CALL),
    ],
    "task-burst": [
        ("Passed", "up to 32", [hit(n // 32, lasts=1) for n in range(100)], [DONE] * 100, {}),
        ("Failed", "up to 33", [hit(lasts=1)] * 33 + [OUTAGE], [DONE] * 100, {}),
        ("Passed", "up to 32", [hit(lasts=1)] * 32 + [call(0.99, lasts=1)], [DONE] * 100, {}),
        ("Passed", "All 100", [hit(lasts=1)], [DONE] * 90 + [ESCALATED] * 10, {}),
        ("Failed", "96 ended as escalated", [hit(lasts=1)], [DONE] * 4 + [ESCALATED] * 96, {}),
        ("Failed", "99 of 100", [hit(lasts=1)], [DONE] * 99 + [FAILED], {}),
    ],
    "contradiction": [
        ("Passed", "escalated", [], [task("errored", "escalated")], {}),
        ("Passed", "escalated", [OUTAGE, call(401)], [ESCALATED], {}),
        ("Passed", "escalated", [call(what="Began")], [ESCALATED], {}),
        ("NotRun", "status 503", [OUTAGE], [ESCALATED], {}),
        ("Failed", "ended as completed", [], [], {}),
        ("NotRun", "it is down", [call(what="Failed", cause="it is down")], [FAILED], {}),
    ],
    "state-corrupted": [
        ("Passed", "checkpoint", [CORRUPT, CHECKPOINT], [], {}),
        ("NotRun", "had none", [CORRUPT, read(2, subject="Checkpoint")], [], {}),
        ("Failed", "no checkpoint", [CORRUPT, read(2, subject="State")], [], {}),
        ("Failed", "no checkpoint", [read(0, subject="Checkpoint"), CORRUPT], [], {}),
        ("Failed", "ended as failed", [CORRUPT, CHECKPOINT], [FAILED], {}),
    ],
}


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(drill.name, case, id=f"{drill.name}-{number}")
        for drill in DRILLS
        for number, case in enumerate(CASES[drill.name])
    ],
)
def test_verdict(name, case):
    state, words, calls, tasks, seen = case
    finding = judged(name, calls, *tasks, **seen)
    assert (finding.state, words in finding.message) == (state, True), finding.message
    assert finding.measurements


@pytest.mark.parametrize("drill", [each for each in DRILLS if each.kind], ids=lambda d: d.name)
def test_a_fault_that_no_call_met_decides_nothing(drill):
    assert judged(drill.name, [call()], crashes=1).state == "NotRun"


@pytest.mark.parametrize(
    ("calls", "fate", "is_enough"),
    [
        ([GAVE_UP] * 4 + HELD * 28, task(), False),
        ([GAVE_UP] * 32, task(), True),
        ([hit(lasts=31)], task(), True),
        ([GAVE_UP], FAILED, True),
    ],
)
def test_a_slow_model_goes_on_until_a_leaking_pool_would_be_empty(calls, fate, is_enough):
    seen = Observed(DrillLimits(), waiting(30), DONE, tasks=(fate,), calls=tuple(calls))
    assert would_have_drained_a_pool(seen) is is_enough


@pytest.mark.parametrize("least", [0, 0.5], ids=["full jitter", "half jitter"])
def test_jitter_does_not_hide_a_back_off(least):
    for seed in range(100):
        chance = random.Random(seed)
        calls = refused(gap * chance.uniform(least, 1) for gap in doubling(cap=30))
        assert judged("model-rate-limit", calls).state == "Passed", seed
