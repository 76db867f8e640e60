"""Giving the proxy the value of one of the agent's variables, and no other.

The runner reads no Secret. It repeats the entries that feed the variable, for the kubelet to read.
"""

import re

from rollout_operator.revisions import Document
from rollout_operator.variables import references

_KEY_REFERENCES = {"configMapRef": "configMapKeyRef", "secretRef": "secretKeyRef"}
_KEY = re.compile(r"[-._a-zA-Z0-9]{1,253}")


def entries_for(container: Document, name: str, new_name: str) -> list[Document]:
    """`env` entries that give `new_name` the value that `name` has in the container.

    Empty if nothing there could set it.
    """
    env = container.get("env", [])
    # Each is a position in `env` and an entry. Those from `envFrom` come before them all.
    own = _setters(container, name, len(env))
    needed: dict[tuple[int, str], Document] = {}
    unresolved = list(own)
    while unresolved:
        position, entry = unresolved.pop()
        for reference in references(entry):
            for setter in _setters(container, reference, position):
                if (key := (setter[0], reference)) not in needed:
                    needed[key] = setter[1]
                    unresolved.append(setter)
    renamed = {(position, new_name): entry | {"name": new_name} for position, entry in own}
    return [entry for _, entry in sorted((needed | renamed).items())]


def _setters(container: Document, name: str, before: int) -> list[tuple[int, Document]]:
    """The last entry that is sure to set it, and the optional ones that may replace that."""
    sources = container.get("envFrom", [])
    candidates = [
        *(_as_entry(source, name) for source in sources),
        *container.get("env", [])[: max(before, 0)],
    ]
    found: list[tuple[int, Document]] = []
    for position, entry in enumerate(candidates, start=-len(sources)):
        if entry and entry["name"] == name:
            is_optional = any(each.get("optional") for each in entry.get("valueFrom", {}).values())
            found = [*(found if is_optional else ()), (position, entry)]
    return found


def _as_entry(source: Document, name: str) -> Document | None:
    key = name.removeprefix(prefix := source.get("prefix", ""))
    for kind, key_kind in _KEY_REFERENCES.items():
        if kind in source and name.startswith(prefix) and _KEY.fullmatch(key):
            reference = {"name": source[kind]["name"], "key": key, "optional": True}
            return {"name": name, "valueFrom": {key_kind: reference}}
    return None
