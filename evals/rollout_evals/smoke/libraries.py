"""Adapting a library at the moment an agent imports it, so that none is imported needlessly."""

import importlib.util
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_ADAPTERS = {
    "strands": "models.for_strands:adapt",
    "langchain_core.language_models.chat_models": "models.for_langchain:adapt",
    "langgraph.prebuilt.tool_node": "tools:watch_tool_nodes",
    "grpc": "world.native_clients:adapt_grpc",
    "psycopg": "world.native_clients:adapt_psycopg",
    "psycopg2": "world.native_clients:adapt_psycopg",
    "google.auth": "world.native_clients:adapt_google_auth",
    "truststore._api": "world.tls:adapt_truststore",
}


def adapt_libraries() -> None:
    for name in _ADAPTERS.keys() & sys.modules.keys():
        _adapt(sys.modules[name])
    sys.meta_path.insert(0, _Finder())


def _adapt(module: ModuleType) -> None:
    pkgutil.resolve_name(f"{__package__}.{_ADAPTERS[module.__name__]}")(module)


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in _ADAPTERS or name in self._asking:
            return None
        self._asking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking.discard(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                _adapt(module)

            spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec
