"""The command that smoke-checks agents. Like the others, it imports what it needs when run."""

from pathlib import Path
from typing import Annotated

import typer

from rollout_cli.cluster_options import Form, Output, seconds_in
from rollout_cli.errors import Exit, InputError, exiting_on_errors

_LONGEST_SECONDS = 24 * 60 * 60


def smoke(
    path: Annotated[
        Path, typer.Argument(help="Where to look for agents.", metavar="PATH")
    ] = Path(),
    junit: Annotated[
        Path | None, typer.Option(help="Also write JUnit XML here.", metavar="FILE")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail an agent with a tool that was not exercised.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(help="How long one agent may take.", metavar="DURATION")
    ] = "60s",
    output: Output = Form.TABLE,
) -> None:
    """Check that every agent builds, answers, and has tools that fail safe.

    Exits with 0 if all pass, 1 if one fails or none is found, and 2 for bad input.
    """
    with exiting_on_errors():
        from rollout_cli.output import answer
        from rollout_cli.report_files import ReportFiles
        from rollout_cli.reports import smoke as report
        from rollout_evals.smoke import discovery, running

        seconds = seconds_in(timeout)
        if not 0 < seconds <= _LONGEST_SECONDS:
            raise InputError("--timeout must be above zero, and at most 24h.")
        files = ReportFiles({"junit": junit}, inputs=(path,))
        try:
            agents = discovery.find_agents(path)
            findings = running.smoke(agents, seconds) if agents else []
        except OSError as error:
            raise InputError(f"{error.filename or path}: {error.strerror}.") from None
        except running.SmokeError as error:
            raise InputError(f"The checks could not run: {error}.") from None
        answer(output, report.document(findings, strict), *report.lines(findings, path, strict))
        files.write(lambda _: report.as_xml(findings, path, strict))
    if not report.all_pass(findings, strict):
        raise typer.Exit(Exit.REJECTED)
