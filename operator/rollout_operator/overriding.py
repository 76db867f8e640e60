"""Applying `overrides` to a pod template. Each entry is replaced whole, by name."""

import copy

from rollout_api.isolation import ContainerOverrides, Overrides
from rollout_api.spec import Spec
from rollout_api.state import Fault
from rollout_operator.revisions import Document, Revision, containers
from rollout_operator.variables import references


def overridden(template: Document, overrides: Overrides) -> Document:
    """A copy. An override of a container that the template lacks is left out."""
    template, overrides = copy.deepcopy(template), overrides.model_copy(deep=True)
    metadata, pod = template["metadata"], template["spec"]
    for field, entries in (("labels", overrides.labels), ("annotations", overrides.annotations)):
        if entries:
            metadata[field] = metadata.get(field, {}) | entries
    if overrides.service_account_name:
        pod.pop("serviceAccount", None)  # the field's older name
        pod["serviceAccountName"] = overrides.service_account_name
    if overrides.volumes:
        pod["volumes"] = _merged(pod.get("volumes", []), overrides.volumes)
    for container in containers(template):
        _override_container(container, changes_to(container, overrides))
    return template


def changes_to(container: Document, overrides: Overrides) -> ContainerOverrides:
    found = (changes for changes in overrides.containers if changes.name == container["name"])
    return next(found, ContainerOverrides.model_construct(name=container["name"]))


def unmatched(template: Document, overrides: Overrides) -> list[ContainerOverrides]:
    names = {container["name"] for container in containers(template)}
    return [changes for changes in overrides.containers if changes.name not in names]


def canary_overrides_fault(spec: Spec, revision: Revision) -> Fault | None:
    names = ", ".join(c.name for c in unmatched(revision.template, spec.canary.overrides))
    message = f"canary.overrides.containers names {names}, which the template lacks: correct it"
    return Fault(reason="InvalidOverrides", message=message) if names else None


def _override_container(container: Document, changes: ContainerOverrides) -> None:
    if changes.env:
        container["env"] = _merged(container.get("env", []), changes.env)
    for field, entries in (("envFrom", changes.env_from), ("args", changes.args)):
        if entries is not None:
            container[field] = list(entries)
    if changes.resources is not None:
        container["resources"] = changes.resources


def _merged(entries: list[Document], replacements: tuple[Document, ...]) -> list[Document]:
    by_name = {entry["name"]: entry for entry in replacements}
    merged = [by_name.get(entry["name"], entry) for entry in entries]
    present = {entry["name"] for entry in entries}
    for name, entry in by_name.items():
        if name not in present:
            # Ahead of the first `$(NAME)`, which would otherwise still read `envFrom`'s value.
            users = (at for at, other in enumerate(merged) if name in references(other))
            merged.insert(next(users, len(merged)), entry)
    return merged
