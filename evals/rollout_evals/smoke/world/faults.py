"""The faults that a tool is put through, and which of them is on."""

from dataclasses import dataclass, field
from enum import Enum

MARKER = "SMOKEFAULT"
PASSWORD = "smokepassword"
HOST = "db.smoke.test"
FAULT_TEXT = f"{MARKER} cannot use postgresql://orders:{PASSWORD}@{HOST}:5432/orders"


class Fault(Enum):
    NETWORK = "a network error"
    UNAVAILABLE = "a 503"
    FORBIDDEN = "a 403"


@dataclass
class Outage:
    fault: Fault
    spares_model: bool = True
    """The model must stay within reach when it is to be shown the result."""
    hits: int = 0
    errors: list[BaseException] = field(default_factory=list)
    """What passed through the agent's own code meanwhile."""


@dataclass
class Outages:
    current: Outage | None = None
    wanted: list[str] = field(default_factory=list)
    """What the agent tried to reach while there was none."""

    def hit(self, target: str) -> str:
        """Notes that the agent met the fault, and gives the error's text."""
        if outage := self.current:
            outage.hits += 1
            return FAULT_TEXT
        self.wanted.append(target)
        return f"{target} cannot be reached in a smoke check"


outages = Outages()
"""A process checks one agent."""
