"""One rollout on one screen. Everything is passed as Text, which Rich does not read as markup."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from rollout_api import keys
from rollout_api.stage_reports import CheckReport, Comparison, Report
from rollout_api.status import Status
from rollout_cli.analysis_table import checks_table
from rollout_cli.cluster.api_server import Document
from rollout_cli.drawing import literal, plain_table
from rollout_cli.plugin.standing import Standing
from rollout_cli.reports.page import CheckRow, state_in_words
from rollout_cli.reports.terminal import state_colour

_PHASE_COLOURS = {
    "Healthy": "green",
    "Checking": "blue",
    "Shadow": "magenta",
    "Canary": "cyan",
    "Promoting": "green",
    "RolledBack": "red",
    "Degraded": "red",
}


def overview(
    standing: Standing, deployments: list[Document], drills: str | None = None
) -> RenderableType:
    status = standing.status
    parts: list[RenderableType] = [_heading(standing), _facts(standing, drills)]
    if status.stable and not (status.release and status.release.done):
        parts += ["", _tracks(standing, deployments)]
    if status.check:
        parts += ["", *_check(status.check)]
    if status.comparison:
        # Once there is a canary to show, both in full would not fit a screen.
        heading, checks = _comparison(status.comparison)
        parts += ["", heading] if status.analysis else ["", heading, checks]
    if status.analysis:
        parts += ["", *_analysis(status.analysis, is_open=_is_being_judged(status))]
    return Group(*parts)


def _heading(standing: Standing) -> Text:
    phase = standing.status.phase
    flags = {
        "held": standing.hold,
        "regressed": standing.status.raised("Regressed"),
        "paused": standing.document["spec"].get("paused"),
        "being deleted": standing.is_being_deleted,
    }
    return Text("  ").join(
        [
            literal(standing.title, "bold"),
            Text(phase, f"bold {_PHASE_COLOURS.get(phase, 'yellow')}"),
            *(Text(flag, "bold yellow") for flag, applies in flags.items() if applies),
        ]
    )


def _facts(standing: Standing, drills: str | None) -> Table:
    status, candidate = standing.status, standing.status.candidate
    dead_letters = status.raised("DeadLetters")
    leftover = status.raised("Leftover")
    lanes_lost = status.raised("LanesLost")
    validated = standing.condition("Regressed")
    is_behind = status.conditions and not standing.is_observed
    facts = {
        "Stale": is_behind and "No operator has seen the latest change to the spec.",
        "Held" if standing.hold else "Now": standing.message,
        "Attempt": candidate and f"{candidate.attempt}. {status.path or ''}",
        "Changes": candidate and ", ".join(candidate.changes),
        "Last": not candidate and status.history and status.history[0].describe(),
        "Lanes lost": lanes_lost and lanes_lost.message,
        "Production": validated and validated.message,
        "Drills": drills,
        "Dead letters": dead_letters and dead_letters.message,
        "Leftover": leftover and leftover.message,
        "Unanswered": standing.unanswered,
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, fact in facts.items():
        if fact:
            grid.add_row(label, literal(str(fact)))
    return grid


def _tracks(standing: Standing, deployments: list[Document]) -> Table:
    status = standing.status
    assert status.stable
    wanted = standing.document["spec"].get("replicas", 1)
    tracks = {"stable": (status.stable.revision, f"{status.ready_replicas}/{wanted}")}
    if status.candidate:
        tracks[{"Checking": "check", "Shadow": "shadow"}.get(status.phase, "canary")] = (
            status.candidate.revision,
            "-",
        )
    for deployment in deployments:
        labels, replicas = deployment["metadata"]["labels"], deployment["spec"]["replicas"]
        if replicas and (track := labels.get(keys.LABEL_TRACK)):
            ready = deployment.get("status", {}).get("readyReplicas", 0)
            tracks[track] = labels.get(keys.LABEL_REVISION, "-"), f"{ready}/{replicas}"
    numbers = ("Ready", "Share", "Measured", "Tasks")
    table = plain_table("Track", "Revision", *numbers, numbers=numbers)
    for track, (revision, pods) in tracks.items():
        table.add_row(*map(literal, (track, revision, pods, *_traffic(status, track))))
    return table


def _traffic(status: Status, track: str) -> tuple[str, str, str]:
    """The configured share, the measured share, and the tasks that were judged."""
    if track == "check":
        return "scenarios", "-", f"{status.check.finished:,}" if status.check else "-"
    if track in keys.SHADOW_TRACKS:
        return "copies", "-", f"{status.comparison.verdict.pairs:,}" if status.comparison else "-"
    is_canary = track == "canary"
    share = f"{status.weight if is_canary else 100 - status.weight}%"
    if not (status.candidate and status.analysis):
        return share, "-", "-"
    measured, verdict = status.analysis.measured_share, status.analysis.verdict
    return (
        share,
        "-" if measured is None else f"{measured if is_canary else 100 - measured:.1f}%",
        f"{verdict.canary_tasks if is_canary else verdict.stable_tasks:,}",
    )


def _is_being_judged(status: Status) -> bool:
    return bool(status.candidate and not status.promotion)


def _analysis(report: Report, *, is_open: bool) -> Iterator[RenderableType]:
    verdict = report.verdict
    so_far = [f"{verdict.canary_tasks:,} tasks in {report.served}"]
    if report.coverage is not None:
        so_far.append(f"{report.coverage:g}% reported")
    if report.malformed_records:
        so_far.append(f"{report.malformed_records:,} malformed records")
    yield _section(f"Canary {report.revision}", f"{report.method}, {', '.join(so_far)}")
    yield checks_table(report)
    to_go = [
        f"{verdict.tasks_to_go:,} canary tasks" if verdict.tasks_to_go else "",
        report.time_to_go,
    ]
    if is_open and any(to_go):
        yield Text.assemble(("To go  ", "dim"), literal(f"about {', '.join(filter(None, to_go))}"))


def _check(report: CheckReport) -> Iterator[RenderableType]:
    so_far = f"{report.finished:,} of {report.trials:,} trials: {report.verdict}"
    yield _section(f"Check {report.revision}", so_far)
    for label, style, lines in (
        ("Failed", "red", report.failures),
        ("Advisory", "yellow", report.advisory),
    ):
        yield from (Text.assemble((f"{label}  ", style), literal(line)) for line in lines)


def _comparison(comparison: Comparison) -> Iterator[RenderableType]:
    verdict = comparison.verdict
    so_far = f"{comparison.method}, {verdict.pairs:,} pairs in {comparison.ran}"
    if comparison.waiting:
        so_far += f", {comparison.waiting:,} waiting"
    yield _section(f"Shadow {comparison.revision}", f"{so_far}: {verdict.decision}")
    table = plain_table("Check", "State", "Evidence")
    for check in verdict.checks:
        table.add_row(
            literal(check.name),
            Text(state_in_words(check), state_colour(check)),
            literal(CheckRow(check.name, check.state, check.summary).detail),
        )
    yield table


def _section(title: str, detail: str) -> Text:
    return Text.assemble(literal(title, "bold"), "  ", literal(detail))
