"""One evaluation, in any of its forms."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TextIO

from rollout_analyzers.wording import format_count
from rollout_cli.output import write
from rollout_cli.reports.eval_document import eval_cases, eval_json
from rollout_cli.reports.eval_page import eval_page
from rollout_cli.reports.junit import as_junit
from rollout_evals.evaluation import Evaluation
from rollout_evals.suites.loading import Suite, read_beside

_MOST_IN_A_TABLE = 50
_MOST_IN_HTML = 2000


@dataclass(frozen=True)
class Report:
    evaluation: Evaluation
    subtitle: str
    advisory: dict[str, str]

    @classmethod
    def of(cls, found: Evaluation, path: Path, whole: Suite, chosen: Suite, tested: str) -> Self:
        advisory, warnings = {}, found.warnings
        parts = [tested, format_count(len(found.scenarios), "scenario")]
        if len(chosen.file.scenarios) < len(whole.file.scenarios):
            parts[1] = f"{len(found.scenarios):,} of {len(whole.file.scenarios):,} scenarios"
        if judging := chosen.file.judge:
            from rollout_evals.judging.calibration import advisory_criteria

            advisory = advisory_criteria(whole, read_beside(path))
            parts.append(f"judged by {judging.model}")
        elif whole.file.judge:
            warnings += ("The judge was not asked, because of --tier 1.",)
        found = found.model_copy(update={"fingerprint": whole.fingerprint, "warnings": warnings})
        return cls(found, ", ".join(parts), advisory)

    def show(self, form: str, stdout: TextIO) -> None:
        if form != "table":
            write(self.text(form), stdout)
            return
        from rollout_cli.reports.terminal import as_table

        page = eval_page(self.evaluation, self.subtitle, self.advisory, _MOST_IN_A_TABLE)
        with contextlib.redirect_stdout(stdout):  # Colours and width are those of its terminal.
            write(as_table(page))

    def text(self, form: str) -> str:
        if form == "json":
            return eval_json(self.evaluation, self.advisory)
        if form == "junit":
            return as_junit(self.evaluation.suite, eval_cases(self.evaluation))
        from rollout_cli.reports.web import as_html

        return as_html(eval_page(self.evaluation, self.subtitle, self.advisory, _MOST_IN_HTML))
