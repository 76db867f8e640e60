"""Passing an agent's answer on to its requester, on core NATS.

A task's reply subject is ours, and ends in the requester's. So any router can pass an answer on,
and the one that gave out the task hears from NATS at once if nobody got it.
"""

import contextlib

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from rollout_api.keys import TRACKS
from rollout_api.subjects import covers
from rollout_backends.routes import Route
from rollout_router.line import Line
from rollout_router.verbatim import RawHeaders

NO_RESPONDERS = b"NATS/1.0 503"
# With our prefix, a longer one could pass the server's line limit and close the connection.
_MAX_REPLY_BYTES = 1024
_NEVER = ("$", "agentrollout.", "_INBOX.agentrollout")


def may_answer_on(subject: str, route: Route) -> bool:
    """A router may publish where a tenant may not, and must not do that on a tenant's behalf."""
    if subject.startswith(_NEVER) or len(subject.encode()) > _MAX_REPLY_BYTES:
        return False
    if {"", "*", ">"}.intersection(subject.split(".")):
        return False
    # Inboxes start so, and so do the replies of requests from other accounts.
    if subject.startswith("_") or route.allowed_subjects is None:
        return True
    return any(covers(pattern, subject) for pattern in route.allowed_subjects)


def block_of(message: Msg) -> bytes:
    return message.headers.block if isinstance(message.headers, RawHeaders) else b""


async def pass_answers_on(line: Line) -> list[Subscription]:
    """Production's tracks only: nothing that an isolated track says goes any further."""
    prefix_tokens = line.names.reply_subject("stable", "router", "number").count(".") + 1

    async def pass_on(answer: Msg) -> None:
        requester = answer.subject.split(".", prefix_tokens)[-1]
        if may_answer_on(requester, line.leased.route):
            with contextlib.suppress(NatsError):
                await line.client.publish_verbatim(requester, "", block_of(answer), answer.data)

    return [
        await line.client.subscribe(
            line.names.reply_subject(track, "*", "*", ">"), queue="agentrollout", cb=pass_on
        )
        for track in TRACKS
    ]


async def turn_away(line: Line, requester: str) -> None:
    """As NATS itself would, so that the requester need not wait for its timeout."""
    await line.client.publish_verbatim(requester, "", NO_RESPONDERS + b"\r\n\r\n", b"")
