"""What `agentrollout chaos run` needs to know of an agent. The operator does nothing with it."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from rollout_api.isolation import ObjectName
from rollout_api.model import DnsLabel, Duration, Model

Payload = Annotated[str, Field(min_length=1, max_length=65_536)]


class Dependency(Model):
    """A server that the copy reaches through the fault proxy."""

    env: ObjectName
    """The variable from which the agent reads its address. The copy gets the proxy's."""
    upstream: Annotated[str, Field(min_length=1, max_length=2048)] | None = None
    """Where the proxy forwards to. Default: that variable's value in an isolated pod."""


class ModelApi(Dependency):
    """An API in Anthropic's or OpenAI's format."""

    context_window: Annotated[int, Field(ge=1000, le=10**9)] | None = None
    """In tokens."""


class StateStore(Dependency):
    """Firestore."""

    state_collection: ObjectName | None = None
    """Holds the agent's state documents."""
    checkpoint_collection: ObjectName | None = None
    """Holds what it recovers from."""


class DrillLimits(Model):
    """How long each fault lasts, and what an agent must achieve."""

    reassignment: Duration = timedelta(seconds=60)
    """For a killed pod's task to reach another."""
    throttle: Duration = timedelta(minutes=1)
    """How long nine in ten Firestore reads are refused."""
    rate_limit: Duration = timedelta(minutes=5)
    """How long the model answers 429."""
    model_delay: Duration = timedelta(seconds=30)
    """How long a slow model takes. The agent must give up sooner."""
    fail_fast: Duration = timedelta(seconds=10)
    """For a task to fail on an answer that it cannot read."""
    recovery: Duration = timedelta(minutes=2)
    """For a task to finish after a fault, beyond three times what it takes with none."""
    max_model_retries_per_minute: Annotated[int, Field(ge=1, le=10**6)] = 30
    """Of one task, while the model answers 429."""
    max_read_retries_per_minute: Annotated[int, Field(ge=1, le=10**6)] = 1200
    """Of one task, while Firestore is throttled. Google's clients make about 350."""
    max_retries: Annotated[int, Field(ge=0, le=1000)] = 10
    """Of one malformed answer."""
    max_memory_growth_megabytes: Annotated[int, Field(ge=1, le=10**6)] = 64
    """Of the agent's resident memory, while the model answers 429."""
    burst: Annotated[int, Field(ge=2, le=1000)] = 100
    """How many tasks come at once."""
    max_concurrency: Annotated[int, Field(ge=1, le=1000)] = 32
    """Model calls at once, in one pod."""


class Drills(Model):
    """Chaos drills, on a disposable and isolated copy of the agent."""

    probes: Annotated[tuple[Payload, ...], Field(max_length=32)] = ()
    """Tasks that the agent can complete. Default: the scenarios of `checks`."""
    contradiction: Payload | None = None
    """A task whose instructions contradict each other."""
    container: DnsLabel | None = None
    """The agent's. Default: the first."""
    model: ModelApi | None = None
    nats: Dependency | None = None
    firestore: StateStore | None = None
    auth: Dependency | None = None
    """An HTTP API that the agent calls with a token which it can renew."""
    limits: DrillLimits = DrillLimits()
