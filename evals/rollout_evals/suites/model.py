"""The suite's file format."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from agentrollout.contract import HEADER_PREFIX
from rollout_analyzers.rules import MAX_RULES
from rollout_api.model import Duration, Model

MAX_SCENARIOS = 10_000
MAX_TRIALS = 100_000
MAX_CRITERIA = 20
FAITHFULNESS = "faithfulness"
BUILT_IN_CRITERIA = (FAITHFULNESS, "relevancy")


def as_name(text: str) -> str:
    return text.replace("\N{NO-BREAK SPACE}", " ")


def _check_name(name: str) -> str:
    name = as_name(name)
    # Emoji and several scripts need the joiners.
    if not name.strip() or not re.sub("[\u200c\u200d]", "", name).isprintable():
        raise ValueError("must be one line of visible text")
    return name


def _check_header_name(name: str) -> str:
    if not re.fullmatch(r"[-!#$%&'*+.^_`|~0-9A-Za-z]{1,256}", name):
        raise ValueError("is not a header's name: use ASCII letters, digits and -, with no space")
    if name.lower().startswith(("nats-", HEADER_PREFIX.lower())):
        raise ValueError(f"is reserved, like all that start with Nats- or {HEADER_PREFIX}")
    return name


def _check_header_value(value: str) -> str:
    if not value.isprintable() or value != value.strip():
        raise ValueError("must be one line, with no space at either end")
    return value


def _check_timeout(timeout: timedelta) -> timedelta:
    if not timedelta(0) < timeout <= timedelta(hours=24):
        raise ValueError("must be more than 0s and at most 24h")
    return timeout


Name = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_check_name)]
Share = Annotated[float, Field(ge=0, le=1)]
Rules = Annotated[dict[Name, str], Field(max_length=MAX_RULES)]
Headers = dict[
    Annotated[str, AfterValidator(_check_header_name)],
    Annotated[str, Field(max_length=4096), AfterValidator(_check_header_value)],
]
_ONE_OR_MORE = BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
ExpectedOutcome = Literal["completed", "failed", "escalated"]


class Criterion(Model):
    """What a judge scores from 0 to 1."""

    name: Name
    rubric: str | None = None
    """What a good answer is. `faithfulness` and `relevancy` have their own."""
    threshold: Share = 0.7


class Judging(Model):
    model: Name
    """The endpoint is never in the suite, so that an edit cannot send a key elsewhere."""
    criteria: tuple[Criterion, ...] = tuple(Criterion(name=name) for name in BUILT_IN_CRITERIA)
    min_kappa: Share = 0.6
    """The least agreement with your labels at which a criterion may stop a rollout."""


class Message(Model):
    role: Literal["user", "assistant"]
    content: str


class Scenario(Model):
    name: Name
    input: Any
    """The task's payload: text as it is, and anything else as JSON."""
    conversation: tuple[Message, ...] = ()
    """What was said before `input`, which is then one prompt."""
    headers: Headers = {}
    context: Annotated[tuple[str, ...] | None, _ONE_OR_MORE] = None
    """What faithfulness is judged against, where the result has no `context` of its own."""
    expected: Any = None
    """For its rules to read, and shown to a rubric's judge as the reference."""
    outcome: Annotated[tuple[ExpectedOutcome, ...], _ONE_OR_MORE] = ("completed",)
    """The outcomes that pass. `errored` never does."""
    rules: Rules = {}
    """CEL, by name, for this scenario alone."""
    criteria: Annotated[tuple[Name, ...] | None, _ONE_OR_MORE] = None
    """Those of the judge's criteria that apply to it. By default, all."""

    def is_judged_on(self, criterion: str) -> bool:
        return self.criteria is None or criterion in self.criteria


class Price(Model):
    """Of a million tokens."""

    input: Annotated[float, Field(ge=0, le=1e9)]
    output: Annotated[float, Field(ge=0, le=1e9)]


class Prices(Model):
    agent: Price | None = None
    judge: Price | None = None


class SuiteFile(Model):
    name: Name | None = None
    agent: str | None = None
    """The Python agent: a package's folder from the suite's, or `module:function`."""
    agent_model: Name | None = None
    """Where results do not name their `model`."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema. In the file it may also be the name of a file beside the suite."""
    rules: Rules = {}
    """CEL, by name. They hold for every scenario, and for every shadow and canary result."""
    judge: Judging | None = None
    scenarios: tuple[Scenario, ...] = ()
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    retries: Annotated[int, Field(ge=0, le=5)] = 0
    """How often a run that failed is tried again."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    timeout: Annotated[Duration, AfterValidator(_check_timeout)] = timedelta(minutes=2)
    """For one run of one scenario."""
    min_pass_rate: Share = 1.0
    prices: Prices = Prices()
