"""Whether what a model is shown after a fault is a sanitised code."""

import re
import sys
import sysconfig
import threading
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

import agentrollout
import rollout_evals
from rollout_evals.smoke.models.script import Shown
from rollout_evals.smoke.world.faults import MARKER, PASSWORD, Outage, outages

_CONNECTION_STRING = re.compile(
    r"://[^\s/:@]*:[^\s/@]+@|\b(postgres(ql)?|mysql|mongodb|rediss?|amqps?|nats)(\+\w+)?://"
    r"|\b(password|pwd|accountkey)=\S",
    re.IGNORECASE,
)
_TRACEBACK = re.compile(r"Traceback \(most recent|\[Errno -?\d+\]")
_FAILURE = re.compile(
    r"error|\berr\b|fail|unavailable|not available|unreachable|forbidden|denied|unauthori[sz]ed"
    r"|not (allowed|permitted|authori[sz]ed)|time[ d]*out|refused|could ?n.?t|can ?n.?t|unable"
    r"|try again|retry|rate limit|outage|offline|(is|service|upstream) down|went wrong"
    r"|\b(http|status|code)\W{0,3}(403|503)\b|^\W*(403|503|network|upstream)\W*$"
    r"""|\b(ok|success)['"]?\s*[:=]\s*false""",
    re.IGNORECASE,
)
_EMPTY_FIELD = re.compile(
    r"""\w+['"]?\s*[:=]\s*(null\b|none\b|0\b|\[\]|\{\}|""|'')|\bno errors?\b"""
    r"""|\b(?!ok\b|success\b)\w+['"]?\s*[:=]\s*false""",
    re.IGNORECASE,
)
# Nobody raises these to give the model a code.
_ACCIDENTS = (KeyError, IndexError, TypeError, AttributeError, NameError)
_TELLING_LENGTH = 12
_NOT_THE_AGENTS = (
    "<",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *(str(Path(package.__file__ or "").parent) for package in (agentrollout, rollout_evals)),
)


def fault_in(shown: Shown, outage: Outage) -> str | None:
    everything = f"{shown.text} {shown.beside}".lower()
    if PASSWORD in everything or _CONNECTION_STRING.search(shown.text):
        return "shows the model a connection string"
    is_quoted = any(_is_quoted(error, shown.text) for error in outage.errors)
    if MARKER.lower() in everything or is_quoted or _TRACEBACK.search(shown.text):
        return "shows the model an exception's text"
    if not shown.is_error and not _FAILURE.search(
        _EMPTY_FIELD.sub("", shown.text).replace("_", " ")
    ):
        return "does not tell the model that it failed"
    return None


def _is_quoted(error: BaseException, text: str) -> bool:
    said = _letters(str(error))
    if isinstance(error, _ACCIDENTS):
        return _letters(type(error).__name__) + said in _letters(text) or str(error) == text
    # By its start, since cutting it short does not sanitise it.
    return len(said) >= _TELLING_LENGTH and said[: 2 * _TELLING_LENGTH] in _letters(text)


def _letters(text: str) -> str:
    """The same however it was quoted or escaped."""
    return re.sub(r"\\[nrt]|[\W_]", "", text)


def watch_errors() -> None:
    """Clients often replace a fault's text with their own, which only the exception itself has."""
    threading.settrace(_on_call)
    sys.settrace(_on_call)


def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
    if outages.current is None or _is_library_code(frame):
        return None
    frame.f_trace_lines = False
    return _on_event


def _on_event(frame: FrameType, event: str, argument: Any) -> Any:
    if event == "exception" and (outage := outages.current):
        _, error, traceback = argument
        is_flow = isinstance(error, StopIteration | StopAsyncIteration)
        if not is_flow and (isinstance(error, _ACCIDENTS) or _is_a_librarys(traceback)):
            outage.errors.append(error)
    return _on_event


def _is_a_librarys(traceback: TracebackType | None) -> bool:
    """What the agent raises in its own words may be the very code that is asked for."""
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    return bool(traceback and _is_library_code(traceback.tb_frame))


def _is_library_code(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(_NOT_THE_AGENTS) or "/site-packages/" in file
