"""Importing a user's package or module from where it lies, without installing it."""

import contextlib
import importlib
import itertools
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

BUILDER = "build_agent"

_PROJECT_FILES = ("pyproject.toml", "setup.py", ".git")
_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+(\.+)", re.MULTILINE)


class AgentLoadError(Exception):
    """There is no agent where one was named. The message says why."""


def described(error: BaseException) -> str:
    if isinstance(error, AgentLoadError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def import_path(path: Path) -> ModuleType:
    """`path` is a package's folder or a module's file."""
    path = path.resolve()
    root = _import_root(path)
    name = ".".join(path.relative_to(root).parts).removesuffix(".py")
    # Code that agents share lies beside them, or further up in their project.
    sys.path.extend(str(up) for up in _up_to_project(root) if str(up) not in sys.path)
    return import_from(root, name)


def import_from(root: Path, name: str) -> ModuleType:
    top = name.partition(".")[0]
    if (root / top).is_dir() or (root / f"{top}.py").is_file():
        _forget_namesake(top, root)
    with contextlib.suppress(ValueError):
        sys.path.remove(str(root))
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    return importlib.import_module(name)


def _forget_namesake(top: str, root: Path) -> None:
    loaded = sys.modules.get(top)
    if loaded is None:
        return
    places = [*getattr(loaded, "__path__", ()), getattr(loaded, "__file__", None)]
    found = [Path(place).resolve() for place in places if place]
    if root in (place.parent for place in found):
        return
    libraries = Path(sysconfig.get_path("purelib")).resolve()
    if top in sys.stdlib_module_names or any(p.is_relative_to(libraries) for p in found):
        raise AgentLoadError(f"{root / top} has the name of a library that is in use. Rename it.")
    for name in [name for name in sys.modules if name.partition(".")[0] == top]:
        del sys.modules[name]


def _import_root(path: Path) -> Path:
    """No file marks a namespace package, so the code's own imports say where its name starts."""
    folder = path if path.is_dir() else path.parent
    source = b"\n".join(file.read_bytes() for file in folder.glob("*.py") if file.is_file())
    depth = max(map(len, _RELATIVE_IMPORT.findall(source)), default=0)
    root = path.parent
    for height, above in enumerate((folder, *folder.parents), start=1):
        if above == above.parent:
            break
        dotted = ".".join(folder.relative_to(above.parent).parts)
        is_named = re.search(rb"(from|import)\s+%b\b" % re.escape(dotted.encode()), source)
        is_package = (above / "__init__.py").is_file() and above in (root, path)
        # `import support` in support/run.py means support/support.py, if there is one.
        is_shadowed = (above / above.name).is_dir() or (above / f"{above.name}.py").is_file()
        if is_package or height <= depth or (is_named and not is_shadowed):
            root = above.parent
    return root


def _up_to_project(root: Path) -> Iterator[Path]:
    folders = (root, *root.parents)
    for height, folder in enumerate(folders, start=1):
        if any((folder / name).exists() for name in _PROJECT_FILES):
            yield from itertools.islice(folders, height)
            if (folder / "src").is_dir():
                yield folder / "src"
            return
