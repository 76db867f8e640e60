"""What a Worker is told by its environment, or outside a rollout by its arguments."""

import contextlib
import math
import os
from dataclasses import dataclass
from typing import Self

from agentrollout import contract
from agentrollout.isolation import pod_is_isolated, state_prefix


@dataclass(frozen=True)
class Settings:
    url: str
    is_core: bool
    stream: str
    """On core NATS, the subject."""
    consumer: str
    """On core NATS, the queue group."""
    inbox_prefix: str | None
    domain: str | None
    results_subject: str | None
    details: frozenset[str]
    timeout: float | None
    isolated: bool
    is_throwaway: bool
    """Nobody waits for its tasks, so none is retried or finished on a stop. A drill's copy is
    isolated too, but must meet faults as production would."""
    state_prefix: str
    labels: dict[str, str]

    @classmethod
    def read(
        cls,
        *,
        url: str | None,
        stream: str | None,
        consumer: str | None,
        subject: str | None,
        queue: str | None,
    ) -> Self:
        url = _required(url or os.getenv("NATS_URL"), "NATS_URL", "url")
        has_lane = bool(os.getenv(contract.ENV_STREAM))
        # A push consumer's track has a subject too.
        subject = None if has_lane else os.getenv(contract.ENV_SUBJECT) or subject
        if subject:
            stream, consumer = subject, _setting(contract.ENV_QUEUE, queue, "queue")
        else:
            stream = _setting(contract.ENV_STREAM, stream, "stream")
            consumer = _setting(contract.ENV_CONSUMER, consumer, "consumer")
        details = os.getenv(contract.ENV_RECORD_DETAILS, "").split(",")
        return cls(
            url=url,
            is_core=bool(subject),
            stream=stream,
            consumer=consumer,
            # Tasks arrive on the inbox, so permissions must be able to tell one track's apart.
            inbox_prefix=f"_INBOX.{stream}.{consumer}" if has_lane else None,
            domain=os.getenv(contract.ENV_DOMAIN) or None,
            results_subject=os.getenv(contract.ENV_RESULTS_SUBJECT),
            details=frozenset(name.strip() for name in details),
            timeout=_timeout_seconds(),
            isolated=pod_is_isolated(),
            is_throwaway=pod_is_isolated() and os.getenv(contract.ENV_TRACK) != "drill",
            state_prefix=state_prefix(),
            labels={
                name: os.getenv(f"AGENTROLLOUT_{name.upper()}", "")
                for name in contract.TRACK_LABELS
            },
        )


def _setting(variable: str, given: str | None, argument: str) -> str:
    return _required(os.getenv(variable) or given, variable, argument)


def _required(value: str | None, variable: str, argument: str) -> str:
    if not value:
        raise ValueError(f"Set {variable}, or pass {argument}= to Worker.")
    return value


def _timeout_seconds() -> float | None:
    text = os.getenv(contract.ENV_TIMEOUT_SECONDS) or "0"
    with contextlib.suppress(ValueError):
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds or None
    raise ValueError(f"{contract.ENV_TIMEOUT_SECONDS} must be a number of seconds, not {text!r}.")
