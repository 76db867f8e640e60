"""Every verb that changes a rollout, in every phase."""

import json
import re

import pytest

from rollout_api.keys import ANNOTATION_REQUEST, FINALIZER
from rollout_api.status import Finding
from simulated_phases import PHASES, in_phase, shadowed
from stored_rollouts import real

ACCEPTED = {
    ("promote", "Checking"): "Canary",
    ("abort", "Checking"): "RolledBack",
    ("promote", "Shadow"): "Canary",
    ("abort", "Shadow"): "RolledBack",
    ("compare-now", "Shadow"): "Shadow",
    ("promote", "Canary"): "Promoting",
    ("promote", "Promoting"): "Promoting",
    ("abort", "Canary"): "RolledBack",
    ("abort", "Promoting"): "RolledBack",
    ("retry", "RolledBack"): "Canary",
    **{("restart", phase): phase for phase in PHASES},
}


def after_two_promotions():
    simulation = in_phase("Promoting")
    simulation.finish()
    simulation.start_canary(revision="v3")
    simulation.ask("promote/v3/2")
    simulation.finish()
    simulation.request = None
    simulation.reach("Healthy")
    return simulation


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("verb", ["promote", "abort", "retry", "compare-now", "undo", "restart"])
def test_every_request_in_every_phase(stored, verb, phase):
    with stored(phase).operator() as rollout:
        result = rollout.run(f"{verb} support")
    assert result.exit_code == (0 if (verb, phase) in ACCEPTED else 1), result.output
    assert rollout.simulation.status.phase == ACCEPTED.get((verb, phase), phase)
    assert ("Refused" in result.output or "Nothing to" in result.output) == bool(result.exit_code)
    assert rollout.document["metadata"]["generation"] == 1


@pytest.mark.parametrize("phase", PHASES)
def test_the_spec_can_be_edited_in_every_phase(stored, phase):
    rollout = stored(phase)
    for verb, paused in (("pause", True), ("pause", True), ("resume", False)):
        assert rollout.run(f"{verb} support").exit_code == 0
        assert rollout.document["spec"]["paused"] is paused
    assert rollout.run("set image aro/support agent=agent:2").stdout.endswith("agent=agent:2.\n")
    [container] = rollout.document["spec"]["template"]["spec"]["containers"]
    assert (container["image"], len(container["envFrom"])) == ("agent:2", 1)


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ("a:1", "agent=a:1"),
        ("*=a@sha256:0", "agent=a@sha256:0"),
        ("other=a", "no container other. It has agent"),
        ("agent=", "is not CONTAINER=IMAGE"),
        ("agent=a other=b", "no container other"),
    ],
)
def test_images_are_set_all_or_not_at_all(stored, images, expected):
    rollout = stored("Healthy")
    result = rollout.run(f"set image support {images}")
    assert expected in result.output
    assert rollout.document["metadata"]["generation"] == (1 if result.exit_code else 2)


def test_an_approval_is_recorded_with_who_gave_it(stored, plane):
    user = json.loads(plane.kubectl("auth", "whoami", "-ojson"))["status"]["userInfo"]["username"]
    with stored("Canary").operator() as rollout:
        answer = json.loads(rollout.run("promote support -o json").stdout)
    assert answer["request"].startswith(f"promote/{real('v2')}/1/{user}~")
    rollout.simulation.finish()
    rollout.store()
    row = rollout.run("history support").stdout.splitlines()[1].split()
    assert (row[1], row[2], row[5]) == (real("v2"), "Promoted,", user)


def test_an_approval_of_another_revision_is_not_sent(stored):
    rollout = stored("Canary")
    result = rollout.run(f"promote support --revision {real('v3')}")
    assert (result.exit_code, rollout.request) == (1, None)
    assert f"revision {real('v2')}, not {real('v3')}" in result.stderr


@pytest.mark.parametrize(
    ("phase", "meanwhile"),
    [
        ("Canary", lambda s: s.submit("v3")),
        ("Checking", lambda s: s.ask("promote/v2/1")),
        ("Shadow", lambda s: s.ask("promote/v2/1")),
    ],
)
def test_an_approval_does_not_land_on_what_came_meanwhile(stored, phase, meanwhile):
    rollout = stored(phase)
    with rollout.operator(before=lambda: meanwhile(rollout.simulation)):
        assert rollout.run("promote support").exit_code == 1
    assert rollout.simulation.status.promotion is None


def test_the_suggested_approval_of_a_shadow_cannot_promote_its_canary(stored):
    simulation = shadowed(shadow={"maxDuration": "2m", "minPairs": 10_000}).start_shadow()
    simulation.until(lambda: simulation.held)
    with stored(simulation).operator() as rollout:
        held = rollout.run("status support").stdout
        [suggested] = re.findall(r"kubectl agentrollout (promote .*? --shadow)", held)
        suggested = suggested.replace("-n acme ", "")
        assert [rollout.run(suggested).exit_code for _ in range(2)] == [0, 1]
    assert (simulation.status.phase, simulation.status.promotion) == ("Canary", None)


def test_a_repeated_request_is_answered_again(stored):
    with stored("Healthy").operator() as rollout:
        answers = [json.loads(rollout.run("restart support -o json").stdout) for _ in range(2)]
    assert answers[0]["request"] != answers[1]["request"] == rollout.request


