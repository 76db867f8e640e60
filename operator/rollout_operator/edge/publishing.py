"""What a pass writes for people, beside status: Events, and the shadow's report."""

import contextlib
import logging
from datetime import datetime

from rollout_api.shadow_report import ShadowReport
from rollout_operator import children
from rollout_operator.edge.kube import CONFIG_MAPS, EVENTS, KubeError
from rollout_operator.edge.passes import Pass
from rollout_operator.planning.events import Event

_MAX_EVENT_LENGTH = 1024

logger = logging.getLogger(__name__)


async def record_event(this: Pass, event: Event, now: datetime) -> None:
    """Best effort: status holds all that an Event says."""
    names = this.owner.names
    logger.log(
        logging.WARNING if event.is_warning else logging.INFO, "%s: %s", names, event.message
    )
    moment = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    with contextlib.suppress(KubeError):
        await this.kube.create(
            EVENTS,
            {
                "metadata": {"generateName": f"{names.rollout}-"},
                "involvedObject": this.owner.reference() | {"namespace": names.namespace},
                "type": "Warning" if event.is_warning else "Normal",
                "reason": event.reason,
                "message": event.message[:_MAX_EVENT_LENGTH],
                "source": {"component": "agentrollout"},
                "firstTimestamp": moment,
                "lastTimestamp": moment,
                "count": 1,
            },
        )


async def publish_report(this: Pass, report: ShadowReport) -> None:
    """Made anew rather than updated, so that the operator needs no right to change a ConfigMap."""
    config_map = children.report(this.owner, report.model_dump_json(exclude_none=True))
    name = this.owner.report_name
    existing = await this.kube.get(CONFIG_MAPS, name)
    if existing and not this.owner.owns(existing):
        logger.warning(
            "%s: ConfigMap %s is not ours, so there is no report", this.owner.names, name
        )
        return
    await this.kube.delete(CONFIG_MAPS, name)
    await this.kube.create(CONFIG_MAPS, config_map)
