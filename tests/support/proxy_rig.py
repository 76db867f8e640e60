"""The fault proxy on the test's own event loop.

async with running_proxy(model=server.url) as proxy:
    proxy.arm("RateLimit", seconds=5)
    ...  # call proxy.url("model"), or proxy.ports["nats"]
    assert proxy.seen("Answered", faulted=True)
"""

from contextlib import asynccontextmanager

from rollout_evals.chaos.proxy.current_fault import CurrentFault
from rollout_evals.chaos.proxy.event_log import EventLog
from rollout_evals.chaos.proxy.protocol import Fault, Wiring
from rollout_evals.chaos.proxy.serving import serving
from rollout_sandbox.loopback import HOST, Port


class RunningProxy:
    def __init__(self, services):
        self.host, self.events, self._held = HOST, [], []
        ports = {
            each: [self._port() for _ in range(3 if each == "nats" else 1)] for each in services
        }
        self.wiring = Wiring(ports=ports, ready_port=self._port())
        self.ports = self.wiring.ports
        self.log = EventLog(self.events.append)
        self.fault = CurrentFault(self.log)

    def url(self, service):
        return f"http://{self.host}:{self.ports[service][0]}"

    def arm(self, kind, **settings):
        """None removes the fault."""
        self.fault.arm(kind and Fault(kind=kind, **settings))

    def seen(self, what, **fields):
        wanted = {"what": what, **fields}.items()
        return [event for event in self.events if wanted <= vars(event).items()]

    def _port(self):
        self._held.append(Port())
        return self._held[-1].number


@asynccontextmanager
async def running_proxy(**upstreams):
    proxy = RunningProxy(upstreams)
    async with serving(proxy.wiring, HOST, upstreams, proxy.fault, proxy.log):
        yield proxy
