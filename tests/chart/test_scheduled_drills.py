import pytest
import typer

from rendered_chart import find, pod_template, render
from rollout_cli.app import app
from rollout_sandbox.errors import SandboxError

ON = {"enabled": True}
ONE = ON | {"rollouts": ["shop/support"]}


def as_parsed(container):
    """By the real command."""
    command = typer.main.get_command(app).commands["chaos"].commands["run"]
    assert container["args"][:2] == ["chaos", "run"]
    return command.make_context("run", container["args"][2:]).params


def test_there_is_nothing_of_them_until_they_are_enabled():
    values = {"drills": ONE | {"enabled": False, "natsStatefulSet": "messaging/nats"}}
    assert [o["kind"] for o in render(values) if "drills" in str(o)] == []


def test_by_default_they_are_monthly_never_overlap_and_are_not_retried():
    cron_job = find(render({"drills": ON}), "CronJob", "drills")
    spec, pod = cron_job["spec"], pod_template(cron_job)["spec"]
    assert (spec["schedule"], spec["concurrencyPolicy"]) == ("0 3 1 * *", "Forbid")
    assert (spec["jobTemplate"]["spec"]["backoffLimit"], pod["restartPolicy"]) == (0, "Never")
    [container] = pod["containers"]
    assert container["env"] == [{"name": "AGENTROLLOUT_IMAGE", "value": container["image"]}]
    parsed = as_parsed(container)
    assert not any(parsed[name] for name in ("on_production", "nats_statefulset", "fail_fast"))


@pytest.mark.parametrize(
    ("values", "commands", "minutes", "granted_in"),
    [
        ({"drills": ON}, [{"every": True, "everywhere": True, "timeout": "120m"}], 1300, [None]),
        (
            {"drills": ON | {"expectedRollouts": 2}, "namespaces": ["a", "1"]},
            [{"every": True, "namespace": "a"}, {"every": True, "namespace": "1"}],
            260,
            ["a", "1"],
        ),
        (
            {"drills": ON | {"rollouts": ["a/x", "a/2"], "timeout": "1.5h5m"}},
            [{"name": "x", "namespace": "a", "timeout": "1.5h5m"}, {"name": "2", "every": False}],
            105,
            ["a"],
        ),
        (
            {"drills": ONE | {"scenarios": [1, "nats-node-loss"], "failFast": True}},
            [{"scenarios": "1,nats-node-loss", "fail_fast": True}],
            130,
            ["shop"],
        ),
        (
            {"drills": ONE | {"onProduction": True, "natsStatefulSet": "messaging/nats"}},
            [{"on_production": True, "nats_statefulset": "messaging/nats"}],
            130,
            ["shop", "messaging"],
        ),
    ],
)
def test_values_reach_the_command_the_deadline_and_the_roles(values, commands, minutes, granted_in):
    objects = render(values)
    cron_job = find(objects, "CronJob", "drills")
    containers = pod_template(cron_job)["spec"]["containers"]
    for container, wanted in zip(containers, commands, strict=True):
        assert wanted.items() <= as_parsed(container).items()
    assert cron_job["spec"]["jobTemplate"]["spec"]["activeDeadlineSeconds"] == minutes * 60
    bindings = [o for o in objects if "agentrollout-drills" in str(o.get("subjects"))]
    assert [binding["metadata"].get("namespace") for binding in bindings] == granted_in


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"drills": ON | {"rollouts": ["support"]}}, "/drills/rollouts/0"),
        ({"drills": ON | {"timeout": "1d"}}, "/drills/timeout"),
        ({"drills": ON | {"scenarios": ["1 2"]}}, "/drills/scenarios/0"),
        ({"drills": ONE | {"natsStatefulSet": "nats"}}, "/drills/natsStatefulSet"),
        ({"drills": ONE, "namespaces": ["a"]}, "namespaces does not list shop"),
        ({"drills": ON | {"onProduction": True}}, "List the rollouts"),
        ({"drills": ON | {"natsStatefulSet": "messaging/nats"}}, "exactly one"),
    ],
)
def test_bad_values_are_refused(values, complaint):
    with pytest.raises(SandboxError, match=complaint):
        render(values)
