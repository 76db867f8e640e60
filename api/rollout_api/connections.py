"""The operator's and router's configuration: where servers are, and who may use them.

A rollout only names a connection, so a tenant cannot aim our credentials at its own address.
"""

import json
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    AnyUrl,
    Field,
    HttpUrl,
    UrlConstraints,
    model_validator,
)
from pydantic.alias_generators import to_camel

from rollout_api.model import DnsLabel, Duration, LabelName, Model
from rollout_api.notification_targets import NotificationTarget
from rollout_api.subjects import covers

NAMESPACE_PLACEHOLDER = "{namespace}"


class ConfigurationError(Exception):
    pass


def _check_subject(subject: str) -> str:
    tokens = subject.split(".")
    for position, token in enumerate(tokens, start=1):
        if token in ("*", NAMESPACE_PLACEHOLDER) or (token == ">" and position == len(tokens)):
            continue
        # As part of a token, the placeholder would let namespace `a` claim what `a-b` owns.
        if not token or any(character.isspace() or character in "*>{}" for character in token):
            raise ValueError(
                f"{subject!r} is not a NATS subject: each part between dots is a word, `*`, "
                f"{NAMESPACE_PLACEHOLDER} or a final `>`"
            )
    return subject


def _check_domain(domain: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,255}", domain):
        raise ValueError("must be a JetStream domain's name: letters, digits, - and _, as in hub")
    return domain


def _check_collection(path: str) -> str:
    segments = path.split("/")
    if len(segments) % 2 == 0 or not all(
        segment in ("*", NAMESPACE_PLACEHOLDER) or re.fullmatch(r"[^*{}]+", segment)
        for segment in segments
    ):
        raise ValueError(
            f"{path!r} is not a collection's path: it has an odd number of parts between slashes, "
            f"and each is a name, `*` or {NAMESPACE_PLACEHOLDER}"
        )
    return path


def _check_address(address: str) -> str:
    found = re.fullmatch(r"([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})", address)
    if not found or not 0 < int(found[2]) < 2**16:
        raise ValueError("must be a host and a port, such as localhost:8080")
    return address


def _check_header(value: str) -> str:
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
        raise ValueError("must be one line of ASCII, with no space at either end")
    # A misspelt placeholder would send every namespace's queries to one tenant.
    if re.search("[{}]", value.replace(NAMESPACE_PLACEHOLDER, "")):
        raise ValueError(f"may hold braces only as {NAMESPACE_PLACEHOLDER}")
    return value


class Connection(Model):
    namespaces: Annotated[tuple[DnsLabel | Literal["*"], ...], Field(min_length=1)]
    """The namespaces whose rollouts may use this connection. `*` is all."""


class Tls(Model):
    ca_file: Path | None = None
    """The authorities to trust, in place of the system's."""
    cert_file: Path | None = None
    key_file: Path | None = None

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("give certFile and keyFile together")
        return self

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.ca_file, self.cert_file, self.key_file) if path]


class ServerConnection(Connection):
    url: AnyUrl
    user: Annotated[str, Field(min_length=1)] | None = None
    password_file: Path | None = None
    tls: Tls | None = None

    @model_validator(mode="after")
    def _logs_in_one_way(self) -> Self:
        if bool(self.user) != bool(self.password_file):
            raise ValueError("give user and passwordFile together")
        ways = [to_camel(field) for field in self._login_files()]
        if self.url.username or self.url.password:
            ways.append("the credentials in url")
        if len(ways) > 1:
            raise ValueError(f"give only one of {' and '.join(ways)}")
        return self

    def _login_files(self) -> dict[str, Path]:
        return {field: value for field, value in self if isinstance(value, Path)}

    @property
    def files(self) -> list[Path]:
        return [*self._login_files().values(), *(self.tls.files if self.tls else ())]


class NatsConnection(ServerConnection):
    url: Annotated[
        AnyUrl,
        UrlConstraints(allowed_schemes=["nats", "tls"], host_required=True, default_port=4222),
    ]
    subjects: Annotated[
        tuple[Annotated[str, AfterValidator(_check_subject)], ...], Field(min_length=1)
    ]
    """The subjects that a rollout's consumer may deliver, such as `tasks.{namespace}.>`."""
    domain: Annotated[str, AfterValidator(_check_domain)] | None = None
    """The JetStream domain, where it is not that of the server at `url`, as on a leaf node."""
    credentials_file: Path | None = None
    """A user's JWT and seed, as `nsc` writes them."""
    nkey_file: Path | None = None
    token_file: Path | None = None

    def subjects_of(self, namespace: str) -> tuple[str, ...]:
        return tuple(pattern.replace(NAMESPACE_PLACEHOLDER, namespace) for pattern in self.subjects)

    def allows_subject(self, namespace: str, subject: str) -> bool:
        return any(covers(pattern, subject) for pattern in self.subjects_of(namespace))


