"""What a drill and its proxy say to each other.

The proxy starts with a `Wiring`, reads a `Fault` from a file, and prints one `Event` a line. So it
needs no port for control and no credential, and no fault outlives its pod.
"""

from typing import Literal

from rollout_api.model import Stored

Service = Literal["model", "auth", "firestore", "nats"]
FaultKind = Literal[
    "Hold",  # model: calls are not answered, which keeps a task in hand
    "NodeLoss",  # nats: the listener that the agent uses, of three, closes for good
    "Sever",  # nats: all three do, so that a pod about to be killed hands nothing back
    "Throttle",  # firestore
    "Revoke",  # auth
    "RateLimit",  # model, as are the next four
    "Delay",
    "Malformed",
    "Reformat",
    "FullContext",
    "Corrupt",  # firestore
]

ENV_WIRING = "AGENTROLLOUT_PROXY_WIRING"
ENV_HOST = "AGENTROLLOUT_PROXY_HOST"
ENV_FAULT_FILE = "AGENTROLLOUT_PROXY_FAULT_FILE"


def upstream_variable(service: Service) -> str:
    """Apart from the wiring, since an address may come from a Secret."""
    return f"AGENTROLLOUT_PROXY_{service.upper()}_UPSTREAM"


class Wiring(Stored):
    ports: dict[Service, tuple[int, ...]]
    """Three for `nats`, and one for each other."""
    ready_port: int
    """It accepts connections once all the others do."""
    metrics_port: int | None = None
    """The agent's, where its memory may be read."""


class Fault(Stored):
    """One replaces the one before. An empty file is none."""

    kind: FaultKind
    seconds: float | None = None
    """How long it lasts from the first call that it meets. For `Delay`, the delay."""
    context_window: int | None = None
    state_collection: str | None = None
    checkpoint_collection: str | None = None


class Event(Stored):
    """It holds no key, prompt, answer or document."""

    at: float
    """Seconds on the proxy's clock."""
    what: Literal[
        "Armed",  # the file was read: a fault, or none, is in force
        "Began",  # a call, or on `nats` a connection
        "Answered",
        "Abandoned",  # the agent hung up first; on `model` and `auth`, before any answer
        "Cut",  # the proxy hung up
        "Failed",  # the upstream could not be reached, or broke off: no fault of ours
        "Omitted",  # `count` calls ended that were too many to print: thousands came before
        "Memory",
    ]
    service: Service | None = None
    call: int = 0
    """The same in a call's `Began` and its end."""
    faulted: bool = False
    """The fault touched this call. One that changes an answer shows only in the call's end."""
    fault: FaultKind | None = None
    """What `Armed` put in force."""
    count: int | None = None
    cause: str | None = None
    """Why it `Failed`, in the proxy's own words: the reason that a drill is not run."""
    status: int | None = None
    """HTTP's or gRPC's."""
    size: int | None = None
    """Of the request, or for `Memory` the agent's resident memory, in bytes."""
    operation: Literal["Read", "Write"] | None = None
    subject: Literal["State", "Checkpoint"] | None = None
    found: bool = False
    """Under `Corrupt`, a read of a checkpoint returned one."""
    credential: int | None = None
    """Credentials are numbered as they are first seen."""
    request: int | None = None
    """Request bodies are numbered as they are first seen, which tells a retry from a new call."""
