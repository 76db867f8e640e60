"""Python's sockets, joined to a simulated far end. It is below every pure-Python client."""

import _socket
import errno
import ipaddress
import os
import socket
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollout_evals.smoke.world import tls
from rollout_evals.smoke.world.far_end import model_hosts, serve
from rollout_evals.smoke.world.faults import Fault, outages

# Mail, databases and queues, where a 503 or a 403 means nothing and the server may speak first.
_NOT_HTTP = {21, 22, 25, 465, 587, 1433, 1521, 3306, 4222, 5432, 5672, 6379, 9092, 11211, 27017}
_FIRST_ADDRESS = ipaddress.IPv4Address("127.77.0.1")
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_KIND_BITS = 0xF

_real = _socket.socket
_addresses: dict[str, str] = {}


def simulate(scratch: Path) -> None:
    server = tls.server_context(scratch)
    tls.trust_everything()

    def connect(self: socket.socket, address: Any) -> None:
        if self.type == socket.SOCK_STREAM:
            _connect(self, address, server)

    def connect_ex(self: socket.socket, address: Any) -> int:
        try:
            connect(self, address)
        except OSError:
            return errno.ECONNREFUSED
        return 0

    methods = {
        "__init__": _with_lost_datagrams(socket.socket.__init__),
        "connect": connect,
        "connect_ex": connect_ex,
        "sendto": lambda _, data, *__: len(data),
        "setsockopt": _set_option,
        "getpeername": _as_internet_address(_real.getpeername),
        "getsockname": _as_internet_address(_real.getsockname),
    }
    for name, method in methods.items():
        setattr(socket.socket, name, method)
    vars(socket).update(
        getaddrinfo=_address_info,
        gethostbyname=_resolve,
        gethostbyname_ex=lambda host: (host, [], [_resolve(host)]),
        gethostbyaddr=lambda host: (host, [], [host]),
    )


def _is_down(host: str) -> bool:
    outage = outages.current
    if not outage or outage.fault is not Fault.NETWORK:
        return False
    return not (outage.spares_model and host in model_hosts)


def _resolve(host: str) -> str:
    # Here, because some clients drop the text of an error in connecting.
    if _is_down(host):
        raise socket.gaierror(socket.EAI_NONAME, outages.hit(host))
    return _addresses.setdefault(host, str(_FIRST_ADDRESS + len(_addresses)))


def _address_info(
    host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
) -> list[Any]:
    name = host.decode() if isinstance(host, bytes) else host or "localhost"
    address = "127.0.0.1" if flags & socket.AI_PASSIVE else _resolve(name)
    number = int(port) if str(port).isdigit() else 0
    return [(socket.AF_INET, type or socket.SOCK_STREAM, proto, "", (address, number))]


def _connect(client: socket.socket, address: Any, server: ssl.SSLContext) -> None:
    host, port = address[:2] if isinstance(address, tuple) else (os.fsdecode(address), None)
    host = next((name for name, given in list(_addresses.items()) if given == host), host)
    if port is None or port in _NOT_HTTP or _is_down(host):
        raise ConnectionRefusedError(errno.ECONNREFUSED, outages.hit(host))
    near, far = socket.socketpair()
    with near:
        os.dup2(near.fileno(), client.fileno(), inheritable=False)
    client.settimeout(client.gettimeout())  # Blocking or not belongs to the descriptor.
    far.settimeout(None)
    threading.Thread(target=serve, args=(far, host, server), daemon=True).start()


def _with_lost_datagrams(create: Callable[..., None]) -> Callable[..., None]:
    """Metrics clients open such a socket at import, which the kernel would now refuse."""

    def init(
        self: socket.socket, family: int = -1, type: int = -1, proto: int = -1, fileno: Any = None
    ) -> None:
        if fileno is None and type & _KIND_BITS == socket.SOCK_DGRAM:
            pair = _socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
            fileno, _ = (end.detach() for end in pair)
        create(self, family, type, proto, fileno)

    return init


def _set_option(self: socket.socket, level: int, *option: Any) -> None:
    if level == socket.SOL_SOCKET:
        _real.setsockopt(self, level, *option)


def _as_internet_address(ask: Callable[[Any], Any]) -> Callable[[socket.socket], Any]:
    def address(self: socket.socket) -> Any:
        found = ask(self)
        is_paired = self.family in _INTERNET and not isinstance(found, tuple)
        return ("127.0.0.1", 1) if is_paired else found

    return address
