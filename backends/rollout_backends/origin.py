"""The user's stream and consumer: only ever read, and refused if it cannot be served faithfully."""

import math
from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from rollout_api.connections import NatsConnection
from rollout_api.spec import JetStreamSource, QueueName, Subject
from rollout_backends.errors import RefusedError
from rollout_backends.jetstream import Document, JetStream

Delivery = Literal["Pull", "Push", "Core"]
"""How the agent takes its tasks: from the user's source, and so from its track."""

_MAX_PUSHED_TASKS = 10_000
# The server drops a client that falls 64 MB behind.
_MAX_PUSHED_BYTES = 48 * 1024 * 1024
_BYTES_PER_CLIENT = _MAX_PUSHED_BYTES // 2  # The server divides tasks at random.
_MAX_SPARE_CLIENTS = 63
# The server stores names that it then closes a subscriber's connection for.
_MEMBERSHIP = TypeAdapter(tuple[Subject, QueueName])


@dataclass(frozen=True)
class Origin:
    """The consumer's delivery policy, which the lanes take over. Times are in nanoseconds."""

    stream: str
    consumer: str
    delivery: Delivery = "Pull"
    replicas: int = 1
    ack_wait: int = 30_000_000_000
    backoff: tuple[int, ...] = ()
    max_deliver: int = -1
    max_ack_pending: int = 1000
    max_batch: int = 0
    max_expires: int = 0
    deliver_subject: str = ""
    """Of a push consumer, as are the group, the flow control and the heartbeat."""
    deliver_group: str = ""
    flow_control: bool = False
    idle_heartbeat: int = 0
    allowed_subjects: tuple[str, ...] | None = None
    """What the namespace may use, if not all."""
    backlog: int = field(default=0, compare=False)
    """Just now: the tasks that wait, or are in a router's hand."""
    spare_clients: int = field(default=0, compare=False)
    """Just now: how many more clients a router must divide a pushed backlog among."""


async def inspect_origin(
    jetstream: JetStream,
    source: JetStreamSource,
    connection: NatsConnection,
    namespace: str,
    *,
    is_routed: bool = False,
) -> Origin:
    """A source that `is_routed` is not refused for its backlog, which only routing can drain."""
    where = f"Consumer {source.consumer} on stream {source.stream}"
    stream = await jetstream.find(f"STREAM.INFO.{source.stream}")
    consumer = stream and await jetstream.find(f"CONSUMER.INFO.{source.stream}.{source.consumer}")
    if not stream or not consumer:
        missing = where if stream else f"Stream {source.stream}"
        raise RefusedError(
            "SourceNotFound", f"{missing} does not exist. Create it, or correct tasks.jetstream."
        )
    config = consumer["config"]
    if source.stream.startswith(("agentrollout_", "KV_agentrollout_")):
        raise RefusedError(
            "SourceNotAllowed", f"Stream {source.stream} is agentrollout's. Name your own."
        )
    if not all(
        connection.allows_subject(namespace, subject)
        for subject in delivered_subjects(stream["config"], config)
    ):
        raise RefusedError(
            "SourceNotAllowed",
            f"{where} delivers subjects that namespace {namespace} may not use. Narrow its "
            "filter, or widen the connection's subjects in the operator's configuration.",
        )
    deliver_subject = config.get("deliver_subject", "")
    if deliver_subject and not _may_subscribe(connection, namespace, deliver_subject):
        raise RefusedError(
            "SourceNotAllowed",
            f"{where} pushes to a subject that namespace {namespace} may not use. Change its "
            "deliver_subject, or widen the connection's subjects in the operator's configuration.",
        )
    fault = _fault(config, source)
    if deliver_subject and not fault:
        fault = _push_fault(config) or (None if is_routed else _backlog_fault(stream, consumer))
    if fault:
        raise RefusedError("SourceUnsupported", f"{where} {fault}")
    return Origin(
        stream=source.stream,
        consumer=source.consumer,
        delivery="Push" if deliver_subject else "Pull",
        deliver_subject=deliver_subject,
        deliver_group=config.get("deliver_group", ""),
        flow_control=config.get("flow_control", False),
        idle_heartbeat=config.get("idle_heartbeat", 0),
        allowed_subjects=None if ">" in connection.subjects else connection.subjects_of(namespace),
        replicas=stream["config"]["num_replicas"],
        ack_wait=config["ack_wait"],
        backoff=tuple(config.get("backoff") or ()),
        max_deliver=config.get("max_deliver", -1),
        max_ack_pending=config.get("max_ack_pending", -1),
        max_batch=config.get("max_batch", 0),
        max_expires=config.get("max_expires", 0),
        backlog=consumer["num_pending"] + consumer["num_ack_pending"],
        spare_clients=min(
            math.prod(_burst(stream, consumer)) // _BYTES_PER_CLIENT, _MAX_SPARE_CLIENTS
        ),
    )


