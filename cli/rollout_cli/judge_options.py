"""The options of the commands that call a judge."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollout_cli.errors import InputError

if TYPE_CHECKING:
    from rollout_evals.judging.model_judge import ModelJudge

JudgeUrl = Annotated[
    str | None,
    typer.Option(
        envvar="OPENAI_BASE_URL",
        metavar="URL",
        help="The judge's OpenAI-compatible endpoint. Its key is $OPENAI_API_KEY.",
    ),
]
CacheDir = Annotated[
    Path | None,
    typer.Option(help="Keep the judge's verdicts here.  [default: ~/.cache/agentrollout/verdicts]"),
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither reuse nor keep verdicts.")]


def open_judge(model: str, url: str | None, cache_dir: Path | None, no_cache: bool) -> "ModelJudge":
    from rollout_evals.judging.file_cache import FileCache
    from rollout_evals.judging.model_judge import ModelJudge

    if not url:
        raise InputError(
            f"Say where the judge, {model}, is: pass --judge-url or set OPENAI_BASE_URL, "
            "such as https://api.openai.com/v1."
        )
    cache = None if no_cache else FileCache(_cache_folder(cache_dir))
    judge = ModelJudge(url, os.getenv("OPENAI_API_KEY"), model, cache)
    if judge.fault:
        raise InputError(f"The judge cannot be used: {judge.fault}.")
    return judge


def _cache_folder(given: Path | None) -> Path:
    if given is None:
        home = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        return Path(home, "agentrollout", "verdicts")
    try:
        given.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--cache-dir {given}: {error.strerror}.") from None
    return given
