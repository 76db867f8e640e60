"""The pod template of the isolated tracks, which get nothing real to touch."""

from collections.abc import Iterator

from rollout_api.isolation import Isolation, Overrides
from rollout_api.spec import Spec
from rollout_api.state import MAX_MESSAGE_LENGTH, Fault
from rollout_operator.exposures import Exposure, exposures, has_service_account
from rollout_operator.overriding import overridden, unmatched
from rollout_operator.revisions import Document, Revision, containers
from rollout_operator.variables import metadata_value

# So that a pod that takes production's tasks can be stopped at once. Its own are only copies.
_GRACE_SECONDS = 1
_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")
# These count, or wait for a controller that selects, the labels that an isolated pod lacks.
_NEED_LABELS = ("topologySpreadConstraints", "readinessGates", "schedulingGates")
_WINDOWS_IDENTITY = ("gmsaCredentialSpec", "gmsaCredentialSpecName")


class IsolationError(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


def isolation_fault(
    spec: Spec, revision: Revision, *, is_own_template: bool = True
) -> Fault | None:
    """`is_own_template` is False for the control's revision, which may lack a container."""
    isolation = spec.isolation or Isolation()
    template, overrides = revision.template, isolation.overrides
    found = [
        *([] if spec.isolation else [Exposure("the spec has no isolation", "Add `isolation: {}`")]),
        *exposures(template, isolation),
        *_shared_labels(spec, template, overrides),
        *(
            _misnamed(template, overrides)
            if is_own_template
            else _renamed(spec, template, overrides)
        ),
    ]
    if not found:
        return None
    listed = "; ".join(exposure.what for exposure in found)
    fixes = ". ".join(dict.fromkeys(exposure.fix for exposure in found))
    start = f"revision {revision.id} cannot be isolated: "
    message = f"{start}{listed}. {fixes}"
    if len(message) > MAX_MESSAGE_LENGTH:
        # Status would cut the end, where the fixes are.
        end = f"... ({len(found):,} in all). {fixes}"
        message = message[: MAX_MESSAGE_LENGTH - len(end)] + end
    return Fault(reason="IsolationIncomplete", message=message)


def isolated_template(spec: Spec, revision: Revision, *, is_own_template: bool = True) -> Document:
    if fault := isolation_fault(spec, revision, is_own_template=is_own_template):
        raise IsolationError(fault)
    assert spec.isolation
    template = overridden(revision.template | {"metadata": {}}, spec.isolation.overrides)
    pod = template["spec"]
    _drop(pod, *_HOST_NAMESPACES, *_NEED_LABELS)
    _drop(pod.get("affinity", {}), "podAffinity", "podAntiAffinity")
    pod["terminationGracePeriodSeconds"] = _GRACE_SECONDS
    if not has_service_account(spec.isolation):
        pod["automountServiceAccountToken"] = False
    for part in (pod, *containers(template)):
        _drop(part.get("securityContext", {}).get("windowsOptions", {}), *_WINDOWS_IDENTITY)
    for container in containers(template):
        # It would delay the stop, and Kubernetes refuses a sleep longer than the grace period.
        _drop(container.get("lifecycle", {}), "preStop")
        for port in container.get("ports", []):
            _drop(port, "hostPort", "hostIP")
        for variable in container.get("env", []):
            _keep_value(variable, revision.template["metadata"], template["metadata"])
    return template


def _drop(document: Document, *fields: str) -> None:
    for field in fields:
        document.pop(field, None)


def _keep_value(variable: Document, dropped: Document, carried: Document) -> None:
    """A variable that reads a dropped label or annotation would be empty, and change the agent."""
    value = metadata_value(variable, dropped)
    if value is not None and metadata_value(variable, carried) is None:
        del variable["valueFrom"]
        variable["value"] = value.replace("$", "$$")


def _shared_labels(spec: Spec, template: Document, overrides: Overrides) -> Iterator[Exposure]:
    in_production = (template["metadata"].get("labels", {}), spec.canary.overrides.labels)
    for key, value in overrides.labels.items():
        if any(labels.get(key) == value for labels in in_production):
            yield Exposure(
                f"label {key} is the same as on production's pods, so a Service could select it",
                "Give each such label another value in isolation.overrides.labels",
            )


def _misnamed(template: Document, overrides: Overrides) -> Iterator[Exposure]:
    for changes in unmatched(template, overrides):
        yield Exposure(
            f"the overrides name container {changes.name}, which the template lacks",
            "Correct the name in isolation.overrides.containers",
        )


def _renamed(spec: Spec, template: Document, overrides: Overrides) -> Iterator[Exposure]:
    """Under its old name, a container would keep the addresses that the overrides replace."""
    replaced = {v["name"] for changes in unmatched(template, overrides) for v in changes.env}
    known = {c["name"] for c in containers(spec.template)} | {c.name for c in overrides.containers}
    for container in containers(template):
        missed = replaced & {variable["name"] for variable in container.get("env", [])}
        if missed and container["name"] not in known:
            yield Exposure(
                f"container {container['name']} seems to have been renamed, and would keep "
                f"production's {', '.join(sorted(missed))}",
                "Rename a container in a revision that is not shadowed",
            )
