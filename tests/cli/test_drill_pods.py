"""The pod of a drill, its proxy's log, and what is kept of a run."""

import random
from datetime import UTC, datetime

import pytest

from rollout_api.drill_results import DrillResult, DrillRun
from rollout_api.drills import Drills
from rollout_backends.names import Names
from rollout_cli.drilling.jobs import job_name
from rollout_cli.drilling.outcomes import Outcome, exit_code
from rollout_cli.drilling.proxied_pod import with_proxy
from rollout_cli.drilling.proxy_log import ProxyLog
from rollout_cli.drilling.storing import merged
from rollout_cli.drilling.upstreams import entries_for
from rollout_cli.errors import Exit
from rollout_evals.chaos.copies import NotRunError
from rollout_evals.chaos.proxy.protocol import Event, upstream_variable
from rollout_sandbox.node.models import Container
from rollout_sandbox.node.variables import declared_variables

SECRETS = {"one": {"A": b"a1", "B": b"b1", "KEY": b"hidden"}, "two": {"A": b"a2", "C": b"c2"}}


class Secrets:
    address = "127.0.0.1"

    async def data(self, kind, reference, binary):
        return SECRETS[reference.name]


async def variables(container):
    return await declared_variables(Container.model_validate({"name": "c"} | container), Secrets())


def any_container(chance):
    def entry():
        name, other, another = (chance.choice(["A", "B", "C", "P_A"]) for _ in range(3))
        reference = {"name": chance.choice([*SECRETS]), "key": other, "optional": True}
        return {"name": name} | chance.choice(
            [
                {"value": f"{chance.random()}$$({other})"},
                {"value": f"$({other})/$({another})"},
                {"valueFrom": {"secretKeyRef": reference}},
                {"valueFrom": {"secretKeyRef": {"name": "one", "key": "B"}}},
            ]
        )

    sources = [
        {"secretRef": {"name": chance.choice([*SECRETS])}, "prefix": chance.choice(["", "P_"])}
        for _ in range(chance.randrange(3))
    ]
    return {"envFrom": sources, "env": [entry() for _ in range(chance.randrange(7))]}


async def test_the_proxy_gets_the_value_that_the_agent_had_and_no_other_secret():
    for seed in range(500):
        container = any_container(random.Random(seed))
        given = await variables({"env": entries_for(container, "A", "UPSTREAM")})
        assert given.get("UPSTREAM") == (await variables(container)).get("A"), container
        assert "hidden" not in given.values()


async def test_what_refers_to_a_named_variable_follows_it_to_a_port_that_is_free():
    agent = {
        "name": "agent",
        "args": ["--listen=:19401"],
        "ports": [{"containerPort": 19400}],
        "envFrom": [{"secretRef": {"name": "one"}}],
        "env": [{"name": "FULL", "value": "$(A)/v1"}],
    }
    drills = Drills.model_validate({"model": {"env": "A"}})
    pod = with_proxy({"spec": {"containers": [agent]}}, drills, {"model"}, "image")["spec"]
    assert (await variables(pod["containers"][0]))["FULL"] == "http://127.0.0.1:19403/v1"
    of_proxy = await variables({"env": pod["initContainers"][0]["env"]})
    assert of_proxy[upstream_variable("model")] == "a1"
    assert not {"A", "B", "KEY"} & of_proxy.keys()


KEY, AUTHORITY = "GOOGLE_APPLICATION_CREDENTIALS", "SSL_CERT_FILE"