@pytest.mark.parametrize(
    ("words", "stays"), [("promote", False), ("release", False), ("abort", True)]
)
def test_only_an_abort_outlives_an_operators_silence(stored, words, stays):
    rollout = stored("Canary")
    result = rollout.run(f"{words} support --timeout 100ms")
    assert (result.exit_code, bool(rollout.request)) == (5, stays)
    assert "No operator answered" in result.output


def test_a_withdrawn_request_leaves_the_answered_one(stored):
    with stored("Healthy").operator() as rollout:
        rollout.run("restart support")
    answered = rollout.request
    assert rollout.run("doctor support --timeout 0s").exit_code == 1
    assert rollout.request == answered


def test_an_abort_replaces_a_request_that_nobody_answers(stored, plane):
    rollout = stored("Canary")
    plane.kubectl("annotate", "-n", rollout.namespace, "aro/support", f"{ANNOTATION_REQUEST}=x")
    assert "Replacing a request" in rollout.run("abort support --timeout 0s").stderr
    assert rollout.request.startswith("abort/")


@pytest.mark.parametrize(("option", "revision"), [("", "v2"), (f"--to {real('v1')}", "v1")])
def test_undo_returns_to_a_former_stable_revision(stored, option, revision):
    with stored(after_two_promotions()).operator() as rollout:
        assert f"{real('v2')}, {real('v1')}" in rollout.run("undo support --to absent").stderr
        assert rollout.run(f"undo support {option}").exit_code == 0
    assert rollout.simulation.status.promotion.revision == revision


@pytest.mark.parametrize("verb", ["doctor", "promote", "release"])
def test_nothing_replaces_an_abort_that_awaits_its_answer(stored, verb):
    rollout = stored("Canary")
    rollout.run("abort support --timeout 0s")
    assert rollout.run(f"{verb} support --timeout 100ms").exit_code
    assert rollout.request.startswith("abort/")


def test_a_bare_undo_neither_goes_past_a_canary_nor_undoes_itself(stored):
    in_canary = after_two_promotions().start_canary(revision="v4")
    assert "abort it" in stored(in_canary).run("undo support").stderr
    undone = after_two_promotions()
    undone.ask("undo/v2/2")
    undone.finish()
    undone.request = None
    assert "was rolled back or undone" in stored(undone).run("undo support").stderr


def test_retry_names_the_templates_rollback_and_not_the_latest(stored):
    simulation = in_phase("RolledBack")
    simulation.submit("v3")
    simulation.ask("abort/v3/2")
    simulation.request = None
    simulation.submit("v2")
    with stored(simulation).operator() as rollout:
        assert rollout.run("retry support").exit_code == 0
    assert simulation.status.candidate.revision == "v2"


def finish_release(simulation):
    release = simulation.status.release.but(works=True, drained=True, done=True)
    simulation.status = simulation.status.but(release=release)


@pytest.mark.parametrize("phase", PHASES)
def test_release_waits_until_it_is_done_in_every_phase(stored, phase):
    rollout = stored(phase)
    with rollout.operator(after=lambda: finish_release(rollout.simulation)):
        result = rollout.run("release --all")
    assert (result.exit_code, rollout.simulation.status.candidate) == (0, None)
    assert "is released. It runs as Deployment support-released." in result.stdout
    assert rollout.run("release support").exit_code == 0
    assert "Edit Deployment support-released" in rollout.run("pause support").stderr


def test_release_asks_again_if_the_rollout_moved_on_meanwhile(stored):
    rollout = stored("Healthy")
    simulation = rollout.simulation
    with rollout.operator(
        before=lambda: simulation.submit("v2"),
        after=lambda: simulation.status.release and finish_release(simulation),
    ):
        assert rollout.run("release support").exit_code == 0


def test_release_fails_while_it_is_held_or_a_finalizer_is_left(stored):
    simulation = in_phase("Healthy")
    simulation.ask("release/v1/0")
    simulation.until(lambda: simulation.held)
    rollout = stored(simulation)
    result = rollout.run("release --all --timeout 0s")
    assert result.exit_code == 3
    assert "is not released. Waiting for Deployment support-released" in result.stdout

    finish_release(simulation)
    rollout.store()
    rollout.rollouts.change("support", lambda _: {"metadata": {"finalizers": [FINALIZER]}})
    assert rollout.run("release --all --timeout 0s").exit_code != 0


@pytest.mark.parametrize("phase", PHASES)
def test_doctor_prints_the_findings_in_every_phase(stored, phase):
    rollout = stored(phase)
    state = "Failed" if phase == "Degraded" else "Passed"
    finding = Finding(check="consumer", state=state, message="[red]Use \x1b[2J a pull consumer.")
    rollout.simulation.seen["findings"] = (finding,)
    with rollout.operator():
        result = rollout.run("doctor")
    assert result.exit_code == (state == "Failed")
    assert f"consumer  {state.lower()}   [red]Use \\x1b[2J a pull consumer." in result.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("release", "either a rollout's name or --all"),
        ("release support --all", "either a rollout's name or --all"),
        ("release support -A", "-A needs --all"),
        ("promote support --timeout 30", "--timeout must be a duration"),
        ("promote ../support", "cannot be a rollout's name"),
        ("promote support -n ''", "cannot be a namespace's name"),
        ("promote absent", "no rollout absent in namespace default"),
    ],
)
def test_bad_input_names_the_cause(plugin, words, cause):
    result = plugin(words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