class PrometheusConnection(ServerConnection):
    url: HttpUrl
    namespace_label: LabelName | None = "namespace"
    """Every query is held to series on which this label is the rollout's namespace."""
    delay: Duration = timedelta(seconds=30)
    """How long a scraped sample may take to show in queries. Newer samples wait."""
    bearer_token_file: Path | None = None
    headers: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")],
        Annotated[str, AfterValidator(_check_header)],
    ] = {}
    """Sent with every query, such as `X-Scope-OrgID: "{namespace}"`."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.tls and self.url.scheme != "https":
            raise ValueError("tls needs a url that starts with https://")
        if "authorization" in map(str.lower, self.headers):
            raise ValueError("give bearerTokenFile or passwordFile, not an Authorization header")
        return self


class FirestoreConnection(Connection):
    project: Annotated[str, Field(pattern=r"^[a-z0-9][-a-z0-9.:]*$")]
    database: Annotated[str, Field(pattern=r"^(\(default\)|[a-z][-a-z0-9]*)$")] = "(default)"
    collections: Annotated[
        tuple[Annotated[str, AfterValidator(_check_collection)], ...], Field(min_length=1)
    ]
    """The collections that a rollout may name, such as `organizations/{namespace}/*`."""
    delay: Duration = timedelta(seconds=30)
    """How much later than its time a document may be written. Newer documents wait."""
    emulator: Annotated[str, AfterValidator(_check_address)] | None = None
    """An emulator's host and port. It is reached without TLS or credentials."""

    def allows_collection(self, namespace: str, path: str) -> bool:
        wanted = path.split("/")
        patterns = (
            pattern.replace(NAMESPACE_PLACEHOLDER, namespace).split("/")
            for pattern in self.collections
        )
        return any(
            len(allowed) == len(wanted)
            and all(segment in ("*", name) for segment, name in zip(allowed, wanted, strict=True))
            for allowed in patterns
        )


class JudgeConnection(Connection):
    url: HttpUrl
    """An OpenAI-compatible endpoint, such as `https://api.openai.com/v1`."""
    api_key_file: Path | None = None
    tls: Tls | None = None
    models: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1)]
    """The models that a suite may name."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.tls and self.url.scheme != "https":
            raise ValueError("tls needs a url that starts with https://")
        if self.url.username or self.url.password:
            raise ValueError("give apiKeyFile, not credentials in url")
        return self


_C = TypeVar("_C", bound=Connection)


class Connections(Model):
    nats: Annotated[dict[DnsLabel, NatsConnection], Field(min_length=1)]
    prometheus: dict[DnsLabel, PrometheusConnection] = {}
    firestore: dict[DnsLabel, FirestoreConnection] = {}
    judges: dict[DnsLabel, JudgeConnection] = {}
    notifications: dict[DnsLabel, NotificationTarget] = {}

    def nats_for(self, name: str, namespace: str) -> NatsConnection:
        return _choose("NATS", self.nats, name, namespace)

    def domain_of(self, name: str) -> str | None:
        return self.nats[name].domain if name in self.nats else None

    def prometheus_for(self, name: str, namespace: str) -> PrometheusConnection:
        return _choose("Prometheus", self.prometheus, name, namespace)

    def firestore_for(self, name: str, namespace: str) -> FirestoreConnection:
        return _choose("Firestore", self.firestore, name, namespace)

    def judge_for(self, name: str, namespace: str, model: str) -> JudgeConnection:
        connection = _choose("judge", self.judges, name, namespace)
        if model not in connection.models:
            raise ConfigurationError(
                f"Judge connection {name} does not list the model {model} (it has: "
                f"{', '.join(connection.models)}). Name one of those in the suite, or add it to "
                "the operator's configuration."
            )
        return connection

    def describe(self) -> Iterator[str]:
        """For the log, so with no credentials."""
        servers = (("NATS", self.nats), ("Prometheus", self.prometheus), ("Judge", self.judges))
        for kind, connections in servers:
            for name, connection in connections.items():
                settings = connection.to_wire() | {
                    "url": f"{connection.url.host}:{connection.url.port}"
                }
                if "headers" in settings:
                    settings["headers"] = list(settings["headers"])
                yield f"{kind} connection {name}: {json.dumps(settings)}"
        for name, database in self.firestore.items():
            yield f"Firestore connection {name}: {json.dumps(database.to_wire())}"
        for name, target in self.notifications.items():
            yield f"Notification target {name}: {target.describe()}"


def _choose(kind: str, connections: dict[str, _C], name: str, namespace: str) -> _C:
    usable = {n: c for n, c in connections.items() if {"*", namespace} & set(c.namespaces)}
    if name not in usable:
        raise ConfigurationError(
            f"Namespace {namespace} has no {kind} connection named {name} (it may use: "
            f"{', '.join(usable) or 'none'}). Add it to the operator's configuration."
        )
    return usable[name]
