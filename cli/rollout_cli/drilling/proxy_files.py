"""Giving the proxy the agent's files that it needs to stand in for it, and no others."""

import posixpath
from collections.abc import Collection
from pathlib import PurePosixPath

from rollout_evals.chaos.proxy.protocol import Service
from rollout_operator.revisions import Document

_FOLDER = "/agentrollout-files"
_NEEDED_BY: dict[str, set[Service]] = {
    "GOOGLE_APPLICATION_CREDENTIALS": {"firestore"},
    "SSL_CERT_FILE": {"model", "auth", "nats"},
}


def file_mounts(agent: Document, services: Collection[Service]) -> dict[str, Document]:
    """By the variable that names it. A file in the agent's image cannot be had."""
    values = {each["name"]: each.get("value") or "" for each in agent.get("env", [])}
    return {
        name: mount | {"mountPath": f"{_FOLDER}/{name}", "readOnly": True}
        for name, users in _NEEDED_BY.items()
        if users.intersection(services) and (mount := _mount_of(agent, values.get(name, "")))
    }


def _mount_of(agent: Document, value: str) -> Document | None:
    """Of that file alone, because its volume may hold other keys."""
    path = PurePosixPath(posixpath.normpath(value))
    above = [m for m in agent.get("volumeMounts", []) if path.is_relative_to(m["mountPath"])]
    mount = max(above, key=lambda each: len(each["mountPath"]), default=None)
    if not mount or "$(" in value or mount.get("subPathExpr"):
        return None
    inside = PurePosixPath(mount.get("subPath", ""), path.relative_to(mount["mountPath"]))
    return {"name": mount["name"]} | ({"subPath": str(inside)} if inside.parts else {})