@pytest.mark.parametrize(
    ("service", "name", "path", "mounted"),
    [
        ("firestore", KEY, "/keys/google/key.json", ("keys", "google/key.json")),
        ("firestore", KEY, "/keys/inner/../inner/key.json", ("inner", "part/key.json")),
        ("model", AUTHORITY, "/etc/ca.pem", ("file", None)),
        ("model", KEY, "/keys/key.json", None),
        ("model", "OTHER_KEY", "/keys/key.json", None),
        ("model", AUTHORITY, "/keys-in-the-image/ca.pem", None),
        ("model", AUTHORITY, "/keys/$(NAME)", None),
    ],
)
def test_the_proxy_gets_only_the_file_that_it_needs(service, name, path, mounted):
    agent = {
        "name": "agent",
        "env": [{"name": name, "value": path}],
        "volumeMounts": [
            {"name": "inner", "mountPath": "/keys/inner", "subPath": "part"},
            {"name": "keys", "mountPath": "/keys/"},
            {"name": "file", "mountPath": "/etc/ca.pem"},
        ],
    }
    drills = Drills.model_validate({service: {"env": "A", "upstream": "b"}})
    pod = with_proxy({"spec": {"containers": [agent]}}, drills, {service}, "image")["spec"]
    [proxy], own = pod["initContainers"], {volume["name"] for volume in pod["volumes"]}
    values = [each["value"] for each in proxy["env"] if each["name"] == name]
    mounts = [each for each in proxy["volumeMounts"] if each["name"] not in own]
    assert [(m["name"], m.get("subPath")) for m in mounts] == ([mounted] if mounted else [])
    assert [m["mountPath"] for m in mounts if m["readOnly"]] == values


async def test_the_log_gives_each_event_once_and_a_gap_is_no_verdict():
    lines, unfinished = [], '{"at'

    async def tail(count):
        return "".join([*lines, unfinished][-count:])

    log, calls = ProxyLog(tail), 0
    for more in (0, 1, 0, 62, 63, 64, 5000, 1):
        for calls in range(calls + 1, calls + more + 1):  # noqa: B020
            lines += [Event(at=1, what="Began", call=calls).model_dump_json() + "\n"]
        lines += ["A problem in aiohttp\n"]
        await log.read()
        assert [event.call for event in log.events] == list(range(1, calls + 1))
    lines[:] = [Event(at=0, what="Armed").model_dump_json() + "\n"]
    with pytest.raises(NotRunError, match="lost"):
        await log.read()


def test_long_names_give_jobs_names_that_fit_and_differ():
    names = {job_name("a" * 62 + last, "drill-abcdef") for last in "bc"}
    assert [len(name) for name in names] == [63, 63]


def run_of(revision="old", **states):
    results = [DrillResult(drill=name, state=state, message="") for name, state in states.items()]
    now = datetime.now(UTC)
    return DrillRun(namespace="a", rollout="b", revision=revision, began_at=now, results=results)


@pytest.mark.parametrize(
    ("before", "revision", "now", "kept"),
    [
        ("Failed", "old", "NotRun", "Failed"),
        ("Failed", "new", "NotRun", "NotRun"),
        ("Failed", "old", "Passed", "Passed"),
        ("Passed", "old", "NotRun", "NotRun"),
    ],
)
def test_an_outage_does_not_hide_a_failure(before, revision, now, kept):
    first, other = merged(
        merged(None, run_of(a=before, b="Passed")), run_of(revision, a=now)
    ).results
    assert (first.state, other.state, other.revision) == (kept, "Passed", "old")


@pytest.mark.parametrize(
    ("states", "due", "problem", "code"),
    [
        ({"a": "Passed", "b": "NotRun"}, "a", None, Exit.SUCCESS),
        ({"a": "Passed", "b": "NotRun"}, "ab", None, Exit.HELD),
        ({"a": "NotRun"}, "", None, Exit.HELD),
        ({"a": "Failed", "b": "NotRun"}, "ab", Exit.TIMED_OUT, Exit.REJECTED),
        ({"a": "Passed", "b": "NotRun"}, "ab", Exit.TIMED_OUT, Exit.TIMED_OUT),
        ({"a": "Passed"}, "a", Exit.ERROR, Exit.ERROR),
    ],
)
def test_success_means_that_all_that_was_due_passed(states, due, problem, code):
    outcome = Outcome(Names("a", "b"), run_of(**states), set(due), [(problem, "")] * bool(problem))
    assert exit_code([outcome]) == code
