"""What a service is started with.

A service is a module with `serve(station)`, an async context manager that listens while it is open.
"""

from dataclasses import dataclass, field
from ipaddress import ip_address

from rollout_evals.chaos.proxy.current_fault import CurrentFault
from rollout_evals.chaos.proxy.event_log import EventLog


class SetupError(Exception):
    """The proxy cannot start. The message is printed, so it must not quote an upstream."""


@dataclass(frozen=True)
class Station:
    host: str
    """The pod's address."""
    ports: tuple[int, ...]
    upstream: str = field(repr=False)
    fault: CurrentFault
    log: EventLog

    def admits(self, peer: str | None) -> bool:
        """Only the pod itself: to others, the proxy would be a way round network policies."""
        try:
            address = ip_address(peer or "")
        except ValueError:
            return False
        return address.is_loopback or address == ip_address(self.host)
