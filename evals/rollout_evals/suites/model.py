"""The suite's file format."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

from rollout_api.model import Duration, Model

Name = Annotated[str, Field(min_length=1, max_length=100)]
Share = Annotated[float, Field(ge=0, le=1)]


class Criterion(Model):
    """What a judge scores from 0 to 1."""

    name: Name
    rubric: str | None = None
    """What a good answer is. `faithfulness` and `relevancy` have their own."""
    threshold: Share = 0.7


class Judging(Model):
    model: Name
    """The endpoint is never in the suite, so that an edit cannot send a key elsewhere."""
    criteria: tuple[Criterion, ...] = (Criterion(name="faithfulness"), Criterion(name="relevancy"))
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
    headers: dict[str, str] = {}
    context: tuple[str, ...] | None = None
    """What faithfulness is judged against, where the result has no `context` of its own."""
    expected: Any = None
    """For its rules to read, and shown to a rubric's judge as the reference."""
    rules: dict[Name, str] = {}
    """CEL, by name, for this scenario alone."""


class Price(Model):
    """Of a million tokens."""

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]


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
    rules: dict[Name, str] = {}
    """CEL, by name. They hold for every scenario, and for every shadow and canary result."""
    judge: Judging | None = None
    scenarios: tuple[Scenario, ...] = ()
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    retries: Annotated[int, Field(ge=0, le=5)] = 0
    """How often a run that failed is tried again."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    timeout: Duration = timedelta(minutes=2)
    """For one run of one scenario."""
    min_pass_rate: Share = 1.0
    prices: Prices = Prices()
