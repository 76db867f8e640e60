"""The witness that hands each transition to the targets that may hear of it."""

import asyncio
from datetime import UTC, datetime

from rollout_api.connections import Connections
from rollout_api.notification_targets import NotificationTarget
from rollout_backends.names import Names
from rollout_operator.notifying.apprising import AppriseService
from rollout_operator.notifying.outbox import Outbox, Patience
from rollout_operator.notifying.sending import Sender
from rollout_operator.notifying.transitions import Transitions
from rollout_operator.notifying.webhook import Webhook
from rollout_operator.witnessing import Sighting


class Notifier:
    """It must be made on a running event loop."""

    def __init__(self, connections: Connections, patience: Patience | None = None) -> None:
        self._outboxes = [
            (target, Outbox(name, _sender(target), patience or Patience()))
            for name, target in connections.notifications.items()
        ]
        self._rollouts: dict[Names, Transitions] = {}

    def see(self, sighting: Sighting) -> None:
        if not self._outboxes:
            return
        names, uid = sighting.world.owner.names, sighting.world.owner.uid
        if names not in self._rollouts or self._rollouts[names].uid != uid:
            self._rollouts[names] = Transitions(uid)
        for notification in self._rollouts[names].see(sighting, datetime.now(UTC)):
            for target, outbox in self._outboxes:
                if target.wants(names.namespace, notification.transition):
                    outbox.put(notification)

    def confirm(self, names: Names) -> None:
        """That is no news."""

    def forget(self, names: Names) -> None:
        self._rollouts.pop(names, None)

    async def close(self) -> None:
        await asyncio.gather(*(outbox.close() for _, outbox in self._outboxes))


def _sender(target: NotificationTarget) -> Sender:
    if webhook := target.webhook_url or target.webhook_url_file:
        return Webhook(webhook)
    apprise = target.apprise_url or target.apprise_url_file
    assert apprise
    return AppriseService(apprise)
