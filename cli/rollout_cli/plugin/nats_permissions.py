"""The NATS permissions that one rollout needs. docs/nats.md shows the same block."""

import json
from importlib.resources import files

from jinja2 import Environment, StrictUndefined


def nats_permissions(namespace: str, rollout: str, stream: str, consumer: str) -> str:
    return _render(
        "nats_permissions.conf",
        namespace=namespace,
        rollout=rollout,
        stream=stream,
        consumer=consumer,
    )


def core_permissions(namespace: str, rollout: str, subject: str) -> str:
    """docs/core-nats.md shows this one."""
    return _render("core_permissions.conf", namespace=namespace, rollout=rollout, subject=subject)


def _render(file: str, **names: str) -> str:
    template = files(__package__).joinpath(file).read_text(encoding="utf-8")
    # Each goes inside a quoted string of a NATS configuration.
    environment = Environment(
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=lambda name: json.dumps(name, ensure_ascii=False)[1:-1],
    )
    return environment.from_string(template).render(names)
