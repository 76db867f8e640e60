import contextlib
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rollout_cli.app import app
from rollout_sandbox.control_plane import ControlPlane
from rollout_sandbox.processes import Process
from waiting import wait_for

ROOT = Path(__file__).parents[2]
NO_SETTINGS = dict.fromkeys(("NATS_URL", "PROMETHEUS_URL", "AGENTROLLOUT_CONFIG"))


def processes_in(directory):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink().is_relative_to(directory):
                found.append(process.name)
        except OSError:
            continue
    return found


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("router", "--nats-url or --config"),
        ("router --nats-url http://127.0.0.1", "nats.default.url"),
        ("operator --config absent.yaml", "absent.yaml: No such file"),
        ("operator --nats-url nats://127.0.0.1 --lease 30", "must be a duration"),
        ("operator --nats-url nats://127.0.0.1 --lease 1s", "at least 3s"),
    ],
)
def test_bad_settings_exit_with_2_and_name_the_cause(command, cause):
    result = CliRunner().invoke(app, command, env=NO_SETTINGS)
    assert result.exit_code == 2
    assert cause in result.output


@pytest.mark.parametrize("content", ["", "clusters: ["])
def test_an_unusable_kubeconfig_is_named(tmp_path, content):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(content)
    command = [sys.executable, "-m", "rollout_cli", "operator", "--nats-url=nats://127.0.0.1:1"]
    environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert f"{kubeconfig} names no usable cluster" in result.stderr


def test_help_loads_nothing_heavy():
    code = "import sys, rollout_cli.app; print({'pydantic', 'kopf', 'nats'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_person_can_use_the_sandbox_and_ctrl_c_leaves_nothing(tmp_path):
    their_kubeconfig = tmp_path / "theirs"
    their_kubeconfig.write_text("not to be read")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | {"KUBECONFIG": str(their_kubeconfig), "TMPDIR": str(scratch)}
    command = [sys.executable, "-m", "rollout_cli", "sandbox"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            exports = ""
            while "PROMETHEUS_URL" not in exports:
                line = sandbox.stdout.readline()
                assert line.startswith("export ")
                exports += line
            example = shlex.quote(str(ROOT / "manifests/examples/sandbox.yaml"))
            script = f"""set -e; {exports}
                python -m rollout_sandbox.example.tickets >&2 & trap "kill $!" EXIT
                kubectl apply -f {example}
                kubectl wait aro/support --for=condition=Ready --timeout=90s
                kubectl get rollouts"""
            shown = subprocess.check_output(["sh", "-c", script], env=environment, text=True)
            assert shown.splitlines()[-1].split()[:2] == ["support", "Healthy"]
            assert processes_in(scratch)
        finally:
            sandbox.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                sandbox.wait(30)
            sandbox.kill()
        assert sandbox.wait() == 0
    wait_for(lambda: not processes_in(scratch))
    assert list(scratch.iterdir()) == []
    assert their_kubeconfig.read_text() == "not to be read"


@pytest.mark.timeout(600)
def test_the_demo_runs_from_a_wheel_installed_with_pip(tmp_path):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    uv = [sys.executable, "-m", "uv", "--quiet"]
    run(*uv, "build", ROOT, "--out-dir", "dist")  # the wheel is built from the sdist
    run(*uv, "venv", "--seed", "--python", sys.executable, "env")
    run("env/bin/pip", "install", "--quiet", "--no-compile", *tmp_path.glob("dist/*.whl"))

    shown = run("env/bin/agentrollout", "demo")
    assert shown.index("Promoted revision") < shown.index("Rolled back revision")
    assert "% on stable (limit " in shown
    assert "It never served a real task." in shown
    words = shown.splitlines()[-1].split()
    assert words == ["Tasks:", words[1], "published,", words[1], "completed,", "0", "lost"]


@pytest.mark.soak
def test_the_demo_fails_when_the_good_version_is_not_promoted(tmp_path):
    code = """
from rollout_cli.app import app
from rollout_sandbox.example import prompts
prompts.BETTER = prompts.WORSE
app()"""
    command = [sys.executable, "-c", code, "demo", f"--directory={tmp_path}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Expected Promoted, but it was RolledBack" in result.stderr


def test_an_operator_that_starts_before_its_crd_waits_for_it(tmp_path):
    with ControlPlane(tmp_path) as cluster:
        command = [sys.executable, "-m", "rollout_cli", "operator", "--nats-url=nats://127.0.0.1:1"]
        operator = Process("operator", command, tmp_path / "operator.log", cluster.exports)
        operator.start()
        try:
            wait_for(lambda: "Install manifests/crd.yaml" in operator.log_path.read_text(), 60)
            cluster.kubectl("apply", "--filename", ROOT / "manifests/crd.yaml")
            wait_for(lambda: "agentrollouts" in cluster.kubectl("api-resources"))
            cluster.kubectl("apply", "--filename", ROOT / "manifests/examples/minimal.yaml")
            wait_for(lambda: "NatsUnreachable" in cluster.kubectl("get", "aro"))
        finally:
            operator.kill()
