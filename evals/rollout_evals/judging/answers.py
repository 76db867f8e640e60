"""Finding the judge's own score in what it wrote. In doubt, there is none."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, ValidationError

from rollout_api.model import Stored

_LONGEST_ANSWER = 64 * 1024
_LONGEST_REASON = 2000
_OBJECT_START = re.compile(r'\{\s*"')
_NUMBER = re.compile(r"[0-9]*\.?[0-9]+")
_A_SCORE = re.compile(r"score\W*[0-9]", re.IGNORECASE)
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")


class Answer(Stored):
    score: Annotated[float, Field(strict=True, ge=0, le=1)]
    reason: str


class UnreadableError(Exception):
    """The message holds none of the judge's words."""


def read_answer(text: str, judged: str) -> Answer:
    """`judged` is the data that the judge was shown, which may hold scores of its own."""
    if len(text) > _LONGEST_ANSWER:
        raise UnreadableError("the judge's answer is too long")
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2]
    found = [(each, end) for each, end in _objects(text) if "score" in each]
    if found and _A_SCORE.search(judged := _unescaped(judged)):
        letters = _letters(judged)
        # A judge may reword what it quotes, so only its last word counts here.
        found = [
            (each, end)
            for each, end in found
            if not text[end:].strip("` \r\n")
            and _letters(str(each.get("reason", ""))) not in letters
        ]
        if not found:
            raise UnreadableError("the judge's score cannot be told from one in the judged text")
    if not found:
        raise UnreadableError("the judge's answer is not JSON with a score")
    answers = [_validated(each) for each, _ in found]
    if len({answer.score for answer in answers}) > 1:
        raise UnreadableError("the judge gave more than one score")
    return answers[-1]


def _objects(text: str) -> Iterator[tuple[dict[str, Any], int]]:
    """The outermost JSON objects, each with where it ends."""
    decoder = json.JSONDecoder(object_pairs_hook=_fields, strict=False)
    at = 0
    while start := _OBJECT_START.search(text, at):
        try:
            value, at = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            at = max(error.pos, start.end())
        except (ValueError, RecursionError):
            return
        else:
            yield value, at


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if sum(name.lower() == "score" for name, _ in pairs) > 1:
        raise UnreadableError("the judge gave more than one score")
    return {name.lower(): value for name, value in pairs}


def _validated(fields: dict[str, Any]) -> Answer:
    score, reason = fields["score"], fields.get("reason")
    if not isinstance(reason, str) or not reason.strip():
        raise UnreadableError("the judge gave no reason")
    if isinstance(score, str) and _NUMBER.fullmatch(score):
        score = float(score)
    try:
        kept = reason.strip()[:_LONGEST_REASON].encode(errors="replace").decode()
        return Answer(score=score, reason=kept)
    except ValidationError:
        raise UnreadableError("the judge's score is not a number from 0 to 1") from None


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)


def _letters(text: str) -> str:
    return re.sub(r"\W", "", _unescaped(text)).casefold()
