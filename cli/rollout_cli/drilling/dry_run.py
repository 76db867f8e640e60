"""What a run would do."""

from collections.abc import Sequence
from datetime import timedelta

from rollout_api.connections import Connections
from rollout_api.model import format_duration
from rollout_cli.cluster.api_server import Document
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.drilling.outcomes import problem_of
from rollout_cli.drilling.subjects import read_subject
from rollout_cli.errors import Exit
from rollout_cli.output import answer, columns
from rollout_evals.chaos.drills.declaration import Drill


def plan(
    rollouts: Rollouts,
    rollout: Document,
    revision: str,
    drills: Sequence[Drill],
    seconds: float,
    connections: Connections | None,
) -> Document:
    own = rollouts.beside(rollout)
    named = {"namespace": own.namespace, "rollout": rollout["metadata"]["name"]}
    try:
        subject = read_subject(own, rollout, revision)
        if connections:
            connections.nats_for(subject.spec.tasks.connection, own.namespace)
    except Exception as error:
        return named | {"problems": [problem_of(error)], "drills": []}
    steps = [
        {"number": drill.number, "drill": drill.name}
        | dict(zip(("fault", "passes"), drill.describe(subject.setup), strict=True))
        | {
            "longestSeconds": round(min(seconds, drill.longest_seconds(subject.setup))),
            "obstacle": drill.obstacle(subject.setup),
        }
        for drill in drills
    ]
    return named | {"revision": subject.revision.id, "problems": [], "drills": steps}


def show(plans: Sequence[Document], form: str, *, are_named: bool) -> Exit:
    """The exit code is the best that the run could have."""
    lines = [line for each in plans for line in _lines(each)]
    answer(form, {"plans": plans}, *lines, "Nothing was changed.")
    if any(each["problems"] for each in plans):
        return Exit.ERROR
    enough = all if are_named else any
    would_run = all(enough(not step["obstacle"] for step in each["drills"]) for each in plans)
    return Exit.SUCCESS if would_run else Exit.HELD


def _lines(planned: Document) -> list[str]:
    name = f"{planned['namespace']}/{planned['rollout']}"
    if planned["problems"]:
        return [*(f"{name}: {problem}" for problem in planned["problems"]), ""]
    rows = [["#", "DRILL", "AT MOST", "WHAT"]]
    for step in planned["drills"]:
        longest = format_duration(timedelta(seconds=step["longestSeconds"]))
        what = [longest, f"{step['fault']}. Passes when {step['passes']}."]
        if step["obstacle"]:
            what = ["not run", step["obstacle"]]
        rows.append([str(step["number"]), step["drill"], *what])
    return [f"{name}, revision {planned['revision']}", *columns(rows), ""]
