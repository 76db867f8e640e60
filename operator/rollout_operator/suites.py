"""A suite, from the ConfigMap that holds it and the files beside it. This blocks."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rollout_api.checks import Checks
from rollout_api.state import Fault
from rollout_operator.revisions import Document

if TYPE_CHECKING:
    from rollout_evals.suites.suite import Suite


@dataclass(frozen=True)
class Gate:
    suite: "Suite"
    advisory: Mapping[str, str]
    """The criteria that have no current calibration, and why."""

    @property
    def needs_judge(self) -> bool:
        """One of its criteria can stop a rollout."""
        return any(criterion.name not in self.advisory for criterion in self.suite.criteria)


def missing_suite(checks: Checks) -> Fault:
    message = (
        f"checks.configMap names {checks.config_map}, which does not exist. Create it: "
        f"kubectl create configmap {checks.config_map} --from-file=DIR"
    )
    return Fault(reason="SuiteMissing", message=message)


def open_gate(checks: Checks, config_map: Document) -> Gate | Fault:
    from rollout_evals.judging.calibration import advisory_criteria
    from rollout_evals.suites.loading import load_suite
    from rollout_evals.suites.problems import SuiteError

    texts, binaries = config_map.get("data") or {}, config_map.get("binaryData") or {}

    def read(name: str) -> bytes:
        if name in texts:
            return str(texts[name]).encode()
        if name in binaries:
            return base64.b64decode(binaries[name])
        raise FileNotFoundError(name)

    if checks.suite not in texts and checks.suite not in binaries:
        keys = ", ".join(sorted([*texts, *binaries])[:10]) or "none"
        message = (
            f"ConfigMap {checks.config_map} has no key {checks.suite} (it has: {keys}). Add it, "
            "or name another in checks.suite."
        )
        return Fault(reason="SuiteMissing", message=message)
    try:
        suite = load_suite(checks.suite, read)
    except SuiteError as error:
        return Fault(reason="SuiteInvalid", message=f"In ConfigMap {checks.config_map}, {error}")
    return Gate(suite, advisory_criteria(suite, read))
