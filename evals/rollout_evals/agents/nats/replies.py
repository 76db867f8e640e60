"""What comes back on a task's reply subject: a stream's ack, or the agent's answer."""

import contextlib
from typing import Any

from nats.aio.msg import Msg
from pydantic import ValidationError
from pydantic_core import from_json

from agentrollout.contract import ResultRecord, default_task_id
from rollout_evals.agents.interface import AgentUnavailableError

_NO_RESPONDERS = "503"


def position_in(reply: Msg, subject: str) -> str | None:
    """Of a stream's ack. None for the agent's own reply."""
    if not reply.data and (reply.headers or {}).get("Status") == _NO_RESPONDERS:
        raise AgentUnavailableError(f"Nothing listens on {subject}")
    match _parsed(reply.data):
        case {"stream": str(stream), "seq": 0, "error": {"description": cause}}:
            raise AgentUnavailableError(f"Stream {stream} refused the task: {cause}")
        case {"stream": str(stream), "seq": int(sequence), **rest} if set(rest) <= {"domain"}:
            return default_task_id(stream, sequence)
    return None


def as_record(task_id: str, reply: Msg) -> ResultRecord:
    """A reply is the task's output, unless it is its whole record."""
    output = _parsed(reply.data)
    if any(name.startswith("Nats-Service-Error") for name in reply.headers or ()):
        return ResultRecord(task_id=task_id, outcome="errored", output=output)
    with contextlib.suppress(ValidationError):
        if (record := ResultRecord.model_validate(output)).task_id == task_id:
            return record
    return ResultRecord(task_id=task_id, outcome="completed", output=output)


def _parsed(data: bytes) -> Any:
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError:
        return data.decode(errors="replace") or None
