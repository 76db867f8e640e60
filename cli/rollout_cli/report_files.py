"""The files that a command writes its reports to, which are checked before the work starts."""

import errno
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from rollout_cli.errors import InputError


class ReportFiles:
    def __init__(self, paths: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
        """`paths` is by form, which is also the name of the option."""
        self._paths = {form: path for form, path in paths.items() if path}
        taken = {os.path.realpath(path): "an input" for path in inputs if path}
        for form, path in self._paths.items():
            if owner := taken.get(real := os.path.realpath(path)):
                raise InputError(f"--{form} {path} would overwrite {owner}.")
            taken[real] = f"the report of --{form}"
            if path == Path("-"):
                raise InputError(f"--{form} takes a file. For standard output, pass -o {form}.")
            try:
                _try_writing(path)
            except OSError as error:
                raise InputError(_cannot_write(form, path, error)) from None

    def write(self, text_of: Callable[[str], str]) -> None:
        """One that fails does not cost the others."""
        faults = []
        for form, path in self._paths.items():
            try:
                path.write_text(text_of(form), encoding="utf-8")
            except OSError as error:
                faults.append(_cannot_write(form, path, error))
        if faults:
            raise InputError(" ".join(faults))


def _try_writing(path: Path) -> None:
    """Leaves the file as it was, or absent."""
    if not path.exists():
        path.touch()
        path.unlink()
    elif path.is_file() or path.is_dir():
        path.open("a").close()
    elif not os.access(path, os.W_OK):  # Opening a named pipe would end its reader.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _cannot_write(form: str, path: Path, error: OSError) -> str:
    cause = "Its folder does not exist" if error.errno == errno.ENOENT else error.strerror
    return f"--{form} {path} cannot be written. {cause}."
