"""Observing the suite. It is live, and is parsed once for each content."""

import asyncio
import dataclasses
import logging

from rollout_api.checks import Checks
from rollout_api.state import Fault
from rollout_operator.edge.kube import CONFIG_MAPS
from rollout_operator.edge.passes import Pass
from rollout_operator.planning.world import World
from rollout_operator.revisions import Document, digest
from rollout_operator.suites import Gate, missing_suite, open_gate

logger = logging.getLogger(__name__)


async def with_suite(this: Pass, world: World) -> World:
    if not (checks := this.spec.checks):
        if this.memory.gate:  # The checks were just removed, and their reasons go with them.
            this.memory.gate, this.memory.may_have_check = None, True
        return world
    found = await this.kube.get(CONFIG_MAPS, checks.config_map)
    gate = await _gate(this, checks, found) if found else missing_suite(checks)
    if isinstance(gate, Fault):
        return dataclasses.replace(world, suite_fault=gate)
    return dataclasses.replace(world, suite=gate.suite, advisory=gate.advisory)


async def _gate(this: Pass, checks: Checks, found: Document) -> Gate | Fault:
    content = digest([checks.config_map, checks.suite, found.get("data"), found.get("binaryData")])
    if not this.memory.gate or this.memory.gate[0] != content:
        try:
            gate = await asyncio.to_thread(open_gate, checks, found)
        except Exception as error:  # Whatever a suite holds, a canary can still be rolled back.
            cause = type(error).__name__  # Its text may quote a scenario.
            logger.error("%s: reading the suite raised %s", this.owner.names, cause)
            message = f"In ConfigMap {checks.config_map}, {checks.suite} cannot be read: {cause}."
            gate = Fault(reason="SuiteInvalid", message=message)
        this.memory.gate = (content, gate)
    return this.memory.gate[1]
