"""A canary's analysis as a table, for `get` and the demo."""

import math

from rich.table import Table
from rich.text import Text

from rollout_analyzers.evalues import HARM_SHOWN, SHOWN
from rollout_analyzers.wording import format_value
from rollout_api.metrics import Metric
from rollout_api.stage_reports import Report
from rollout_api.verdict import Check
from rollout_cli.drawing import plain_table
from rollout_cli.reports.page import state_in_words
from rollout_cli.reports.terminal import state_colour

_NUMBERS = ("Canary", "Stable", "Ratio", "Tolerance", "Guard")


def captioned_table(report: Report) -> Table:
    """With a caption of the tasks behind it."""
    verdict, table = report.verdict, checks_table(report)
    table.caption = f"{verdict.canary_tasks} canary tasks, {verdict.stable_tasks} on stable"
    if report.measured_share is not None:
        table.caption += f"; measured share {report.measured_share}%"
    table.caption_justify = "left"
    return table


def checks_table(report: Report) -> Table:
    table = plain_table("Metric", *_NUMBERS, "State", numbers=_NUMBERS)
    for check in report.verdict.checks:
        table.add_row(
            check.metric,
            _value(check, check.canary),
            _value(check, check.stable),
            "-" if check.ratio is None or _is_absolute(check) else f"{check.ratio:.2f}x",
            _limit(check, check.tolerance),
            _limit(check, check.guard),
            Text(state_in_words(check) + _leaning(check), state_colour(check)),
        )
    return table


def _leaning(check: Check) -> str:
    """An e-value's logarithm grows in step with the tasks, so it reads as progress."""
    to_pass = math.log(max(check.safety_evidence or 1, 1)) / SHOWN
    to_fail = math.log(max(check.harm_evidence or 1, 1)) / HARM_SHOWN
    progress = min(max(to_pass, to_fail), 0.99)
    if check.state != "Open" or progress < 0.01:
        return ""
    return f", {progress:.0%} of a {'fail' if to_fail > to_pass else 'pass'}"


def _is_absolute(check: Check) -> bool:
    return check.metric == Metric.CONTEXT_UTILIZATION


def _value(check: Check, value: float | None) -> str:
    return "-" if value is None else format_value(check.metric, value, check.shape)


def _limit(check: Check, limit: float) -> str:
    return _value(check, limit) if _is_absolute(check) else f"{limit:.2f}x"
