"""Verdicts on disk, one to a file, so that parallel jobs need no lock."""

import asyncio
import contextlib
import hashlib
import tempfile
from pathlib import Path


class FileCache:
    """A damaged entry is a miss, and a folder that cannot be written is no cache."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    async def get(self, key: str) -> bytes | None:
        return await asyncio.to_thread(self._read, key)

    async def put(self, key: str, value: bytes) -> None:
        await asyncio.to_thread(self._write, key, value)

    def _read(self, key: str) -> bytes | None:
        try:
            checksum, _, value = (self._directory / key).read_bytes().partition(b"\n")
        except OSError:
            return None
        return value if checksum == _checksum(key, value) else None

    def _write(self, key: str, value: bytes) -> None:
        with contextlib.suppress(OSError):
            # Private, because a judge's reasons quote what was judged.
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._directory, prefix=".") as partial:
                partial.write(_checksum(key, value) + b"\n" + value)
                partial.flush()
                Path(partial.name).replace(self._directory / key)


def _checksum(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).hexdigest().encode()
