"""A container's declared environment, built in the kubelet's order."""

import os
import re
from collections.abc import Mapping

from rollout_evals.chaos.proxy.protocol import ENV_HOST
from rollout_sandbox.node.models import Container, EnvSource, Reference
from rollout_sandbox.node.sources import CannotStartError, Kind, Sources, missing_key

REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """`$(NAME)` stays as it is if NAME is not defined, and `$$` is a dollar sign."""
    return REFERENCE.sub(lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text)


async def declared_variables(container: Container, sources: Sources) -> dict[str, str]:
    variables: dict[str, str] = {}
    for entry in container.env_from:
        if reference := entry.config_map_ref or entry.secret_ref:
            kind: Kind = "configmap" if entry.config_map_ref else "secret"
            data = await sources.data(kind, reference, binary=False)
            variables |= {entry.prefix + key: os.fsdecode(value) for key, value in data.items()}
    for variable in container.env:
        if variable.name == ENV_HOST:
            # A fault proxy listens on its pod's loopback, and here all pods share one.
            variables[variable.name] = sources.address
        elif variable.value_from is None:
            variables[variable.name] = expand(variable.value, variables)
        elif (value := await _look_up(variable.name, variable.value_from, sources)) is not None:
            variables[variable.name] = value
    return variables


async def _look_up(name: str, source: EnvSource, sources: Sources) -> str | None:
    if source.field_ref:
        return sources.field(source.field_ref.field_path)
    if source.config_map_key_ref:
        return await _key("configmap", source.config_map_key_ref, sources)
    if source.secret_key_ref:
        return await _key("secret", source.secret_key_ref, sources)
    raise CannotStartError(
        f"{name}: the sandbox supports only configMapKeyRef, secretKeyRef and fieldRef"
    )


async def _key(kind: Kind, reference: Reference, sources: Sources) -> str | None:
    data = await sources.data(kind, reference, binary=False)
    if reference.key in data:
        return os.fsdecode(data[reference.key])
    if reference.optional:
        return None
    raise missing_key(kind, reference, reference.key)
