"""A plan, for a person."""

import textwrap
from collections.abc import Iterator

from rollout_analyzers.forecasts.phrasing import format_rate, format_span
from rollout_analyzers.wording import format_value
from rollout_cli.output import columns
from rollout_cli.plans.document import Assumption, Catch, Passage, Plan

_WIDTH = 96
_NEVER = "not in sight"


def lines(plan: Plan) -> list[str]:
    weights = ", ".join(f"{weight}%" for weight in plan.weights)
    sections = [
        _wrapped(_headline(plan)),
        [f"{format_rate(plan.tasks_per_day / 86_400)} tasks, {plan.method}, canary at {weights}"],
        columns([["BASELINE", "STABLE", "SOURCE"], *map(_assumption, plan.baseline)]),
        _passages(plan),
        _regressions(plan),
        *_remedies(plan),
        [line for note in plan.notes for line in _wrapped(note)],
    ]
    return [line for section in sections if section for line in (*section, "")][:-1]


def _headline(plan: Plan) -> str:
    typical, slow = _span(plan.typical.seconds), _span(plan.slow.seconds)
    if plan.chance_of_false_alarm is not None:
        text = (
            f"Threshold judges after {typical}, whatever the evidence. Then noise alone has a "
            f"metric of about {plan.chance_of_false_alarm:.0%} of identical versions past its "
            "tolerance, which rolls them back or extends the soak."
        )
    elif plan.typical.seconds is None:
        return "No promotion is in sight for a version that is just like stable."
    else:
        text = f"A good version is proven in about {typical} (slow case: {slow})."
    if plan.slow.fits and plan.typical.fits:
        return text
    subject = "The slow case" if plan.typical.fits else "That"
    if plan.slow.shadow_pairs is not None or plan.slow.shadow_seconds is not None:
        return f"{text} {subject} is past a limit: a maxDuration, or shadow.maxTokens."
    return (
        f"{text} {subject} is past maxDuration ({plan.max_duration}), when onInconclusive "
        f"({plan.on_inconclusive}) applies."
    )


def _assumption(row: Assumption) -> list[str]:
    value = format_value(row.metric, row.value, row.shape)
    if row.deviation is not None:
        value += f" +- {format_value(row.metric, row.deviation, row.shape)}"
    return [row.metric, value + (f", {row.kinds} kinds" if row.kinds else ""), row.source]


def _passages(plan: Plan) -> list[str]:
    has_shadow = plan.typical.shadow_seconds is not None

    def row(name: str, way: Passage) -> list[str]:
        shadow = [_span(way.shadow_seconds), _count(way.shadow_pairs), _count(way.shadow_tokens)]
        canary = [_span(way.canary_seconds), _count(way.canary_tasks)]
        return [name, *(shadow if has_shadow else ()), *canary]

    shadow = ("SHADOW", "PAIRS", "TOKENS") if has_shadow else ()
    header = ["GOOD VERSION", *shadow, "CANARY", "CANARY TASKS"]
    return columns([header, row("typical", plan.typical), row("slow (1 in 10)", plan.slow)])


def _regressions(plan: Plan) -> list[str]:
    if not plan.regressions:
        return []
    if plan.method == "Threshold":
        rows = [[_on_guard(c), f"{c.chance_to_pass:.0%}"] for c in plan.regressions]
        return columns([["REGRESSION", "PASSES THE FIRST JUDGEMENT"], *rows])
    header = ["REGRESSION", "ROLLED BACK AFTER", "TASKS", "CAUGHT BY MAXDURATION (9 IN 10)"]
    return columns([header, *map(_catch, plan.regressions)])


def _catch(catch: Catch) -> list[str]:
    tasks = _count(catch.tasks) + (" copies" if catch.stage == "shadow" else "")
    smallest = f"{catch.smallest:g}x or worse" if catch.smallest else "no size"
    return [_on_guard(catch), _span(catch.seconds), tasks, smallest]


def _on_guard(catch: Catch) -> str:
    return f"{catch.metric} {catch.guard:g}x"


def _remedies(plan: Plan) -> Iterator[list[str]]:
    case = "slow case " if plan.typical.fits else ""
    for number, remedy in enumerate(plan.remedies, 1):
        late = "" if remedy.fits else ", which is still too long"
        yield [
            f"{number}. {remedy.change}: {case}about {_span(remedy.seconds)}{late}.",
            *_wrapped(f"Gives up: {remedy.gives_up}", "   "),
            *(f"     {line}" for line in remedy.yaml.splitlines()),
        ]


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_long_words=False
    )


def _span(seconds: int | None) -> str:
    return _NEVER if seconds is None else format_span(seconds)


def _count(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"
