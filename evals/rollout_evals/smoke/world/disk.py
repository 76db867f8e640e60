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
from collections.abc import Callable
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
_MOVING = ("rename", "replace")
_LOOKING = ("stat", "lstat", "access", "listdir", "scandir")
_REDIRECTED = (*_MOVING, *_LOOKING, "open", "mkdir", "chmod", "remove", "unlink", "rmdir")


def protect_disk(scratch: Path) -> None:
    """What is written goes to a copy in `scratch`. Any other change is refused."""
    sys.dont_write_bytecode = True
    (scratch / "tmp").mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch / "tmp")
    disk = _Disk(scratch)
    vars(builtins)["open"] = vars(io)["open"] = disk.open
    vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = disk.connect
    vars(os).update({name: disk.redirected(name) for name in _REDIRECTED})
    sys.addaudithook(disk.audit)


class _Disk:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._copies: dict[Path, Path] = {}
        self._open, self._connect = io.open, sqlite3.connect

    def open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        return self._open(self._place(file, bool(set(mode) & set("wax+"))), mode, *args, **kwargs)

    def connect(self, database: Any, *args: Any, **kwargs: Any) -> Any:
        name = os.fsdecode(database)
        path = unquote(urlsplit(name).path) if name.startswith("file:") else name
        if path not in ("", ":memory:") and "mode=memory" not in name:
            database = self._place(path, writes=True)
        return self._connect(database, *args, **kwargs)

    def redirected(self, name: str) -> Callable[..., Any]:
        """One of the functions of `os` that take a path."""
        function = getattr(os, name)

        def call(*given: Any, **kwargs: Any) -> Any:
            if not given or kwargs.get("dir_fd") is not None:
                return function(*given, **kwargs)
            path, args = given[0], given[1:]
            if name == "mkdir" and os.path.lexists(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
            if name in _MOVING and args:
                args = (self._place(args[0], writes=True),)
            flags = (args[0] if args else kwargs["flags"]) if name == "open" else 0
            writes = name in ("mkdir", "chmod") or bool(flags & _WRITING)
            return function(self._place(path, writes), *args, **kwargs)

        return call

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

    def _place(self, file: Any, writes: bool = False) -> Any:
        """Its copy, which is made when it is first written to."""
        if isinstance(file, int | None) or not (writes or self._copies):
            return file
        path = Path(os.path.abspath(os.fsdecode(file)))  # noqa: PTH100 (resolving would recur)
        for above in (path, *path.parents):
            if above in self._copies:
                return self._copies[above] / path.relative_to(above)
        if not writes or not self._is_real(path) or path.is_dir():
            return file
        copy = self._scratch / hashlib.sha256(os.fsencode(path)).hexdigest()
        if path.is_file():
            shutil.copyfile(path, copy)
        self._copies[path] = copy
        return copy
