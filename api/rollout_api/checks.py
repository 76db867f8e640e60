"""The optional first stage: a suite of scenarios, whose rules then apply to real tasks too."""

from typing import Annotated

from rollout_api.isolation import ObjectName
from rollout_api.model import DnsLabel, Model, matching

ConfigMapKey = Annotated[
    str, matching(r"^[-._a-zA-Z0-9]+$", 253, "must be a key of the ConfigMap, such as suite.yaml")
]
LiteralSubject = Annotated[
    str,
    matching(
        r"^([^\x00-\x20\x7f.*>]+\.)*[^\x00-\x20\x7f.*>]+$",
        255,
        "must be a NATS subject without spaces or wildcards, such as tasks.support.new",
    ),
]


class Checks(Model):
    """Run a suite against an isolated candidate before it gets a real task."""

    config_map: ObjectName
    """Holds the suite, its calibration and the files that it names. No part of the revision."""
    suite: ConfigMapKey = "suite.yaml"
    """The suite's key in it."""
    judge: DnsLabel = "default"
    """A judge connection named in the operator's configuration, if the suite has criteria."""
    subject: LiteralSubject | None = None
    """What the agent is told that the scenarios were published to. Nothing is published there."""
