"""The command that runs chaos drills. Like the others, it imports what it needs when run."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollout_cli.cluster_options import Everywhere, Target, on_cluster, seconds_in
from rollout_cli.errors import Exit, InputError
from rollout_cli.serving import Config, NatsUrl, read_connections

if TYPE_CHECKING:
    from rollout_api.connections import Connections
    from rollout_cli.cluster.api_server import Document
    from rollout_cli.cluster.rollouts import Rollouts
    from rollout_cli.drilling.outcomes import Outcome
    from rollout_cli.report_files import ReportFiles

_LONGEST_SECONDS = 7 * 24 * 60 * 60


class Form(StrEnum):
    TABLE = "table"
    JSON = "json"


@on_cluster
def run(
    target: Target,
    name: Annotated[str | None, typer.Argument(help="The rollout.", metavar="NAME")] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Every rollout of the namespace that has spec.drills.")
    ] = False,
    everywhere: Everywhere = False,
    scenarios: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Drills by name or number, such as 1,5.  [default: all]"),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would run, and change nothing.")
    ] = False,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Stop at the first drill that fails.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(help="How long one rollout's drills may take.", metavar="DURATION")
    ] = "120m",
    revision: Annotated[
        str, typer.Option(metavar="stable|candidate|ID", help="The revision to copy.")
    ] = "stable",
    image: Annotated[
        str | None,
        typer.Option(
            envvar="AGENTROLLOUT_IMAGE", help="The fault proxy's.  [default: the operator's]"
        ),
    ] = None,
    on_production: Annotated[
        bool, typer.Option("--on-production", help="Run pod-kill on a real stable pod.")
    ] = False,
    nats_statefulset: Annotated[
        str | None,
        typer.Option(metavar="NAMESPACE/NAME", help="Run nats-node-loss on a real pod of this."),
    ] = None,
    config: Config = None,
    nats_url: NatsUrl = None,
    output: Annotated[Form, typer.Option("--output", "-o", help="The result's form.")] = Form.TABLE,
    json: Annotated[
        Path | None, typer.Option(help="Also write the JSON report here.", metavar="FILE")
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(help="Also write JUnit XML here.", metavar="FILE")
    ] = None,
) -> Exit:
    """Inject faults into a disposable, isolated copy of an agent, and check how it behaves.

    Exits with 0 if a drill passed and none failed, 1 if one failed, 3 if one could not be carried
    out, 5 at the time limit, and 2 for bad input.
    """
    import asyncio

    from rollout_cli.drilling import dry_run as dry
    from rollout_cli.drilling.options import Options, chosen_drills, operators_image
    from rollout_cli.drilling.real.variants import on_real_objects
    from rollout_cli.drilling.running import run_each
    from rollout_cli.report_files import ReportFiles

    if (name is None) != (every or everywhere):
        raise InputError("Name one rollout, or pass --all or --all-namespaces.")
    if not 0 < (seconds := seconds_in(timeout)) <= _LONGEST_SECONDS:
        raise InputError("--timeout must be above zero, and at most 168h.")
    if dry_run and (json or junit):
        raise InputError("--dry-run writes no file. For its JSON, pass -o json.")
    drills, are_named = chosen_drills(scenarios), scenarios is not None
    files = ReportFiles({"json": json, "junit": junit}, inputs=(config, target.kubeconfig))
    rollouts = target.connect()
    listed = _with_drills(rollouts, everywhere) if name is None else [rollouts.get(name)]
    if on_production or nats_statefulset is not None:
        if name is None:
            raise InputError("A drill on real pods takes one rollout, by name.")
        drills = on_real_objects(drills, rollouts, listed[0], on_production, nats_statefulset)
    if dry_run:
        given = _connections(config, nats_url) if config or nats_url else None
        plans = [dry.plan(rollouts, each, revision, drills, seconds, given) for each in listed]
        return dry.show(plans, output, are_named=are_named)
    connections = _connections(config, nats_url)
    image = (image or "").strip() or operators_image(rollouts.api)
    options = Options(drills, are_named, seconds, fail_fast, image, connections)
    return _report(asyncio.run(run_each(rollouts, listed, revision, options)), output, files)


def _with_drills(rollouts: "Rollouts", everywhere: bool) -> "list[Document]":
    from rollout_cli.drilling.subjects import is_leaving

    every = rollouts.every(everywhere=everywhere)
    found = [each for each in every if "drills" in each["spec"] and not is_leaving(each)]
    if not found:
        where = "any namespace" if everywhere else f"namespace {rollouts.namespace}"
        raise InputError(f"No rollout in {where} has spec.drills.")
    return found


def _connections(config: Path | None, nats_url: str | None) -> "Connections":
    from rollout_api.connections import ConfigurationError

    try:
        return read_connections(config, nats_url, None)
    except ConfigurationError as error:
        raise InputError(" ".join(str(error).split())) from None


def _report(outcomes: "list[Outcome]", output: Form, files: "ReportFiles") -> Exit:
    from rollout_cli.drilling.outcomes import exit_code
    from rollout_cli.output import answer, remark, serialized
    from rollout_cli.reports import drills as report

    document = report.document(outcomes)
    answer(output, document, *report.lines(outcomes))
    for outcome in outcomes:
        for _, message in outcome.problems:
            remark(f"Error: {outcome.names}: {message}")
    texts = {"json": serialized(document, "json"), "junit": report.as_xml(outcomes)}
    files.write(texts.__getitem__)
    return exit_code(outcomes)
