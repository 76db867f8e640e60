"""Keeping revisions: each as one immutable ConfigMap, and a copy of each ConfigMap that it uses."""

from collections.abc import Collection
from http import HTTPStatus
from typing import Self

from rollout_api.keys import LABEL_REVISION
from rollout_operator import children
from rollout_operator.edge.kube import CONFIG_MAPS, KubeError
from rollout_operator.edge.passes import Pass
from rollout_operator.revisions import Document, Revision


class Archive:
    def __init__(self, this: Pass, listed: list[Document]) -> None:
        self._pass = this
        labelled = [c for c in listed if LABEL_REVISION in c["metadata"]["labels"]]
        self._kept = {
            child["metadata"]["name"]: child["metadata"]["labels"][LABEL_REVISION]
            for child in labelled
            if this.owner.owns(child)
        }
        """Each of our ConfigMaps, and the revision that it belongs to."""
        self._strays = {child["metadata"]["name"] for child in labelled} - self._kept.keys()
        """Those of an earlier rollout of this name, or from a backup."""

    @classmethod
    async def open(cls, this: Pass) -> Self:
        rollout = this.owner.names.rollout
        return cls(this, await this.kube.children(CONFIG_MAPS, rollout, metadata_only=True))

    async def load(self, revision_id: str) -> Revision | None:
        """None if it is neither known nor stored."""
        this = self._pass
        name = this.owner.revision_name(revision_id)
        if revision_id not in this.memory.revisions and name in self._kept.keys() | self._strays:
            stored = await this.kube.get(CONFIG_MAPS, name) or {}
            revision = Revision.from_stored(stored.get("data", {}))
            if revision and revision.id == revision_id:
                this.memory.revisions[revision_id] = revision
        return this.memory.revisions.get(revision_id)

    async def load_candidate(self, wanted: str | None) -> Revision | None:
        """With the spec's revision unknown, the running candidate must still be isolated."""
        candidate = self._pass.status.candidate
        revision_id = wanted or (candidate.revision if candidate else None)
        return await self.load(revision_id) if revision_id else None

    async def save(self, revision: Revision) -> None:
        if self._pass.owner.revision_name(revision.id) not in self._kept:
            await self._create(children.stored_revision(self._pass.owner, revision), revision.id)

    async def restore(self, revision_id: str) -> Revision | None:
        """Like `load`, and make again whatever of it was deleted."""
        revision = await self.load(revision_id)
        if revision:
            await self.save(revision)
            for snapshot in children.snapshots(self._pass.owner, revision):
                if snapshot["metadata"]["name"] not in self._kept:
                    await self._create(snapshot, revision_id)
        return revision

    async def keep_only(self, revision_ids: Collection[str | None]) -> None:
        known = self._pass.memory.revisions
        for revision_id in known.keys() - set(revision_ids):
            del known[revision_id]
        for name, revision_id in self._kept.items():
            if revision_id not in revision_ids:
                await self._pass.kube.delete(CONFIG_MAPS, name)

    async def _create(self, config_map: Document, revision_id: str) -> None:
        name = config_map["metadata"]["name"]
        if name in self._strays:
            await self._pass.kube.delete(CONFIG_MAPS, name)
        try:
            await self._pass.kube.create(CONFIG_MAPS, config_map)
        except KubeError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            # Unlike other conflicts, this one does not pass.
            cause = f"ConfigMap {name} exists, and is not this rollout's"
            raise KubeError("Storing a revision", HTTPStatus.FORBIDDEN, cause) from None
        self._kept[name] = revision_id
