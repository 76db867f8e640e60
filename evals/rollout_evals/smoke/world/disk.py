"""Keeping an agent from changing files, and from starting programs that might."""

import builtins
import errno
import hashlib
import io
import os
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from rollout_evals.smoke.world.faults import outages

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events, and which of their arguments are changed.
_CHANGES = {
    "os.chmod": (0,),
    "os.chown": (0,),
    "os.link": (0, 1),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "os.utime": (0,),
    "shutil.rmtree": (0,),
}
_PROGRAMS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork"}
_BY_DESCRIPTOR = {"os.remove", "os.rmdir"}


def protect_disk(scratch: Path) -> None:
    """`open` and SQLite get a copy of a file that they may change. Other changes are refused."""
    sys.dont_write_bytecode = True
    (scratch / "tmp").mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch / "tmp")
    disk = _Disk(scratch)
    vars(builtins)["open"] = vars(io)["open"] = disk.open
    vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = disk.connect
    vars(os)["mkdir"] = disk.mkdir
    sys.addaudithook(disk.audit)


class _Disk:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._copies: dict[str, Path] = {}
        self._open, self._connect, self._mkdir = io.open, sqlite3.connect, os.mkdir

    def open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        return self._open(self._place(file, bool(set(mode) & set("wax+"))), mode, *args, **kwargs)

    def connect(self, database: Any, *args: Any, **kwargs: Any) -> Any:
        name = os.fsdecode(database)
        path = unquote(urlsplit(name).path) if name.startswith("file:") else name
        if path not in ("", ":memory:") and "mode=memory" not in name:
            database = self._place(path, writes=True)
        return self._connect(database, *args, **kwargs)

    def mkdir(self, path: Any, *args: Any, **kwargs: Any) -> None:
        if not self._is_real(path):
            self._mkdir(path, *args, **kwargs)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _PROGRAMS:
            raise OSError(errno.EIO, outages.hit("another program"))
        if event == "open":
            changed = (0,) if arguments[2] & _WRITING else ()
        elif event in _BY_DESCRIPTOR and arguments[1] != -1:
            return  # `shutil.rmtree` at work, on a folder that it was allowed.
        else:
            changed = _CHANGES.get(event, ())  # type: ignore[assignment]
        for index in changed:
            if self._is_real(arguments[index]):
                cause = "A smoke check lets no file be changed"
                raise PermissionError(errno.EROFS, cause, arguments[index])

    def _is_real(self, file: Any) -> bool:
        if isinstance(file, int):
            return False
        path = Path(os.fsdecode(file))
        is_device = str(path) in (os.devnull, "/dev/stdout", "/dev/stderr")
        return not is_device and not path.resolve().is_relative_to(self._scratch)

    def _place(self, file: Any, writes: bool) -> Any:
        if not (writes or self._copies) or not self._is_real(file):
            return file
        real = os.path.realpath(os.fsdecode(file))
        if writes and real not in self._copies:
            copy = self._scratch / hashlib.sha256(os.fsencode(real)).hexdigest()
            if Path(real).is_file():
                shutil.copyfile(real, copy)
            self._copies[real] = copy
        return self._copies.get(real, file)
