"""What a run needs to know of a rollout. All that can be refused without NATS is refused here."""

from dataclasses import dataclass
from typing import get_args

from pydantic import ValidationError

from agentrollout.contract import HEADER_SUBJECT
from rollout_api.drills import Drills
from rollout_api.spec import Spec
from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_backends.names import Names
from rollout_cli.cluster.api_server import Document
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.drilling.proxied_pod import agent_of, upstream_entries
from rollout_cli.errors import InputError
from rollout_evals.agents.payloads import Payload, payload_of
from rollout_evals.chaos.drills.setup import Setup
from rollout_evals.chaos.proxy.protocol import Service
from rollout_operator.children import Owner, pod_template
from rollout_operator.isolating import isolation_fault
from rollout_operator.revisions import Revision
from rollout_operator.suites import missing_suite, open_gate


@dataclass(frozen=True)
class Subject:
    owner: Owner
    spec: Spec
    revision: Revision
    agent: str
    """Its container's name."""
    setup: Setup


def is_leaving(rollout: Document) -> bool:
    status = rollout.get("status") or {}
    return bool(rollout["metadata"].get("deletionTimestamp") or status.get("release"))


def read_subject(rollouts: Rollouts, rollout: Document, wanted: str) -> Subject:
    """`wanted` is `stable`, `candidate` or a revision's id."""
    metadata = rollout["metadata"]
    owner = Owner(Names(metadata["namespace"], metadata["name"]), metadata["uid"])
    try:
        spec = Spec.model_validate(rollout["spec"])
        status = Status.model_validate(rollout.get("status") or {})
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"This release cannot read its {field}. Use the operator's.") from None
    if not spec.drills:
        raise InputError("It has no spec.drills. Add them, with spec.isolation.")
    if is_leaving(rollout):
        raise InputError("It is released, or is being deleted.")
    revision = _revision(rollouts, owner, status, wanted)
    _require_known_lane_use(spec, status, revision.id)
    is_own_template = revision.template["spec"] == spec.template["spec"]
    if fault := isolation_fault(spec, revision, is_own_template=is_own_template):
        raise InputError(f"Its {fault.message}.")
    agent = _agent(pod_template(owner, spec, "drill", revision), spec.drills)
    setup = Setup(spec.drills, spec.tasks, _probe_tasks(rollouts, spec, spec.drills))
    return Subject(owner, spec, revision, agent, setup)


def _revision(rollouts: Rollouts, owner: Owner, status: Status, wanted: str) -> Revision:
    if wanted in ("stable", "candidate"):
        if not (found := status.stable if wanted == "stable" else status.candidate):
            raise InputError(f"It has no {wanted} revision.")
        wanted = found.revision
    stored = rollouts.config_map(owner.revision_name(wanted)) or {}
    revision = Revision.from_stored(stored.get("data") or {})
    if not revision or revision.id != wanted:
        raise InputError(f"It keeps no revision {wanted}. Name stable, candidate or one's id.")
    for original, snapshot in revision.snapshot_names(owner.names.rollout).items():
        if revision.config_maps[original] is not None and not rollouts.config_map(snapshot):
            raise InputError(f"Revision {wanted} has not run yet, so it has no copy of {original}.")
    return revision


def _require_known_lane_use(spec: Spec, status: Status, revision: str) -> None:
    bound = {each.revision for each in (status.stable, status.candidate) if each and each.bound}
    if revision not in bound and (spec.tasks.core or status.phase in ("Checking", "Shadow")):
        risk = "nothing would show it" if spec.tasks.core else "the candidate would be blamed"
        raise InputError(
            f"Revision {revision} is not seen to use its lane. If its copy took production's "
            f"tasks, {risk}."
        )


def _agent(template: Document, drills: Drills) -> str:
    if not (agent := agent_of(template, drills)):
        raise InputError(f"spec.drills.container is {drills.container}, which the revision lacks.")
    named: dict[str, Service] = {}
    for service in get_args(Service):
        if not (dependency := getattr(drills, service)):
            continue
        if (other := named.setdefault(dependency.env, service)) != service:
            raise InputError(f"spec.drills.{other} and {service} both name {dependency.env}.")
        if not upstream_entries(agent, drills, service):
            raise InputError(
                f"Container {agent['name']} does not set {dependency.env}. Say where the real "
                f"server is in spec.drills.{service}.upstream."
            )
    return str(agent["name"])


def _probe_tasks(rollouts: Rollouts, spec: Spec, drills: Drills) -> tuple[Payload, ...]:
    if drills.probes or not (checks := spec.checks):
        return tuple(Payload(probe.encode(), {}) for probe in drills.probes)
    config_map = rollouts.config_map(checks.config_map)
    gate = open_gate(checks, config_map) if config_map else missing_suite(checks)
    if isinstance(gate, Fault):
        raise InputError(f"Its probes are the scenarios of spec.checks. {gate.message}")
    told = {HEADER_SUBJECT: checks.subject} if checks.subject else {}
    payloads = (payload_of(each, each.name) for each in gate.suite.file.scenarios)
    return tuple(Payload(each.data, each.headers | told) for each in payloads)
