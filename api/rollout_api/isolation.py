"""How a track's pods differ from the template, and what isolated pods may keep of it."""

from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from rollout_api.keys import GROUP
from rollout_api.model import DnsLabel, Model, matching, rule, rules, without_nulls

ObjectName = Annotated[str, Field(min_length=1, max_length=253)]
ObjectNames = Annotated[tuple[ObjectName, ...], Field(max_length=64)]
Entry = Annotated[dict[str, Any], AfterValidator(without_nulls)]
"""A piece of a pod. The CRD gives it Kubernetes' own schema."""

_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_Key = Annotated[
    str,
    matching(
        f"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{_WORD}$",
        317,
        "must be a name such as team or example.com/team",
    ),
]
_LabelValue = Annotated[
    str,
    matching(f"^({_WORD})?$", 63, "must be at most 63 letters, digits and inner -, _ or ."),
]
_Text = Annotated[str, Field(max_length=32_768)]


def _by_name(limit: int) -> Any:
    """The API server refuses two entries of one name in such a list."""
    return Field(
        max_length=limit,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    )


class ContainerOverrides(Model):
    name: DnsLabel
    """A container or init container of the template."""
    env: Annotated[tuple[Entry, ...], _by_name(128)] = ()
    """Each replaces the variable of its name, or is added."""
    env_from: Annotated[tuple[Entry, ...], Field(max_length=32)] | None = None
    """Replaces the whole list."""
    args: Annotated[tuple[_Text, ...], Field(max_length=128)] | None = None
    """Replaces the whole list."""
    resources: Entry | None = None
    """Replaces all requests and limits."""


class Overrides(Model):
    """Changes to the template for one kind of pod. They are no part of the revision."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                f"self.labels.all(key, !key.startsWith('{GROUP}/'))",
                f"labels under {GROUP}/ are the operator's to set",
                ".labels",
            )
        )
    )

    labels: Annotated[dict[_Key, _LabelValue], Field(max_length=64)] = {}
    """Each replaces the label of its name, or is added."""
    annotations: Annotated[dict[_Key, _Text], Field(max_length=64)] = {}
    """Each replaces the annotation of its name, or is added."""
    service_account_name: ObjectName | None = None
    """Replaces the service account."""
    volumes: Annotated[tuple[Entry, ...], _by_name(64)] = ()
    """Each replaces the volume of its name, or is added."""
    containers: Annotated[tuple[ContainerOverrides, ...], _by_name(32)] = ()
    """Changes to containers, by name."""


class Keep(Model):
    """What isolated pods share with production."""

    secrets: ObjectNames = ()
    """Secrets, by name."""
    volumes: ObjectNames = ()
    """Volumes that reach outside the pod, such as a claim, by name."""
    service_account: bool = False
    """The template's service account."""
    headers: ObjectNames = ()
    """Reply and credential headers that copies of tasks keep, by name."""


class Isolation(Model):
    """Isolated pods get nothing real that is not replaced or kept here, by name."""

    keep: Keep = Keep()
    overrides: Overrides = Overrides()