def delivered_subjects(stream: Document, consumer: Document) -> list[str]:
    if consumer.get("filter_subjects"):
        return list(consumer["filter_subjects"])
    if consumer.get("filter_subject"):
        return [consumer["filter_subject"]]
    takes_other_subjects = any(stream.get(k) for k in ("mirror", "sources", "subject_transform"))
    return [">"] if takes_other_subjects else list(stream.get("subjects") or [">"])


def _may_subscribe(connection: NatsConnection, namespace: str, subject: str) -> bool:
    """In someone else's queue group, a router would take their messages."""
    if subject.startswith(("agentrollout.", "_INBOX.agentrollout", "$")):
        return False
    # An inbox is what clients choose when they make the consumer themselves.
    return subject.startswith("_INBOX.") or connection.allows_subject(namespace, subject)


def _push_fault(config: Document) -> str | None:
    if not config.get("deliver_group"):
        return (
            "is a push consumer with no deliver group, so every subscriber gets every task. "
            "Create it with a deliver_group, or as a pull consumer."
        )
    try:
        _MEMBERSHIP.validate_python((config["deliver_subject"], config["deliver_group"]))
    except ValidationError as error:
        setting = "deliver_group" if error.errors()[0]["loc"][0] else "deliver_subject"
        return (
            f"has a {setting} that cannot be subscribed to safely. Use at most 255 characters, "
            "with no whitespace, control character, * or >."
        )
    window = config.get("max_ack_pending", -1)
    if not 0 < window <= _MAX_PUSHED_TASKS:
        return (
            f"has max_ack_pending {window}, and a router must hold all that it pushes at once. "
            f"Set it to between 2 and {_MAX_PUSHED_TASKS}."
        )
    return None


def _burst(stream: Document, consumer: Document) -> tuple[int, int]:
    """How many tasks would be pushed at once, and the stream's mean size."""
    config, state = consumer["config"], stream["state"]
    if not config.get("deliver_subject") or config.get("flow_control"):
        return 0, 0
    waiting = consumer["num_pending"] + consumer["num_ack_pending"]
    return min(config["max_ack_pending"], waiting), state["bytes"] // max(state["messages"], 1)


def _backlog_fault(stream: Document, consumer: Document) -> str | None:
    config, (count, size) = consumer["config"], _burst(stream, consumer)
    waiting = consumer["num_pending"] + consumer["num_ack_pending"]
    is_filtered = config.get("filter_subject") or config.get("filter_subjects")
    # The stream's mean size says little of these tasks if it holds another tenant's too.
    if count * size <= _MAX_PUSHED_BYTES or (is_filtered and waiting < stream["state"]["messages"]):
        return None
    return (
        f"would push {count} tasks of about {size} bytes at once, and NATS drops a client that "
        f"falls so far behind. Set max_ack_pending to {_MAX_PUSHED_BYTES // size} or less."
    )


def _fault(config: Document, source: JetStreamSource) -> str | None:
    faults = (
        (
            config["ack_policy"] != "explicit",
            f"has ack_policy {config['ack_policy']}, so a crash would lose tasks. "
            "Use ack_policy explicit.",
        ),
        (
            config.get("inactive_threshold"),
            "is deleted when nobody reads it, which happens whenever the lanes are full. "
            "Use a durable consumer with no inactive_threshold.",
        ),
        (
            config.get("max_deliver") == 1,
            "has max_deliver 1, so a router crash would lose tasks. Set it to 2 or more.",
        ),
        (config.get("headers_only"), "delivers no payloads. Turn headers_only off."),
        (config.get("priority_groups"), "has priority groups. Use a consumer without them."),
        (
            config.get("max_ack_pending") == 1 and not source.ignore_order,
            "keeps tasks in order (max_ack_pending 1), and two lanes cannot. If order does not "
            "matter, set tasks.jetstream.ignoreOrder: true.",
        ),
    )
    return next((message for applies, message in faults if applies), None)
