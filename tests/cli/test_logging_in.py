"""The kubeconfigs that people have, against a real API server."""

import base64
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from rollout_cli.cluster import kubeconfig
from rollout_cli.cluster.api_server import ApiError
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.plugin.requesting import caller

ROBOT = "system:serviceaccount:default:default"
EXEC_VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture(scope="module")
def token(plane):
    return plane.kubectl("create", "token", "default").strip()


@pytest.fixture
def admin(plane):
    return json.loads(plane.kubeconfig.read_text())


@pytest.fixture
def saved(admin, tmp_path):
    def save(user=None, **cluster):
        admin["users"][0]["user"] = user or admin["users"][0]["user"]
        admin["clusters"][0]["cluster"] |= cluster
        (tmp_path / "config").write_text(json.dumps(admin))
        return tmp_path / "config"

    return save


def whoami(path=None):
    return caller(Rollouts.connect(path, None, None).api)


def plugin_that(tmp_path, script, **fields):
    path = tmp_path / "login"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "./login", **fields}}


def test_tokens_in_place_and_in_a_relative_file(saved, tmp_path, token):
    (tmp_path / "token").write_text(f"{token}\n")
    provider = {"auth-provider": {"name": "oidc", "config": {"id-token": token}}}
    for user in ({"token": token}, {"tokenFile": "token"}, provider):
        assert whoami(saved(user)) == ROBOT


def test_certificates_in_place_and_impersonation(saved, admin):
    files = admin["users"][0]["user"]
    user = {f"{k}-data": base64.b64encode(Path(v).read_bytes()).decode() for k, v in files.items()}
    assert whoami(saved(user | {"as": "alice@example.com"})) == "alice@example.com"


def test_a_credential_plugin_is_run_again_when_its_token_is_refused(saved, tmp_path, token):
    script = f"""echo "$KUBERNETES_EXEC_INFO" >> {tmp_path}/calls
        test $(wc -l < {tmp_path}/calls) = 1 && TOKEN=expired
        printf '{{"status": {{"token": "%s"}}}}' $TOKEN"""
    user = plugin_that(tmp_path, script, env=[{"name": "TOKEN", "value": token}])
    assert whoami(saved(user)) == ROBOT
    calls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    assert [call["apiVersion"] for call in calls] == [EXEC_VERSION] * 2


def test_a_credential_plugin_that_fails_to_renew_once_is_an_outage(saved, tmp_path, token):
    script = f"""echo >> {tmp_path}/calls
        case $(wc -l < {tmp_path}/calls) in 1) TOKEN=expired;; 2) exit 1;; esac
        printf '{{"status": {{"token": "%s"}}}}' $TOKEN"""
    user = plugin_that(tmp_path, script, env=[{"name": "TOKEN", "value": token}])
    api = Rollouts.connect(saved(user), None, None).api
    with pytest.raises(ApiError, match="exited with 1") as raised:
        api.call("GET", "/version")
    assert (raised.value.may_pass, caller(api)) == (True, ROBOT)


def test_a_credential_plugin_may_issue_a_certificate(saved, admin, tmp_path, plane):
    certificate, key = (Path(path).read_text() for path in admin["users"][0]["user"].values())
    issued = tmp_path / "issued"
    issued.write_text(
        json.dumps({"status": {"clientCertificateData": certificate, "clientKeyData": key}})
    )
    user = plugin_that(tmp_path, 'cat "$1"', args=[str(issued)])
    assert whoami(saved(user)) == whoami(plane.kubeconfig) != "unknown"


@pytest.mark.parametrize(
    ("script", "fields", "cause"),
    [
        ("exit 3", {}, "./login, exited with 3"),
        ("echo hunter2", {}, "printed no ExecCredential"),
        ("", {"command": "./absent", "installHint": "Get it."}, "is not installed. Get it."),
        ("""echo '{"status": {"token": "hunter2"}}'""", {}, "refuses the credentials"),
    ],
)
def test_a_failing_credential_plugin_is_named(plugin, saved, tmp_path, script, fields, cause):
    result = plugin(f"--kubeconfig={saved(plugin_that(tmp_path, script, **fields))} list")
    assert (result.exit_code, "hunter2" in result.output) == (2, False)
    assert cause in result.stderr


