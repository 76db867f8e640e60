"""The little of NATS's protocol that the proxy reads: INFO, CONNECT, and where a payload ends."""

import asyncio
import json
from typing import Any

LINE_LIMIT = 1 << 20
CHUNK = 1 << 16

Fields = dict[str, Any]


def read_fields(line: bytes, verb: bytes) -> Fields:
    """Raises ValueError unless the line is that verb and a JSON object."""
    fields = json.loads(line[len(verb) :]) if line[: len(verb)].upper() == verb else None
    if not isinstance(fields, dict):
        raise ValueError(f"expected {verb.decode()}")
    return fields


def write_fields(verb: bytes, fields: Fields) -> bytes:
    return b"%s %s\r\n" % (verb, json.dumps(fields, ensure_ascii=False).encode())


def disguised(info: Fields, host: str, port: int, cluster: list[int]) -> bytes:
    """A server's INFO, with no address but the proxy's, and no call for TLS."""
    hidden = ("ip", "ws_connect_urls", "tls_required", "tls_available", "tls_verify")
    shown = {name: value for name, value in info.items() if name not in hidden}
    in_url = f"[{host}]" if ":" in host else host
    urls = [f"{in_url}:{node}" for node in cluster]
    return write_fields(b"INFO", shown | {"host": host, "port": port, "connect_urls": urls})


def payload_length(line: bytes) -> int:
    """How many bytes follow this line of a server's. They may look like an INFO, and are not."""
    return int(line.split()[-1]) + 2 if line.startswith((b"MSG ", b"HMSG ")) else 0


async def send(writer: asyncio.StreamWriter, data: bytes) -> None:
    writer.write(data)
    await writer.drain()
