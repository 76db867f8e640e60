"""Dummies for the environment variables that an agent's own code needs, and that are not set."""

import os
import re
import sys
from typing import Any

from rollout_evals.smoke.own_code import is_library_code

_STORES = {
    r"(DATABASE|DB|POSTGRES|PG)_UR[LI]$|DSN$": "postgresql://db.smoke.test/smoke",
    r"REDIS_UR[LI]$": "redis://cache.smoke.test",
}
_SERVICES = {
    r"(UR[LI]|ENDPOINT|API_BASE|WEBHOOK)$": "https://service.smoke.test",
    r"(KEY|TOKEN|SECRET)$": "smoke",
}
_ANY_OTHER = "1001"


def supply_missing() -> None:
    environ: Any = type(os.environ)
    read = environ.__getitem__

    def required(self: Any, name: Any) -> Any:
        try:
            return read(self, name)
        except KeyError:
            if not _is_the_agent_asking(self):
                raise
        return _dummy(name, _STORES | _SERVICES) or _ANY_OTHER

    def optional(self: Any, key: Any, default: Any = None) -> Any:
        try:
            return read(self, key)
        except KeyError:
            # A store that may be left out is connected to as soon as it is named.
            if default or not _is_the_agent_asking(self) or _dummy(key, _STORES):
                return default
        return _dummy(key, _SERVICES) or default

    environ.__getitem__, environ.get = required, optional


def _is_the_agent_asking(variables: object) -> bool:
    caller = sys._getframe(2)
    if caller.f_code is os.getenv.__code__:
        caller = sys._getframe(3)
    return variables is os.environ and not is_library_code(caller)


def _dummy(name: str, by_ending: dict[str, str]) -> str | None:
    return next((value for ending, value in by_ending.items() if re.search(ending, name)), None)
