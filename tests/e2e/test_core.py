"""Request and reply on core NATS, from the first apply to a release and to deletion."""

import asyncio
import itertools
import threading
from collections import Counter

import nats
import pytest

from rollout_api.keys import ANNOTATION_REQUEST
from waiting import wait_for


class Requests(threading.Thread):
    """Each has its number as its payload, which the agent's answer repeats."""

    def __init__(self, url, subject):
        super().__init__(daemon=True)
        self.url, self.subject = url, subject
        self.sent, self.answers, self.tracks = [], Counter(), []
        self.paused, self.stopped = threading.Event(), threading.Event()

    def run(self):
        asyncio.run(self._ask())

    async def _ask(self):
        async def note(answer):
            self.answers[answer.data] += 1
            self.tracks.append((answer.headers or {}).get("Track"))

        async with await nats.connect(self.url) as client:
            inbox = await client.subscribe(client.new_inbox(), cb=note)
            for number in itertools.takewhile(
                lambda _: not self.stopped.is_set(), itertools.count()
            ):
                if not self.paused.is_set():
                    self.sent.append(b"%d" % number)
                    await client.publish(self.subject, self.sent[-1], inbox.subject)
                await asyncio.sleep(0.015)

    def assert_each_is_answered_once(self):
        self.paused.set()
        wait_for(lambda: len(self.tracks) >= len(self.sent), what="an answer to every request")
        assert self.answers == Counter(self.sent)


def ask(rollout, verb):
    status = rollout.status()
    value = f"{verb}/{status.stable.revision}/{status.attempts}"
    rollout.kubectl("annotate", "--overwrite", "aro", rollout.name, f"{ANNOTATION_REQUEST}={value}")
    return rollout.wait(lambda s: s.request and s.request.request == value)


@pytest.fixture
def requests(rollout):
    tasks = {"core": {"subject": f"ask.{rollout.name}.>", "queue": "agents"}, "timeout": "10s"}
    rollout.spec["tasks"] = tasks
    requests = Requests(rollout.sandbox.nats.url, f"ask.{rollout.name}.refund.new")
    yield requests
    requests.stopped.set()


def start(rollout, requests, **spec):
    rollout.use_agent(ANSWERS=1).apply(**spec)
    rollout.kubectl("wait", f"aro/{rollout.name}", "--for=condition=Ready", "--timeout=90s")
    findings = {f.check: f.state for f in ask(rollout, "diagnose").diagnosis.findings}
    assert {findings[check] for check in ("nats", "consumer", "binding", "router")} == {"Passed"}
    requests.start()


def test_shadow_canary_promotion_rollback_and_release_answer_each_request_once(rollout, requests):
    shadow = {"schedule": "@every 2s", "minDuration": "1s", "minPairs": 100, "concurrency": 16}
    start(rollout, requests, isolation={}, shadow=shadow)
    rollout.use_agent(ANSWERS=1, TOKENS=900).apply()
    status = rollout.wait_for_end(1)
    assert (status.history[0].result, status.history[0].unproven) == ("Promoted", False)
    assert (status.comparison.verdict.decision, status.comparison.verdict.alignment) == ("Pass", 1)

    del rollout.spec["shadow"]
    rollout.use_agent(ANSWERS=1, ERRORS=0.9).apply()
    assert rollout.wait_for_end(2).history[0].result == "RolledBack"

    ask(rollout, "release")
    rollout.wait(lambda s: s.release.done)
    wait_for(lambda: not rollout.pods("stable") and not rollout.pods("canary"))
    sent = len(requests.sent)
    wait_for(lambda: len(requests.sent) > sent + 20)
    requests.assert_each_is_answered_once()
    assert set(requests.tracks) == {"stable", "canary"}
    assert set(rollout.streams()) == {"results"}
    rollout.kubectl("delete", "deployment", f"{rollout.name}-released")


def test_deleting_answers_what_is_in_hand_and_turns_the_rest_away(rollout, requests):
    start(rollout, requests)
    wait_for(lambda: requests.tracks)
    rollout.kubectl("delete", "aro", rollout.name, "--timeout=60s")
    requests.paused.set()
    wait_for(lambda: len(requests.tracks) == len(requests.sent))
    assert set(requests.tracks) == {"stable", None}
    assert rollout.streams() == {}
