"""`list`, `get`, `history` and `status`."""

import json
import os
import signal
import subprocess
import sys

import pytest
import yaml

from rollout_api.state import Fault
from rollout_operator.planning.world import Workload
from simulated_phases import PHASES, in_phase, quick, regressed, shadowed
from stored_drills import drills_config_map, result
from stored_rollouts import real

STATUS_CODES = {"Healthy": 0, "RolledBack": 1, "Degraded": 3}


@pytest.fixture
def started(plane):
    """Starts the plugin as a process, for the commands that wait."""
    processes = []

    def start(rollout, words):
        command = [sys.executable, "-m", "rollout_cli", "-n", rollout.namespace, *words.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, env=os.environ | plane.exports, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def rows(text):
    return {words[0]: words[1:] for words in map(str.split, text.splitlines()) if words}


@pytest.mark.parametrize("phase", PHASES)
def test_every_view_in_every_phase(stored, phase):
    rollout = stored(phase)
    assert rows(rollout.run("list").stdout)["support"][0] == phase
    assert rows(rollout.run("list -A").stdout)[rollout.namespace][:2] == ["support", phase]
    shown = rows(rollout.run("get support").stdout)
    assert (shown[f"{rollout.namespace}/support"][0], shown["stable"][0]) == (phase, real("v1"))
    assert ("aborted on request" in rollout.run("history support").stdout) == (
        phase == "RolledBack"
    )
    assert rollout.run("status support --timeout 0s").exit_code == STATUS_CODES.get(phase, 5)
    assert "no comparison yet" in rollout.run("report support").stderr


@pytest.mark.parametrize(("form", "load"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_programs_get_the_objects(stored, form, load):
    rollout = stored("RolledBack")
    assert load(rollout.run(f"-o {form} get support").stdout) == rollout.document
    assert load(rollout.run(f"list -o{form}").stdout)["items"] == [rollout.document]
    assert load(rollout.run(f"history support -o {form}").stdout)["stable"] == real("v1")
    assert load(rollout.run(f"status support -o {form}").stdout)["result"] == "RolledBack"


def test_get_names_a_leftover(stored):
    simulation = in_phase("Healthy")
    simulation.ask("release/v1/0")
    simulation.seen, simulation.request = {"released": Workload(revision="")}, None
    simulation.reconcile()
    simulation.reconcile()
    shown = rows(stored(simulation).run("get support").stdout)
    assert shown["Leftover"][:2] == ["Deployment", "support-released"]


def test_get_shows_shares_limits_evidence_and_time_to_go(stored):
    simulation = quick().start_canary()
    simulation.until(lambda: simulation.status.analysis and simulation.status.analysis.time_to_go)
    simulation.run("1m")
    report, text = simulation.status.analysis, stored(simulation).run("get support").stdout
    shown = rows(text)
    tasks = str(report.verdict.canary_tasks)
    assert shown["canary"] == [real("v2"), "-", "10%", f"{report.measured_share}%", tasks]
    assert shown["stable"][1:3] == ["3/3", "90%"]
    assert shown["errorRate"][3:5] == ["1.10x", "2.00x"]
    assert "% of a pass" in text
    assert report.time_to_go in text.splitlines()[-1]


def test_get_shows_the_shadows_comparison(stored):
    simulation = shadowed().start_shadow()
    simulation.until(lambda: simulation.status.comparison)
    verdict, text = (
        simulation.status.comparison.verdict,
        stored(simulation).run("get support").stdout,
    )
    assert rows(text)["shadow"][2:] == ["copies", "-", str(verdict.pairs)]
    assert {check.name for check in verdict.checks} <= rows(text).keys()


@pytest.mark.parametrize("words", ["list", "get support", "history support", "status support"])
def test_text_from_the_cluster_stays_text(stored, words):
    rollout, hostile = stored("RolledBack"), "[red]\x1b]0;title\x07\u202e"
    status = rollout.document["status"]
    rollout.store(summary=hostile, history=[status["history"][0] | {"message": hostile}])
    assert r"[red]\x1b]0;title\x07\u202e" in rollout.run(words).stdout


@pytest.mark.parametrize(("no_color", "is_coloured"), [(None, True), ("1", False)])
def test_no_color_is_honoured(stored, no_color, is_coloured):
    result = stored("Healthy").run("get support", FORCE_COLOR="1", TERM="xterm", NO_COLOR=no_color)
    assert ("32m" in result.stdout) == is_coloured


def test_watch_prints_each_change_until_interrupted(stored, started):
    rollout = stored("Healthy")
    process = started(rollout, "get support --watch")
    assert "Healthy" in process.stdout.readline()
    rollout.simulation.start_canary()
    rollout.store()
    assert any("support  Canary" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), process.stderr.read()) == (130, "")


@pytest.mark.parametrize("phase", PHASES)
def test_status_believes_nothing_older_than_an_edited_prompt(stored, phase):
    rollout = stored(phase)
    rollout.write_prompt("v3")
    result = rollout.run("status support --timeout 0s")
    assert result.exit_code == 5
    assert f"Revision {real('v3')} has no outcome" in result.stdout


def test_status_does_not_take_an_old_attempt_for_this_one(stored):
    simulation = in_phase("Canary")
    simulation.submit("v1")
    rollout = stored(simulation)
    rollout.write_prompt("v2")
    assert rollout.run("status support --timeout 0s").exit_code == 5


def test_status_does_not_report_a_rollback_while_a_retry_is_unanswered(stored):
    rollout = stored("RolledBack")
    request = {"agentrollout.dev/request": f"retry/{real('v2')}/1"}
    rollout.rollouts.change("support", lambda _: {"metadata": {"annotations": request}})
    assert rollout.run("status support --timeout 0s").exit_code == 5


def test_status_holds_for_a_config_map_only_while_it_is_missing(stored, plane):
    simulation = in_phase("Healthy")
    simulation.template_fault = Fault(reason="ConfigMapMissing", message="Create it.")
    simulation.reconcile()
    rollout = stored(simulation)
    assert rollout.run("status support --timeout 0s").exit_code == 5
    plane.kubectl("delete", "-n", rollout.namespace, "configmap/prompt")
    assert rollout.run("status support").exit_code == 3
    assert rollout.run("status support --through-holds --timeout 0s").exit_code == 5


def test_status_of_a_named_revision(stored):
    simulation = in_phase("Canary")
    simulation.submit("v3")
    rollout = stored(simulation)
    named = (f"status support --timeout 0s --revision {real(f'v{n}')}" for n in (1, 2, 3, 4))
    assert [rollout.run(words).exit_code for words in named] == [0, 4, 5, 2]


@pytest.mark.parametrize(
    ("ending", "exit_code"),
    [
        (lambda s: s.ask("promote/v2/1") and s.finish(), 0),
        (lambda s: s.ask("abort/v2/1"), 1),
        (lambda s: s.edit(canary={"promotion": "Manual"}) or s.until(lambda: s.held, "48h"), 3),
        (lambda s: s.submit("v3"), 4),
        # What was decided is finished first, so it is promoted although the prompt has moved on.
        (lambda s: s.ask("promote/v2/1") and (s.submit("v3") or s.reach("Canary")), 0),
    ],
)
def test_status_waits_for_the_outcome(stored, started, ending, exit_code):
    rollout = stored("Healthy")
    rollout.write_prompt("v2")
    process = started(rollout, "status support")
    assert "Waiting for an operator" in process.stderr.readline()
    rollout.simulation.start_canary()
    rollout.store()
    assert process.stderr.readline().startswith("Canary: ")
    ending(rollout.simulation)
    rollout.write_prompt(rollout.simulation.wanted)
    rollout.store()
    assert process.wait(30) == exit_code


def test_get_shows_a_regression_in_production(stored):
    shown = rows(stored(regressed()).run("get support").stdout)
    assert ["Healthy", "regressed"] in shown.values()
    assert "is past a guard" in " ".join(shown["Production"])


def test_get_has_a_line_for_the_last_drills(stored, plane):
    def line():
        return " ".join(rows(rollout.run("get support", COLUMNS="200").stdout).get("Drills", ()))

    rollout = stored("Healthy")
    assert line() == ""
    rollout.rollouts.change("support", lambda _: {"spec": {"isolation": {}, "drills": {}}})
    assert line().startswith("No results yet.")
    results = (result("a", "Passed"), result("[red]\x1b", "Failed"), result("c", "NotRun"))
    text = json.dumps(drills_config_map("support", *results))
    plane.kubectl("create", "-n", rollout.namespace, "-f-", stdin=text)
    assert line() == (
        r"1 passed, 1 failed ([red]\x1b), 1 not run. Last run: 2027-01-01, of revision abc."
    )
