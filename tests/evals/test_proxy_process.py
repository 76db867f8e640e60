"""The proxy as the sidecar runs it: its variables, its fault file, and all that it prints."""

import asyncio
import os
import ssl
import subprocess
import sys

import openai
import pytest
from prometheus_client import start_http_server

from model_clients import KEY, ask
from model_server import ModelServer
from proxy_rig import RunningProxy
from rollout_evals.chaos.proxy import protocol
from rollout_evals.chaos.proxy.protocol import Event, Fault
from rollout_sandbox.certificates import Certificates
from waiting import eventually

COMMAND = sys.executable, "-m", "rollout_evals.chaos.proxy"


def variables(wiring, fault_file, **upstreams):
    return {
        **os.environ,
        protocol.ENV_WIRING: wiring.model_dump_json(),
        protocol.ENV_HOST: "127.0.0.1",
        protocol.ENV_FAULT_FILE: str(fault_file),
        **{protocol.upstream_variable(name): value for name, value in upstreams.items()},
    }


def tls_server(directory):
    certificates = Certificates(directory)
    certificates.generate()
    context = certificates.server_context()
    context.verify_mode = ssl.CERT_NONE
    return ModelServer("A secret answer", context)


@pytest.fixture
def metrics_port():
    server, _ = start_http_server(0, "127.0.0.1")
    yield server.server_port
    server.shutdown()
    server.server_close()


async def test_it_follows_its_file_verifies_tls_and_prints_no_secret(tmp_path, metrics_port):
    proxy, fault_file = RunningProxy(["model", "auth"]), tmp_path / "fault"
    output, errors = tmp_path / "out", tmp_path / "err"

    def seen(what, **fields):
        proxy.events = [*map(Event.model_validate_json, output.read_text().split("\n")[:-1])]
        return proxy.seen(what, **fields)

    def write_fault(text):
        (tmp_path / "next").write_text(text)
        (tmp_path / "next").replace(fault_file)

    async def send(service, request):
        reader, writer = await asyncio.open_connection(proxy.host, proxy.ports[service][0])
        writer.write(request.encode())
        status = (await reader.readline()).split()[1]
        writer.close()
        return int(status)

    write_fault("")
    with (
        tls_server(tmp_path / "trusted") as trusted,
        tls_server(tmp_path / "untrusted") as untrusted,
        output.open("w") as out,
        errors.open("w") as err,
    ):
        env = variables(
            proxy.wiring.model_copy(update={"metrics_port": metrics_port}),
            fault_file,
            model=trusted.url,
            auth=untrusted.url.replace("//", "//user:secret@") + "/secret?key=secret",
        )
        env["SSL_CERT_FILE"] = str(tmp_path / "trusted" / "ca.crt")
        process = await asyncio.create_subprocess_exec(*COMMAND, env=env, stdout=out, stderr=err)
        try:
            await eventually(lambda: seen("Armed", fault=None), timeout=120)
            heard = await ask(proxy.url("model"), "messages", True, "A secret prompt")
            assert heard.text == "A secret answer"

            head = f"GET /secret HTTP/1.1\r\nHost: a\r\nAuthorization: {KEY}\r\n"
            assert await send("auth", f"{head}\r\n") == 502
            assert "not trusted" in (await eventually(lambda: seen("Failed")))[0].cause
            assert await send("model", f"{head}a secret that is no header\r\n\r\n") == 400

            write_fault('{"kind": "A secret"}')
            await eventually(lambda: "fault file" in errors.read_text())
            write_fault(Fault(kind="RateLimit").model_dump_json())
            await eventually(lambda: seen("Armed", fault="RateLimit"))
            with pytest.raises(openai.RateLimitError):
                await ask(proxy.url("model"), "chat", False, "A secret prompt")

            assert (await eventually(lambda: seen("Memory")))[0].size > 2**20
            assert len(seen("Armed")) == 2
        finally:
            process.terminate()
            code = await process.wait()
    assert code == 0
    assert "A problem in aiohttp.server" in errors.read_text()
    assert "secret" not in output.read_text() + errors.read_text()


def test_it_says_why_it_cannot_start_without_quoting_the_upstream(tmp_path):
    env = variables(RunningProxy(["model"]).wiring, tmp_path / "fault", model="user:secret@host")
    ended = subprocess.run(COMMAND, env=env, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "http:// or https://" in ended.stderr
    assert "secret" not in ended.stderr
