"""The course of a fault test: rollouts side by side, a fault, and then their accounts."""

import contextlib
import itertools
import os
import signal
import time

from audited_rollout import AuditedRollout, new_traffic
from rollout_sandbox.installation import Installation
from waiting import wait_for

IS_SOAK = bool(os.getenv("SOAK"))
SEED = os.getenv("SEED") or "1"
OUTAGE_SECONDS = float(os.getenv("OUTAGE_SECONDS") or (120 if IS_SOAK else 0))
SOURCES = ("Pull", "Push")
LEASE_SECONDS = 6

_numbers = itertools.count(1)


@contextlib.contextmanager
def installed(directory, kind=Installation, **options):
    with kind(directory, f"{LEASE_SECONDS}s", **options) as site:
        yield site
        for log in (site.directory / "logs").glob("*.log"):
            if log.name.startswith(("operator", "router")):
                assert "Traceback" not in log.read_text(), log


@contextlib.contextmanager
def frozen(process):
    """It keeps its connections and its memory, and answers nothing."""
    os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


def throughout(seconds, check):
    """An outage is the one thing that must last a given time."""
    end = time.monotonic() + seconds

    def is_over():
        check()
        return time.monotonic() >= end

    wait_for(is_over, seconds + 60)


class Trial:
    def __init__(self, site, folder, chance, record):
        self.site, self.chance = site, chance
        self.rollouts = []
        self.cleanup = contextlib.ExitStack()
        self._folder, self._record = folder, record

    def add(self, source="Pull", per_second=30, **consumer):
        name = f"faulty{next(_numbers)}"
        (folder := self._folder / name).mkdir()
        self.site.kubectl("create", "namespace", name)
        self.cleanup.callback(self.site.kubectl, "delete", "aro", "--all", "-n", name, "--wait=0")
        traffic = new_traffic(self.site.nats.url, name, source, per_second, **consumer)
        self.cleanup.enter_context(traffic)
        self.rollouts.append(AuditedRollout(self.site, traffic, name, source, folder))
        return self.rollouts[-1]

    def in_mid_canary(self, sources=("Pull",), spec=None, **consumer):
        """A rollout for each source, which no promotion can end until it is allowed."""
        rollouts = [self.add(source, **consumer) for source in sources]
        for rollout in rollouts:
            rollout.release(**spec or {})
        for rollout in rollouts:
            rollout.serve()
            rollout.release()
        for rollout in rollouts:
            rollout.wait_for_tasks(self.chance.randint(5, 40))
        return rollouts

    def recover(self):
        for rollout in self.rollouts:
            rollout.gathers_evidence()

    def conclude(self, fault=None):
        """Each canary recovers by itself. In a soak, it must then come to the right verdict."""
        self.recover()
        if IS_SOAK:
            turn = self.chance.randrange(2)
            good, bad = self.rollouts[turn::2], self.rollouts[1 - turn :: 2]
            for rollout in good:
                rollout.allow_promotion()
            for rollout in bad:
                rollout.spoil()
            for rollout in good:
                rollout.assert_promoted()
            for rollout in bad:
                rollout.assert_rolled_back()
        return self.settle(fault)

    def settle(self, fault=None, *, is_deleted=False):
        accounts = []
        for rollout in self.rollouts:
            rollout.traffic.stop()
        for rollout in self.rollouts:
            if not is_deleted:
                rollout.drain()
            accounts.append(rollout.account(is_deleted=is_deleted))
            self._record("account", (fault or rollout.fault, rollout.source, accounts[-1].counts()))
        for account in accounts:
            account.assert_balanced()
        return accounts
