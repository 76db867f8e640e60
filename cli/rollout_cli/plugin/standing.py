"""A rollout as it was read, with its status parsed."""

import re
from dataclasses import dataclass
from functools import cached_property

from pydantic import ValidationError

from rollout_api import keys
from rollout_api.status import Condition, Status
from rollout_cli.cluster.api_server import Document
from rollout_cli.errors import InputError

_BY_ANNOTATION = re.compile(
    r"kubectl annotate --overwrite -n (\S+) aro (\S+) \S+=(promote|abort|retry|compare)/(\w+)/\d+"
    r"(?:/(check|shadow))?(/again)?"
)


def _by_plugin(found: re.Match[str]) -> str:
    namespace, name, verb, revision, stage, _ = found.groups()
    verb = "compare-now" if verb == "compare" else verb
    pins = f"--revision {revision}{f' --{stage}' if stage else ''}"
    return f"kubectl agentrollout {verb} -n {namespace} {name} {pins}"


@dataclass(frozen=True)
class Standing:
    document: Document

    @property
    def name(self) -> str:
        return str(self.document["metadata"]["name"])

    @property
    def title(self) -> str:
        return f"{self.document['metadata']['namespace']}/{self.name}"

    @cached_property
    def status(self) -> Status:
        try:
            return Status.model_validate(self.document.get("status") or {})
        except ValidationError:
            raise InputError(
                f"Rollout {self.title} has a status that this release cannot read. Use the same "
                "release of agentrollout as the operator."
            ) from None

    @property
    def request(self) -> str | None:
        annotations: dict[str, str] = self.document["metadata"].get("annotations") or {}
        return annotations.get(keys.ANNOTATION_REQUEST) or None

    @property
    def unanswered(self) -> str | None:
        answered = self.status.request.request if self.status.request else None
        # The operator cuts a request that is too long.
        is_cut = answered and len(answered) > 128 and (self.request or "").startswith(answered)
        return None if is_cut or self.request == answered else self.request

    @property
    def is_observed(self) -> bool:
        """The status describes this generation of the spec."""
        return bool(self.status.observed_generation >= self.document["metadata"]["generation"])

    @property
    def is_being_deleted(self) -> bool:
        return "deletionTimestamp" in self.document["metadata"]

    @property
    def hold(self) -> Condition | None:
        return self.status.raised("Held")

    @property
    def message(self) -> str:
        """Where it stands, in the operator's words but with the plugin's commands."""
        said = self.hold or self.condition("Ready")
        return (
            _BY_ANNOTATION.sub(_by_plugin, said.message) if said else "No operator has seen it yet."
        )

    def condition(self, kind: str) -> Condition | None:
        return next((c for c in self.status.conditions if c.type == kind), None)
