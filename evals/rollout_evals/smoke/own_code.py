"""Telling an agent's own code from its libraries', and from ours."""

import sysconfig
from pathlib import Path
from types import FrameType

import agentrollout
import rollout_evals

_NOT_THE_AGENTS = (
    "<",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *(str(Path(package.__file__ or "").parent) for package in (agentrollout, rollout_evals)),
)


def is_library_code(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(_NOT_THE_AGENTS) or "/site-packages/" in file
