"""A rollout on a sandbox, whose every task and verdict is checked against what its pods did."""

import base64
import itertools
import json
from collections import Counter
from pathlib import Path

from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_sandbox.traffic import ID_HEADER, Traffic
from sandbox_rollout import Rollout
from task_accounts import Account
from waiting import wait_for

AGENT = str(Path(__file__).parents[1] / "faults" / "agent.py")
ACK_WAIT = 3
PATIENCE = 180
"""Seconds. After an outage, Kubernetes' own controllers back off for up to a minute."""
SHADOW = {"schedule": "@every 2s", "minDuration": "1s", "minPairs": 100, "concurrency": 16}


def new_traffic(url, name, source, per_second, **options):
    if source == "Push":
        options |= {"deliver_subject": f"deliver.{name}", "deliver_group": name}
    return Traffic(
        url,
        name.upper(),
        name,
        (json.dumps({"id": str(number)}).encode() for number in itertools.count()),
        per_second,
        lambda number: {ID_HEADER: str(number)},
        ack_wait=ACK_WAIT,
        **options,
    )


class AuditedRollout(Rollout):
    def __init__(self, sandbox, traffic, name, source, folder):
        super().__init__(sandbox, traffic, name)
        self.source, self.folder = source, folder
        self.names = Names(name, name)
        self.version = 0
        self.fault = None
        self.destroyed = frozenset()
        self.spec["tasks"] |= {"idFrom": {"header": ID_HEADER}, "timeout": "20s"}
        self.spec["canary"]["minDuration"] = "1h"
        (folder / "completions").touch()

    def wait(self, condition, timeout=PATIENCE):
        return super().wait(condition, timeout)

    def release(self, **spec):
        """Apply the next version. Each mounts a ConfigMap, and so has a snapshot."""
        self.version += 1
        if self.version == 1:
            self.write_prompt("Be brief.")
        self.use_prompted_agent(FOLDER=self.folder, VERSION=self.version)
        self.spec["template"]["spec"]["containers"][0]["command"] = ["python", AGENT]
        self.apply(**spec)

    def serve(self):
        self.wait(lambda s: s.phase == "Healthy")
        self.traffic.start()

    def spoil(self, version=None):
        """From now on, that version fails most tasks."""
        (self.folder / f"spoilt-{version or self.version}").touch()

    def completions(self):
        """Each as (task id, track, version)."""
        text = (self.folder / "completions").read_text()
        return [tuple(line.split()) for line in text.split("\n")[:-1]]

    def completes(self, count, track):
        """Wait for that many more."""

        def done():
            return sum(on == track for _, on, _ in self.completions())

        goal = done() + count
        wait_for(lambda: done() >= goal, PATIENCE, f"{count} more tasks on {track}")

    def gathers_evidence(self):
        """Both tracks work and are being judged, with nobody having touched the rollout."""
        self.completes(10, "canary")
        self.completes(10, "stable")
        analysis = self.status().analysis
        goal = (analysis.verdict.canary_tasks if analysis else 0) + 10
        self.wait_for_tasks(goal)
        return self.wait(lambda s: s.phase == "Canary" and not s.raised("Held"))

    def allow_promotion(self):
        self.apply(canary={"minDuration": "1s"})

    def assert_promoted(self):
        status = self.wait_for_end(self.version - 1)
        end, verdict = status.history[0], status.analysis.verdict
        assert (end.result, end.reason, end.unproven) == ("Promoted", "Passed", False), end
        done = self._tasks_done("canary")
        assert 20 <= verdict.canary_tasks <= len(done), "it counted tasks that were never done"
        self.wait(lambda s: s.phase == "Healthy")

    def assert_rolled_back(self):
        end = self.wait_for_end(self.version - 1).history[0]
        assert end.result == "RolledBack", end
        assert "errorRate" in end.message or "completionRate" in end.message, end
        assert not self._tasks_done("stable")

    def publish(self, task_id, size=0, **order):
        """Without headers, and padded to `size`."""
        payload = json.dumps({"id": task_id} | order).encode().ljust(size)
        self.jetstream(lambda js: js.publish(f"tasks.{self.name}", payload, timeout=30))
        self.traffic.published.append(task_id)

    def call(self, operation, body=None):
        """JetStream's API."""
        return self.jetstream(lambda js: JetStream(js._nc).call(operation, body))

    def origin(self):
        return self.call(f"CONSUMER.INFO.{self.name.upper()}.{self.name}")

    def stored(self, stream, first=1):
        """The ids of the tasks in it."""

        async def read(js):
            api, ids, query = JetStream(js._nc), set(), {"seq": first, "next_by_subj": ">"}
            while found := await api.find(f"STREAM.MSG.GET.{stream}", query):
                ids.add(json.loads(base64.b64decode(found["message"]["data"]))["id"])
                query["seq"] = found["message"]["seq"] + 1
            return frozenset(ids)

        return self.jetstream(read)

    def account(self, *, is_deleted=False):
        waiting = frozenset()
        if is_deleted:
            first = self.origin()["ack_floor"]["stream_seq"] + 1
            waiting = self.stored(self.name.upper(), first) | self.stored(self.names.lanes_stream)
        return Account(
            published=frozenset(self.traffic.published),
            completions=Counter(task_id for task_id, _, _ in self.completions()),
            dead_letters=self.stored(self.names.dead_stream),
            waiting=waiting,
            destroyed=self.destroyed,
        )

    def drain(self):
        """Until nothing is left to deliver, so that a repeat is counted too."""
        self.traffic.stop()

        def is_drained():
            # By the stream, because `num_pending` follows it a moment late.
            last = self.call(f"STREAM.INFO.{self.name.upper()}")["state"]["last_seq"]
            origin = self.origin()
            is_routed = origin["delivered"]["stream_seq"] >= last and not origin["num_ack_pending"]
            # A push consumer counts here what it has given up on, until a router rescues it.
            is_owed = self.source == "Push" and origin["num_redelivered"] and self._undone()
            return is_routed and not is_owed and not self.streams().get("lanes")

        try:
            wait_for(is_drained, PATIENCE, "the consumer and the lanes to empty")
        except AssertionError as error:
            lanes = self.names.lanes_stream
            consumers = [self.origin(), *self.call(f"CONSUMER.LIST.{lanes}")["consumers"]]
            left = self.stored(lanes)
            undone = self._undone()
            raise AssertionError(f"{error}: {left=}, {undone=}, {consumers=}") from None

    def _undone(self):
        done = {task_id for task_id, _, _ in self.completions()}
        dead = self.stored(self.names.dead_stream)
        return set(self.traffic.published) - done - dead - self.destroyed

    def _tasks_done(self, track):
        latest = (track, str(self.version))
        return {task_id for task_id, *by in self.completions() if tuple(by) == latest}
