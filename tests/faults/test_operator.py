"""kill -9 of the operator."""

import asyncio
import contextlib
import json
import re
import threading

import nats
import pytest

from api_tap import tapped
from audited_rollout import PATIENCE, SHADOW
from fault_trial import OUTAGE_SECONDS, throughout
from rollout_api.status import Status
from rollout_operator.permissions import LEASE, NAMESPACE
from rollout_sandbox.loopback import Port
from waiting import wait_for

NATS_WRITES = (
    "$KV.>",
    "$JS.API.STREAM.CREATE.*",
    "$JS.API.STREAM.UPDATE.*",
    "$JS.API.STREAM.PURGE.*",
    "$JS.API.STREAM.DELETE.*",
    "$JS.API.CONSUMER.DURABLE.CREATE.>",
    "$JS.API.CONSUMER.DELETE.*.canary",
)


class Assassin:
    """Kills the operator after a write of a kind that it has not yet made in this phase."""

    def __init__(self, rollout, wants):
        self.kills = []
        self.operator = None
        self._name, self._wants = rollout.name, wants
        self._phase = ("Pending", 0)
        self._seen = set()
        self._lock = threading.Lock()

    def see_api_write(self, method, path, written):
        if f"/namespaces/{self._name}/" not in path:
            return
        if path.endswith("/status"):
            status = Status.model_validate(written["status"])
            self._phase = (status.phase, status.attempts)
            progress = next(c.reason for c in status.conditions if c.type == "Progressing")
            self._see(f"status {progress} {status.weight}")
        elif written["kind"] == "Event":
            self._see("Event")
        else:
            name = written["metadata"].get("name") or path.rpartition("/")[2]
            finalizers = written["metadata"].get("finalizers", "")
            self._see(f"{method} {name} {finalizers}")

    async def see_nats_write(self, message):
        if re.search(rf"[._]{self._name}\b", message.subject.replace("_", ".")):
            is_route = "routes" in message.subject and message.data
            share = json.loads(message.data).get("canary", {}) if is_route else {}
            self._see(f"{message.subject} {share.get('weight', '')}")

    def retire(self):
        with self._lock:
            self._wants = lambda step, kills: False
        self.operator.stop()

    def _see(self, write):
        step = (*self._phase, write.strip())
        with self._lock:
            if step not in self._seen and self._wants(step, self.kills):
                self.kills.append(step)
                self.operator.kill()
                self.operator.start()
            self._seen.add(step)


@contextlib.asynccontextmanager
async def stalked(site, assassin, folder):
    """Meanwhile the only operator is one whose writes the assassin sees."""
    site.operator.stop()
    async with (
        await nats.connect(site.nats.url) as client,
        tapped(site.operator_kubeconfig, folder / "kubeconfig", assassin.see_api_write) as config,
    ):
        for subject in NATS_WRITES:
            await client.subscribe(subject, cb=assassin.see_nats_write)
        await client.flush()
        port = Port()
        assassin.operator = site.add_operator("operator-stalked", port, config)
        try:
            yield
        finally:
            await asyncio.to_thread(assassin.retire)


def promote_through_a_shadow(rollout):
    rollout.release(isolation={}, shadow=SHADOW, canary={"minDuration": "1s"})
    rollout.serve()
    rollout.release()
    rollout.wait(lambda s: s.phase == "Canary", 600)
    rollout.assert_promoted()


def roll_back_and_delete(rollout):
    rollout.release()
    rollout.serve()
    rollout.spoil(2)
    rollout.release()
    rollout.assert_rolled_back()
    wait_for(lambda: not rollout.pods("canary"), PATIENCE)
    rollout.drain()
    rollout.kubectl("delete", "aro", rollout.name, "--timeout=300s", timeout=330)
    assert rollout.streams() == {}
    wait_for(lambda: not rollout.get("deployments,pods")["items"], PATIENCE)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("life", "phases"),
    [
        (promote_through_a_shadow, {"Pending", "Healthy", "Shadow", "Canary", "Promoting"}),
        (roll_back_and_delete, {"Pending", "Healthy", "Canary", "RolledBack"}),
    ],
    ids=["promoted", "rolled back"],
)
async def test_it_is_killed_after_each_step_of_each_phase(trial, tmp_path, life, phases):
    rollout = trial.add(per_second=20)
    assassin = Assassin(rollout, lambda step, kills: True)
    async with stalked(trial.site, assassin, tmp_path):
        await asyncio.to_thread(life, rollout)
        fault = f"Operator killed after each of {len(assassin.kills)} steps: {life.__name__}"
        [account] = await asyncio.to_thread(trial.settle, fault.replace("_", " "))
    print(*assassin.kills, sep="\n")
    assert {phase for phase, _, _ in assassin.kills} >= phases
    assert account.counts()["Twice"] == 0


async def test_it_is_killed_as_it_decides(trial, tmp_path):
    """After the status that holds a verdict, and so before anything that follows from it."""

    def is_verdict(step, kills):
        phase = step[0]
        return phase in ("Promoting", "RolledBack") and phase not in [kill[0] for kill in kills]

    def life():
        rollout.release(canary={"minDuration": "1s"})
        rollout.serve()
        rollout.release()
        rollout.assert_promoted()
        rollout.spoil(3)
        rollout.release()
        rollout.assert_rolled_back()
        trial.settle("Operator killed as it promotes, and as it rolls back")

    rollout = trial.add(per_second=80)
    assassin = Assassin(rollout, is_verdict)
    async with stalked(trial.site, assassin, tmp_path):
        await asyncio.to_thread(life)
    assert [phase for phase, _, _ in assassin.kills] == ["Promoting", "RolledBack"]


def test_with_it_down_tasks_flow_and_the_share_ends(trial, site):
    [rollout] = trial.in_mid_canary()
    pods = rollout.pods("stable") | rollout.pods("canary")

    def only_stable_works():
        return {track for _, track, _ in rollout.completions()[-60:]} == {"stable"}

    site.operator.kill()
    before = rollout.status().candidate.evidence
    wait_for(only_stable_works, PATIENCE)
    throughout(OUTAGE_SECONDS / 4, lambda: rollout.completes(10, "stable"))
    site.operator.start()

    after = rollout.wait(lambda s: len(s.candidate.evidence.stages) > len(before.stages))
    assert after.candidate.evidence.stages[:-1] == before.stages
    assert rollout.pods("stable") | rollout.pods("canary") == pods
    trial.conclude("Operator down until the share ends")


@pytest.mark.soak
def test_the_leader_of_two_is_killed_in_each_phase(trial, site):
    port = Port()
    operators = {
        "operator": site.operator,
        "operator-second": site.add_operator("operator-second", port, site.operator_kubeconfig),
    }
    trial.cleanup.callback(operators["operator-second"].stop)

    def leader():
        lease = site.read(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{LEASE}")
        return lease["spec"]["holderIdentity"].rpartition("_")[0]

    def kill_leader_in(phase):
        rollout.wait(lambda s: s.phase == phase)
        operators[killed := leader()].kill()
        wait_for(lambda: leader() != killed, PATIENCE)
        operators[killed].start()

    rollout = trial.add()
    rollout.release(isolation={}, shadow=SHADOW)
    rollout.serve()
    rollout.release()
    kill_leader_in("Shadow")
    kill_leader_in("Canary")
    trial.recover()
    rollout.allow_promotion()
    kill_leader_in("Promoting")
    rollout.assert_promoted()
    trial.settle("Leader of two operators killed in Shadow, Canary and Promoting")
