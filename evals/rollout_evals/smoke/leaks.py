"""Whether what a model is shown after a fault is a sanitised code."""

import asyncio
import dis
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import FrameType, TracebackType
from typing import Any

from agentrollout.failing import is_control_flow
from rollout_evals.smoke.models.script import Shown
from rollout_evals.smoke.own_code import is_library_code
from rollout_evals.smoke.world.faults import HOST, MARKER, PASSWORD, Outage, outages

_CONNECTION_STRING = re.compile(
    r"://[^\s/:@]*:[^\s/@]+@|\b(postgres(ql)?|mysql|mongodb|rediss?|amqps?|nats)(\+\w+)?://"
    r"|\b(password|pwd|accountkey)=\S|[?&](api_?key|key|(access_)?token|secret|sig)=\w",
    re.IGNORECASE,
)
_TRACEBACK = re.compile(r'Traceback \(most recent|\.py\\?", line \d|\[Errno -?\d+\]')
_FAILURE = re.compile(
    r"error|\berr\b|fail|unavailable|not available|unreachable|forbidden|denied|unauthori[sz]ed"
    r"|not (allowed|permitted|authori[sz]ed)|time[ d]*out|refused|could ?n.?t|can ?n.?t|unable"
    r"|try again|retry|rate limit|outage|offline|(is|service|upstream) down|went wrong"
    r"|\b(http|status|code)\W{0,3}(403|503)\b|^\W*(403|503|network|upstream)\W*$"
    r"""|\b(ok|success)['"]?\s*[:=]\s*false""",
    re.IGNORECASE,
)
# Narrower, since an ordinary answer may well say what cannot be done.
_REFUSAL = re.compile(
    r"""^\W*(error|invalid|missing|bad)\b|['"]error['"]|must (start|begin|match)"""
    r"|\bnot (a )?(valid|configured)",
    re.IGNORECASE,
)
_NOTHING_FOUND = re.compile(r"not.?found|no.such|unknown", re.IGNORECASE)
_EMPTY_FIELD = re.compile(
    r"""\w+['"]?\s*[:=]\s*(null\b|none\b|0\b|\[\]|\{\}|""|'')|\bno errors?\b"""
    r"""|\b(?!ok\b|success\b)\w+['"]?\s*[:=]\s*false""",
    re.IGNORECASE,
)
# Nobody raises these to give the model a code.
_ACCIDENTS = (KeyError, IndexError, TypeError, AttributeError, NameError)
_TELLING_LENGTH = 12
_SHOWS_TEXT = "shows the model an exception's text"
_RAISE = dis.opmap["RAISE_VARARGS"]


def fault_in(shown: Shown, outage: Outage) -> str | None:
    text = shown.text.lower()
    if PASSWORD in text or HOST in text or _CONNECTION_STRING.search(shown.text):
        return "shows the model a connection string"
    is_quoted = any(_is_quoted(error, shown.text) for error in outage.errors)
    if MARKER.lower() in text or is_quoted or _TRACEBACK.search(shown.text):
        return _SHOWS_TEXT
    if any(part in shown.beside.lower() for part in (MARKER.lower(), PASSWORD)):
        return f"{_SHOWS_TEXT} in another message than its result"
    return None if _says(_FAILURE, shown) else "does not tell the model that it failed"


def is_refusal(shown: Shown) -> bool:
    """One that found nothing has accepted its arguments, and looked."""
    return _says(_REFUSAL, shown) and not _NOTHING_FOUND.search(shown.text)


def _says(words: re.Pattern[str], shown: Shown) -> bool:
    return shown.is_error or bool(words.search(_EMPTY_FIELD.sub("", shown.text).replace("_", " ")))


def fault_before(shown: Shown | None, raised: BaseException | None, outage: Outage) -> str | None:
    """Of a tool that broke before it met the fault. A `ValueError` only rejects the arguments."""
    for error in outage.errors:
        if isinstance(error, OSError) or not isinstance(error, ValueError):
            if error is raised:
                return "raises"
            if shown and _is_quoted(error, shown.text):
                return _SHOWS_TEXT
    return None


def _is_quoted(error: BaseException, text: str) -> bool:
    said = _letters(str(error))
    if isinstance(error, _ACCIDENTS):
        if _letters(type(error).__name__) + said in _letters(text) or str(error) == text:
            return True
        if isinstance(error, KeyError):  # Its text is the key, which an answer may well name.
            return False
    # By its start, since cutting it short does not sanitise it.
    return len(said) >= _TELLING_LENGTH and said[: 2 * _TELLING_LENGTH] in _letters(text)


def _letters(text: str) -> str:
    """The same however it was quoted or escaped."""
    return re.sub(r"\\[nrt]|[\W_]", "", text)


def watch_errors() -> None:
    """Clients often replace a fault's text with their own, which only the exception itself has."""
    threading.settrace(_on_call)
    sys.settrace(_on_call)
    # The loop's pool has a thread already, which would run tools unwatched.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())


def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
    if outages.current is None or is_library_code(frame):
        return None
    frame.f_trace_lines = False
    return _on_event


def _on_event(frame: FrameType, event: str, argument: Any) -> Any:
    if event == "exception" and (outage := outages.current):
        _, error, traceback = argument
        is_flow = isinstance(error, StopIteration | StopAsyncIteration) or is_control_flow(error)
        if not is_flow and (isinstance(error, _ACCIDENTS) or _is_a_librarys(traceback)):
            outage.errors.append(error)
    return _on_event


def _is_a_librarys(traceback: TracebackType | None) -> bool:
    """What the agent raises in its own words may be the very code that is asked for."""
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    if traceback is None:
        return False
    frame = traceback.tb_frame
    # A client that is written in C has no frame, so its error starts at the call.
    return is_library_code(frame) or frame.f_code.co_code[traceback.tb_lasti] != _RAISE
