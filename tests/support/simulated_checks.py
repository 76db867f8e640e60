"""A suite's run on a virtual clock, as far as a plan can tell it from a real one."""

import dataclasses
import functools

import yaml

from rollout_evals.suites.loading import load_suite
from rollout_operator.planning.steps import is_checking
from rollout_operator.planning.world import CheckProgress, World
from simulated_pods import SECOND

CHECKS = {"checks": {"configMap": "suite"}, "isolation": {}}
RUN_TIME = 10 * SECOND


@functools.cache
def suite(scenarios=1, rule="output != null"):
    listed = [{"name": f"case {number}", "input": "Hello"} for number in range(scenarios)]
    written = {"scenarios": listed, "rules": {"holds": rule}}
    return load_suite("suite.yaml", lambda _: yaml.safe_dump(written).encode())


class SimulatedChecks:
    def __init__(self):
        self.suite = suite()
        self.passed = set()
        """The attempts that really passed."""
        self._run, self._since = None, None

    def observe(self, rollout, world: World) -> World:
        spec, candidate = rollout.spec, rollout.status.candidate
        pod = rollout.check.observe(rollout.now, spec.progress_deadline)
        world = dataclasses.replace(world, check=pod)
        if not spec.checks:
            return world
        if fault := rollout.suite_fault:
            return dataclasses.replace(world, suite_fault=fault, check_fault=fault)
        world = dataclasses.replace(world, suite=self.suite)
        if not (is_checking(candidate) and world.origin and self.suite.file.scenarios):
            return world
        if not candidate.check.launched and (spec.paused or not world.has_no_isolated_pods):
            return world
        worker = rollout.check.worker
        if rollout.is_consumer_shared or (worker and rollout.agents[worker].trespasses):
            return dataclasses.replace(world, has_foreign_pull=True)
        return dataclasses.replace(world, checked=self._progress(rollout, candidate, pod))

    def _progress(self, rollout, candidate, pod):
        run = pod.pulling == candidate.revision and (candidate.attempt, self.suite.fingerprint)
        if run != self._run:
            self._run, self._since = run, rollout.now
        if not run or rollout.now - self._since < RUN_TIME:
            return CheckProgress(candidate.attempt)
        if rollout.judge_fault:
            return CheckProgress(candidate.attempt, 1, fault=rollout.judge_fault)
        if rollout.agents[candidate.revision].passes_checks:
            self.passed.add(candidate.attempt)
            return CheckProgress(candidate.attempt, 1, True, "1 of 1 trials passed.")
        failures = ("case 0: rule holds is broken",)
        return CheckProgress(candidate.attempt, 1, False, "0 of 1 trials passed.", failures)
