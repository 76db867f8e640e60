"""The commands that run in a cluster. Like the others, they import what they need when run."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from rollout_cli.errors import fail_on

if TYPE_CHECKING:
    from rollout_api.connections import Connections
    from rollout_backends.running import Address

_C = TypeVar("_C")


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


Config = Annotated[
    Path | None,
    typer.Option(envvar="AGENTROLLOUT_CONFIG", help="A YAML file of connections."),
]
NatsUrl = Annotated[
    str | None,
    typer.Option(envvar="NATS_URL", help="Without --config: the NATS server, for all namespaces."),
]
Listen = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here."),
]
Logs = Annotated[LogFormat, typer.Option(help="How to write the log.")]


def operator(
    config: Config = None,
    nats_url: NatsUrl = None,
    prometheus_url: Annotated[
        str | None,
        typer.Option(envvar="PROMETHEUS_URL", help="Without --config: the Prometheus server."),
    ] = None,
    namespace: Annotated[
        list[str] | None,
        typer.Option(help="Serve only this namespace. May be repeated.  [default: all]"),
    ] = None,
    leader_elect: Annotated[
        bool,
        typer.Option("--leader-elect", help="Act only while holding a Lease in $POD_NAMESPACE."),
    ] = False,
    max_concurrent: Annotated[
        int, typer.Option(min=0, help="How many rollouts may try a candidate at once. 0: no limit.")
    ] = 5,
    lease: Annotated[
        str, typer.Option(help="How long a canary keeps its share once the operator is gone.")
    ] = "30s",
    listen: Listen = None,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Run the operator, which judges canaries and sets their share."""
    from rollout_api.connections import ConfigurationError
    from rollout_backends.credentials import read_judge_login
    from rollout_backends.nats_login import read_login
    from rollout_backends.prometheus.session import open_session

    lease_length, address = _lease_length(lease), _address(listen)
    namespaces = tuple(_namespace(name, "--namespace") for name in dict.fromkeys(namespace or ()))
    own = _namespace(os.getenv("POD_NAMESPACE", ""), "$POD_NAMESPACE") if leader_elect else None
    with fail_on(ConfigurationError, 2):
        connections = read_connections(config, nats_url, prometheus_url)
        _check_files("NATS", connections.nats, read_login)
        _check_files("Prometheus", connections.prometheus, partial(open_session, namespace="any"))
        _check_files("Judge", connections.judges, read_judge_login)
        from rollout_operator import service

        _start_logging(connections, log_format)
        settings = service.Settings(lease_length, namespaces, max_concurrent, own, address)
        service.run(connections, settings)


def router(
    config: Config = None,
    nats_url: NatsUrl = None,
    listen: Listen = None,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Run a router, which moves every rollout's tasks into its lanes. Run two or more."""
    from rollout_api.connections import ConfigurationError
    from rollout_backends.nats_login import read_login
    from rollout_router import service

    address = _address(listen)
    with fail_on(ConfigurationError, 2):
        connections = read_connections(config, nats_url, None)
        _check_files("NATS", connections.nats, read_login)
        _start_logging(connections, log_format)
        service.run(connections, address)


def _lease_length(text: str) -> timedelta:
    from rollout_api.model import parse_duration

    try:
        length = parse_duration(text)
        if length.total_seconds() < 3:
            raise ValueError("must be at least 3s")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--lease") from None
    return length


def _namespace(name: str, source: str) -> str:
    from rollout_api.model import DNS_LABEL

    if len(name) > 63 or not re.fullmatch(DNS_LABEL, name):
        raise typer.BadParameter(f"must name one namespace, but is {name!r}", param_hint=source)
    return name


def _address(text: str | None) -> "Address | None":
    from rollout_backends.running import Address

    if text is None:
        return None
    found = re.fullmatch(r"([^:]*|\[.+\]):([0-9]{1,5})", text)
    if not found or not 0 < int(found[2]) < 2**16:
        raise typer.BadParameter("must be HOST:PORT, such as 127.0.0.1:8080", param_hint="--listen")
    return Address(found[1].strip("[]"), int(found[2]))


def read_connections(
    config: Path | None, nats_url: str | None, prometheus_url: str | None
) -> "Connections":
    from rollout_api.configuration import load_connections, open_connections
    from rollout_api.connections import ConfigurationError

    if config:
        return load_connections(config)
    if not nats_url:
        raise ConfigurationError("Say where NATS is, with --nats-url or --config.")
    return open_connections(nats_url, prometheus_url)


def _check_files(kind: str, connections: Mapping[str, _C], read: Callable[[_C], object]) -> None:
    from rollout_api.connections import ConfigurationError
    from rollout_backends.credentials import CredentialsError

    for name, connection in connections.items():
        try:
            read(connection)
        except CredentialsError as error:
            raise ConfigurationError(f"{kind} connection {name}: {error}") from None


def _start_logging(connections: "Connections", log_format: LogFormat) -> None:
    from rollout_cli.logs import start_logging

    start_logging(as_json=log_format is LogFormat.JSON)
    for line in connections.describe():
        logging.info("%s", line)
