"""A revision: the pod template together with the contents of the ConfigMaps that it uses."""

import copy
import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from rollout_api.keys import ANNOTATION_SKIP_ANALYSIS

Document = dict[str, Any]

# Changing this, or what `Revision.id` hashes, would start a rollout of every agent.
FORMAT = 1
MAX_BYTES = 1024 * 1024  # A revision is stored as one ConfigMap.
_STORED_KEY = "revision.json"


def digest(value: object) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:10]


def containers(template: Document) -> list[Document]:
    pod = template.get("spec", {})
    return [*pod.get("initContainers", []), *pod.get("containers", [])]


def _config_map_references(template: Document) -> Iterator[Document]:
    references = []
    for volume in template.get("spec", {}).get("volumes", []):
        sources = [volume, *volume.get("projected", {}).get("sources", [])]
        references += [source.get("configMap") for source in sources]
    for container in containers(template):
        references += [source.get("configMapRef") for source in container.get("envFrom", [])]
        references += [
            variable.get("valueFrom", {}).get("configMapKeyRef")
            for variable in container.get("env", [])
        ]
    return (reference for reference in references if reference and reference.get("name"))


def config_maps_used(template: Document, live: Collection[str]) -> dict[str, bool]:
    """The ConfigMaps that belong to the revision, and whether each must exist."""
    used: dict[str, bool] = {}
    for reference in _config_map_references(template):
        if (name := reference["name"]) not in live:
            used[name] = used.get(name, False) or not reference.get("optional")
    return used


def config_maps_watched(spec: Document) -> frozenset[str]:
    """Those whose edit is news to a rollout: the revision's, and the suite's."""
    used = config_maps_used(spec["template"], spec.get("liveConfigMaps", ()))
    return frozenset([*used, *([spec["checks"]["configMap"]] if spec.get("checks") else [])])


@dataclass(frozen=True)
class Revision:
    template: Document
    config_maps: dict[str, Document | None]
    """Each one's `data` and `binaryData`. None is an optional one that did not exist."""

    @classmethod
    def of(cls, template: Document, config_maps: dict[str, Document | None]) -> Self:
        # Tools differ in whether they write these empty, and that must not start a rollout.
        metadata = {
            name: value
            for name, value in template.get("metadata", {}).items()
            if value and name != "creationTimestamp"
        }
        contents = {
            name: None if found is None else {k: found[k] for k in _CONTENT if found.get(k)}
            for name, found in config_maps.items()
        }
        return cls(template | {"metadata": metadata}, contents)

    @classmethod
    def from_stored(cls, data: dict[str, str]) -> Self | None:
        """None if this is no revision."""
        try:
            stored = json.loads(data[_STORED_KEY])
            return cls(stored["template"], stored["configMaps"])
        except (KeyError, TypeError, ValueError):
            return None

    def to_stored(self) -> dict[str, str]:
        """A ConfigMap's data."""
        stored = {"format": FORMAT, "template": self.template, "configMaps": self.config_maps}
        text = json.dumps(stored, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
        return {_STORED_KEY: text}

    @cached_property
    def id(self) -> str:
        return digest([FORMAT, self.template, self.config_maps])

    @property
    def size(self) -> int:
        return len(self.to_stored()[_STORED_KEY].encode())

    @property
    def skip_analysis(self) -> str | None:
        annotations = self.template["metadata"].get("annotations", {})
        return annotations.get(ANNOTATION_SKIP_ANALYSIS) or None

    def snapshot_names(self, rollout: str) -> dict[str, str]:
        return {name: f"{rollout}-{self.id}-{n}" for n, name in enumerate(sorted(self.config_maps))}

    def template_on_snapshots(self, rollout: str, variant: Document | None = None) -> Document:
        """The template, or a variant of it, on the copies. Other ConfigMaps stay live."""
        template, names = copy.deepcopy(variant or self.template), self.snapshot_names(rollout)
        for reference in _config_map_references(template):
            reference["name"] = names.get(reference["name"], reference["name"])
        return template


_CONTENT = ("data", "binaryData")
