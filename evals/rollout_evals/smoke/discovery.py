"""Finding the packages that have `build_agent()`, by reading them. Nothing is imported."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rollout_evals.agents.python.importing import BUILDER

_INIT = "__init__.py"
_NEVER = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
# Unless one is a package: an agent may well be called `build`.
_COPIES = {"build", "dist"}
_TESTS = {"tests", "test"}
_ENVIRONMENT_FILES = ("pyvenv.cfg", "conda-meta")
_IMPORT = re.compile(rb"^\s*(?:from|import)\s+([\w.]+(?:, *[\w.]+)*)", re.MULTILINE)
_STAR = re.compile(rb"import\s+\*")


@dataclass(frozen=True)
class Found:
    name: str
    path: Path
    """A package's folder, or a module's file."""

    def imports(self) -> Iterator[str]:
        for file in self.path.rglob("*.py") if self.path.is_dir() else [self.path]:
            with contextlib.suppress(OSError):
                for names in _IMPORT.findall(file.read_bytes()):
                    yield from map(str.strip, names.decode().split(","))


def find_agents(root: Path) -> list[Found]:
    """Raises OSError for a folder or file that cannot be read, which might hide an agent."""
    root = root.resolve()
    sources = _Sources([root] if root.is_file() else list(_python_files(root)))
    packages = [file for file in sources.files if file.name == _INIT and sources.exports(file)]
    modules = [file for file in sources.files if file.name != _INIT and sources.defines(file)]
    covered = {origin for package in packages for origin in sources.origins(package)}
    paths = [
        file.parent if file.name == _INIT else file
        for file in packages + modules
        if file not in covered
    ]
    return [
        Found(path.name if path == root else Path(os.path.relpath(path, root)).as_posix(), path)
        for path in sorted(paths)
    ]


def _python_files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for place, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(place)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_skipped(Path(place, name)))
        named = (Path(place, name) for name in files if name.endswith(".py"))
        yield from (file for file in named if _is_source(file))


def _is_source(file: Path) -> bool:
    return not file.name.startswith((".", "test_", "conftest.")) and file.is_file()


def _is_skipped(folder: Path) -> bool:
    name = folder.name
    if name in _COPIES:
        return not any((folder / file).exists() for file in (_INIT, "agent.py"))
    if name.startswith(".") or name in _NEVER | _TESTS:
        return True
    return any((folder / file).exists() for file in _ENVIRONMENT_FILES)


class _Sources:
    def __init__(self, files: list[Path]) -> None:
        self._statements: dict[Path, list[ast.AST]] = {}
        self._unparsable: set[Path] = set()
        for file in files:
            source = file.read_bytes()
            # Without NULs, so that a file saved as UTF-16 is found, and then fails to import.
            if BUILDER.encode() in source.replace(b"\0", b"") or _STAR.search(source):
                self._parse(file, source)
        self.files = list(self._statements)

    def _parse(self, file: Path, source: bytes) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                self._statements[file] = list(_top_level(ast.parse(source)))
        except (SyntaxError, ValueError, RecursionError):
            self._statements[file] = []
            sign = BUILDER if file.name == _INIT else f"def {BUILDER}"
            if sign.encode() in source.replace(b"\0", b""):
                self._unparsable.add(file)

    def defines(self, file: Path) -> bool:
        """One that needs arguments is a factory that agents share."""
        return file in self._unparsable or any(
            isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            and node.name == BUILDER
            and not _needs_arguments(node.args)
            for node in self._statements[file]
        )

    def exports(self, package: Path) -> bool:
        return any(map(self._binds, (package, *self.origins(package))))

    def _binds(self, file: Path) -> bool:
        for node in self._statements[file]:
            match node:
                case (
                    ast.FunctionDef(name=name)
                    | ast.AsyncFunctionDef(name=name)
                    | ast.Name(id=name, ctx=ast.Store())
                    | ast.Constant(value=str(name))  # In `__all__`, with a lazy `__getattr__`.
                ) if name == BUILDER:
                    return True
                case ast.ImportFrom(names=names) if any(_is_builder(each) for each in names):
                    return True
        return file in self._unparsable

    def origins(self, package: Path) -> set[Path]:
        """The files from which it takes its builder."""
        found: set[Path] = set()
        if package in self._unparsable:
            return {file for file in self.files if file.parent == package.parent} - {package}
        waiting = [package]
        while waiting:
            for origin in set(self._imported_by(waiting.pop())) - found - {package}:
                found.add(origin)
                waiting.append(origin)
        return found

    def _imported_by(self, file: Path) -> Iterator[Path]:
        for node in self._statements[file]:
            if isinstance(node, ast.ImportFrom) and any(
                each.name in (BUILDER, "*") for each in node.names
            ):
                starts = file.parents[node.level - 1 : node.level] if node.level else file.parents
                for start in starts:
                    module = start.joinpath(*(node.module or "").split("."))
                    files = (module / _INIT, module.parent / f"{module.name}.py")
                    yield from (each for each in files if each in self._statements)


def _is_builder(imported: ast.alias) -> bool:
    return (imported.asname or imported.name) == BUILDER


def _needs_arguments(arguments: ast.arguments) -> bool:
    positional = len(arguments.posonlyargs) + len(arguments.args)
    return positional > len(arguments.defaults) or None in arguments.kw_defaults


def _top_level(tree: ast.AST) -> Iterator[ast.AST]:
    """What runs on import, which includes the bodies of `if` and `try`."""
    for node in ast.iter_child_nodes(tree):
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _top_level(node)
