"""Keeping another tenant's tasks out of a lane, whatever the consumer delivers.

The operator checks a consumer's filter only now and then, and a stream can hold tasks on subjects
that it no longer lists.
"""

import logging

from nats.aio.msg import Msg

from agentrollout.complaints import Complaints
from rollout_api.subjects import any_of
from rollout_backends.names import Names
from rollout_backends.routes import Route

logger = logging.getLogger(__name__)


class Fence:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._complaints = Complaints()

    def admit(self, messages: list[Msg], route: Route) -> list[Msg]:
        """The rest get no answer: an ack or a term could delete them from their stream."""
        if route.allowed_subjects is None or not messages:
            return messages
        is_allowed = any_of(route.allowed_subjects).fullmatch
        admitted = [message for message in messages if is_allowed(message.subject)]
        if len(admitted) < len(messages) and self._complaints.is_due():
            logger.error(
                "%s: consumer %s delivers tasks that the namespace may not use. They stay in "
                "their stream. Narrow its filter.",
                self._names,
                route.consumer,
            )
        return admitted
