"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from rollout_cli import (
    calibrate_command,
    chaos_command,
    compare_command,
    eval_command,
    plan_command,
    serving,
    setup_commands,
    smoke_command,
    steering_commands,
    viewing_commands,
)
from rollout_cli.cluster_options import KubectlGroup
from rollout_cli.errors import fail_on

app = typer.Typer(
    cls=KubectlGroup,
    help="Release new versions of AI agents on evidence.",
    epilog="-n, --context, --kubeconfig, -A and -o may also come before the command.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Directory = Annotated[
    Path | None,
    typer.Option(help="Keep the sandbox's state and logs here.  [default: a temporary folder]"),
]


def demo(directory: Directory = None) -> None:
    """Watch a promotion and a rollback on a local cluster."""
    from rollout_cli.demo_view import DemoView
    from rollout_cli.sandboxing import running_sandbox
    from rollout_sandbox.demo import Demo
    from rollout_sandbox.errors import SandboxError

    with fail_on(SandboxError, 1), running_sandbox(directory) as sandbox, DemoView() as view:
        Demo(sandbox, view).run()


def sandbox(directory: Directory = None) -> None:
    """Keep a local cluster running, with the operator and the router."""
    from rollout_cli.sandboxing import keep_running, running_sandbox
    from rollout_sandbox.errors import SandboxError

    with fail_on(SandboxError, 1), running_sandbox(directory) as running:
        keep_running(running)


_setters = typer.Typer(help="Change the template.", cls=KubectlGroup, no_args_is_help=True)
_setters.command()(steering_commands.image)
app.add_typer(_setters, name="set")

_chaos = typer.Typer(help="Run chaos drills.", cls=KubectlGroup, no_args_is_help=True)
_chaos.command()(chaos_command.run)
app.add_typer(_chaos, name="chaos")

app.command("list")(viewing_commands.list_)
app.command("eval")(eval_command.evaluate)
for _command in (
    viewing_commands.get,
    viewing_commands.status,
    viewing_commands.history,
    viewing_commands.report,
    steering_commands.promote,
    steering_commands.abort,
    steering_commands.retry,
    steering_commands.compare_now,
    steering_commands.pause,
    steering_commands.resume,
    steering_commands.undo,
    steering_commands.restart,
    steering_commands.release,
    setup_commands.init,
    setup_commands.lint,
    plan_command.plan,
    setup_commands.doctor,
    compare_command.compare,
    smoke_command.smoke,
    calibrate_command.calibrate,
    demo,
    sandbox,
    serving.operator,
    serving.router,
):
    app.command()(_command)