def test_the_servers_certificate_is_checked_unless_the_kubeconfig_says_not_to(plugin, saved):
    misnamed = saved(**{"tls-server-name": "other.invalid"})
    assert "CERTIFICATE_VERIFY_FAILED" in plugin(f"list --kubeconfig {misnamed}").stderr
    untrusted = saved(**{"tls-server-name": None, "certificate-authority": None})
    assert "CERTIFICATE_VERIFY_FAILED" in plugin(f"list --kubeconfig {untrusted}").stderr
    assert plugin(f"list --kubeconfig {saved(**{'insecure-skip-tls-verify': True})}").exit_code == 0


def test_the_kubeconfigs_proxy_is_used(saved, plane, token):
    asked = []

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            host, port = plane.url.removeprefix("https://").split(":")
            with socket.create_connection((host, port), 30) as server:
                self.send_response_only(200)
                self.end_headers()
                other = {server: self.connection, self.connection: server}
                while data := (end := select.select(other, [], [])[0][0]).recv(65536):
                    other[end].sendall(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}"
        assert whoami(saved({"token": token}, **{"proxy-url": url})) == ROBOT
    assert asked == [plane.url.removeprefix("https://")]


def test_several_kubeconfigs_are_merged_and_the_first_wins(plugin, plane, admin, tmp_path):
    context = admin["contexts"][0]["context"] | {"namespace": "mine"}
    first = tmp_path / "first"
    first.write_text(
        json.dumps({"current-context": "a", "contexts": [{"name": "a", "context": context}]})
    )
    paths = os.pathsep.join(map(str, (tmp_path / "absent", first, plane.kubeconfig)))
    assert plugin("list", KUBECONFIG=paths).stderr == "No rollouts in mine.\n"
    other = plugin(f"--context {admin['current-context']} get absent", KUBECONFIG=paths)
    assert "in namespace default" in other.stderr


def test_in_a_pod_the_service_account_is_used(admin, tmp_path, token, monkeypatch):
    cluster = admin["clusters"][0]["cluster"]
    shutil.copy(cluster["certificate-authority"], tmp_path / "ca.crt")
    (tmp_path / "token").write_text(token)
    (tmp_path / "namespace").write_text("default")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    host, port = cluster["server"].removeprefix("https://").split(":")
    variables = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
    for name, value in (variables | {"HOME": str(tmp_path), "KUBECONFIG": ""}).items():
        monkeypatch.setenv(name, value)
    assert whoami() == ROBOT


@pytest.mark.parametrize("content", ["", "token: [hunter2", "- hunter2", "clusters: hunter2"])
def test_an_unusable_kubeconfig_is_named_and_not_quoted(plugin, tmp_path, content):
    (tmp_path / "config").write_text(content)
    result = plugin(f"list --kubeconfig {tmp_path / 'config'}")
    assert (result.exit_code, "hunter2" in result.output) == (2, False)
    assert "config names no usable cluster" in result.stderr


def test_a_cluster_without_the_crd(plugin, monkeypatch):
    monkeypatch.setattr("rollout_cli.cluster.rollouts._GROUP_PATH", "/apis/absent.example/v1")
    for words, exit_code in (("list", 2), ("get support", 2), ("doctor", 1)):
        result = plugin(words)
        assert (result.exit_code, "no AgentRollout CRD" in result.output) == (exit_code, True)
    assert plugin("release --all -A").exit_code == 0


def test_usage_shows_the_plugin_as_it_is_typed(plane):
    assert plane.kubectl("agentrollout", "get", "--help").startswith(
        "Usage: kubectl agentrollout get"
    )


@pytest.mark.parametrize(
    ("module", "also"),
    [("listing", "pydantic"), ("showing", "nats"), ("steering", "nats"), ("awaiting", "nats")],
)
def test_the_everyday_commands_load_nothing_heavy(module, also):
    heavy = {"kubernetes", "aiohttp", "requests", also}
    code = f"import sys, rollout_cli.plugin.{module}; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
