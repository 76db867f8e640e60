"""`get`, once or as it changes."""

from collections.abc import Iterable
from http import HTTPStatus

from rich.console import Console, RenderableType
from rich.live import Live

from rollout_cli.cluster.api_server import ApiError, Document
from rollout_cli.cluster.rollouts import Rollouts, polling
from rollout_cli.drawing import rendered
from rollout_cli.output import serialized, write
from rollout_cli.plugin.last_drills import last_drills
from rollout_cli.plugin.overview import overview
from rollout_cli.plugin.standing import Standing


def show(rollouts: Rollouts, name: str, watch: bool, form: str) -> None:
    seconds = None if watch else 0
    if form != "table":
        documents = polling(lambda: serialized(rollouts.get(name), form), seconds)
        _write_changes(documents, "---\n" if form == "yaml" else "")
        return
    views = polling(lambda: _view(rollouts, name), seconds)
    console = Console()
    if watch and console.is_interactive:
        with Live(console=console, auto_refresh=False) as live:
            for view in views:
                live.update(view, refresh=True)
    else:
        _write_changes((rendered([view]) for view in views), "\n")


def read_tracks(rollouts: Rollouts, name: str) -> tuple[Standing, list[Document]]:
    standing = Standing(rollouts.get(name))
    try:
        return standing, rollouts.deployments_of(standing.name)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return standing, []


def _view(rollouts: Rollouts, name: str) -> RenderableType:
    standing, deployments = read_tracks(rollouts, name)
    return overview(standing, deployments, last_drills(rollouts, standing))


def _write_changes(texts: Iterable[str], separator: str) -> None:
    last = None
    for text in texts:
        if text != last and not write(text if last is None else separator + text):
            return
        last = text
