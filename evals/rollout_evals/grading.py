"""One result through both tiers: code decides first, and a judge scores only what is left."""

from dataclasses import dataclass

from agentrollout.contract import ResultRecord
from rollout_analyzers.rules import Finding
from rollout_api.model import format_duration
from rollout_evals.evaluation import OUTCOME_RULE, Run
from rollout_evals.judging.interface import Exhibit, Judge, Score
from rollout_evals.suites.model import FAITHFULNESS, Criterion, Scenario
from rollout_evals.suites.suite import SCHEMA_RULE, Suite

_MAX_QUOTED = 300


@dataclass(frozen=True)
class Grader:
    suite: Suite
    judge: Judge | None
    advisory: frozenset[str]

    async def grade(self, scenario: Scenario, run_id: str, record: ResultRecord) -> Run:
        if scenario.input is not None:
            record = record.model_copy(update={"input": scenario.input})
        findings = self._check(scenario, record)
        failed = [finding.rule for finding in findings if finding.state == "Broken"]
        undecided = [finding.rule for finding in findings if finding.state != "Broken"]
        scores = () if failed else await self._score(scenario, record)
        for score in scores:
            if score.criterion not in self.advisory and not score.passed:
                (undecided if score.value is None else failed).append(score.criterion)
        return Run(
            run_id=run_id,
            state="Failed" if failed else "Undecided" if undecided else "Passed",
            record=record,
            findings=findings,
            scores=scores,
            failed=tuple(failed),
            undecided=tuple(undecided),
            duration_ms=record.duration_ms,
        )

    def _check(self, scenario: Scenario, record: ResultRecord) -> tuple[Finding, ...]:
        findings: tuple[Finding, ...] = ()
        if record.outcome not in scenario.outcome:
            detail = f"it is {record.outcome}, not {' or '.join(scenario.outcome)}"
            if record.outcome == "errored":
                # There is no answer, so the other rules would only bury the cause.
                return (Finding(OUTCOME_RULE, "Broken", detail + self._why_errored(record)),)
            findings = (Finding(OUTCOME_RULE, "Broken", detail),)
        shared = self.suite.rules.check(record)
        if _gave_no_answer(record):
            shared = tuple(finding for finding in shared if finding.rule != SCHEMA_RULE)
        findings += shared
        if own := self.suite.scenario_rules.get(scenario.name):
            findings += own.check(record, scenario.expected)
        return findings

    def _why_errored(self, record: ResultRecord) -> str:
        timeout = self.suite.file.timeout
        if (record.duration_ms or 0) >= timeout.total_seconds() * 1000:
            return f": it outlasted the timeout of {format_duration(timeout)}"
        return f": {record.output[:_MAX_QUOTED]}" if isinstance(record.output, str) else ""

    async def _score(self, scenario: Scenario, record: ResultRecord) -> tuple[Score, ...]:
        criteria = [each for each in self.suite.criteria if scenario.is_judged_on(each.name)]
        if not criteria or _gave_no_answer(record):
            return ()
        exhibit = Exhibit(
            input=record.input,
            output=record.output,
            conversation=scenario.conversation,
            context=scenario.context if record.context is None else record.context,
            expected=scenario.expected,
        )
        # One at a time, so that `concurrency` bounds the judge's calls too.
        return tuple([await self._score_one(criterion, exhibit) for criterion in criteria])

    async def _score_one(self, criterion: Criterion, exhibit: Exhibit) -> Score:
        if self.judge is None:
            reason = "no judge was given"
        elif exhibit.output is None:
            reason = "the result has no output"
        elif criterion.name == FAITHFULNESS and exhibit.context is None:
            reason = "neither the result nor the scenario has a context to be faithful to"
        elif criterion.name == "relevancy" and exhibit.input is None:
            reason = "the result has no input to be relevant to"
        else:
            return await self.judge.score(criterion, exhibit)
        return Score(
            criterion=criterion.name, value=None, threshold=criterion.threshold, reason=reason
        )


def _gave_no_answer(record: ResultRecord) -> bool:
    """An agent that escalates or gives up need not say anything."""
    return record.output is None and record.outcome != "completed"
