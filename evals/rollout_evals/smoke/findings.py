"""What the smoke checks found."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field

CheckName = Literal["builds", "answers", "tools", "fails-safe"]
CHECKS: tuple[CheckName, ...] = ("builds", "answers", "tools", "fails-safe")


class State(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_EXERCISED = "not exercised"
    SKIPPED = "skipped"


class Outcome(BaseModel):
    state: State = State.SKIPPED
    detail: str = ""


class Finding(BaseModel):
    """Of one agent."""

    agent: str
    kind: str | None = None
    checks: dict[CheckName, Outcome] = Field(default_factory=lambda: {c: Outcome() for c in CHECKS})
    tools: dict[str, Outcome] = {}
    """Whether each fails safe."""

    def passes(self, *, strict: bool = False) -> bool:
        states = {outcome.state for outcome in self.checks.values()}
        return State.FAILED not in states and not (strict and State.NOT_EXERCISED in states)


class Progress(BaseModel):
    """Written before each step, so that a process that dies has said where."""

    finding: Finding
    check: CheckName | None = "builds"
    """None once all are done."""
    tool: str | None = None

    def cut_short(self, cause: str) -> Finding:
        if self.check:
            failure = Outcome(state=State.FAILED, detail=cause)
            self.finding.checks[self.check] = failure
            if self.tool:
                self.finding.tools[self.tool] = failure
        return self.finding
