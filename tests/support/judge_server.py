"""A stand-in for a model: an OpenAI-compatible server on loopback.

with JudgeServer(lambda asked: 0.1 if "90 days" in asked.output else 0.9) as server:
    ModelJudge(server.url, "key", "judge-model")
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rollout_evals.judging.agreement import Confusion
from rollout_evals.judging.calibration import Calibration, CriterionCalibration

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
HANG = object()


@dataclass
class Asked:
    headers: dict
    """By their names in lower case."""
    body: dict

    @property
    def instructions(self):
        """With the rubric."""
        return self.body["messages"][0]["content"]

    @property
    def exhibit(self):
        return json.loads(self.body["messages"][1]["content"])

    @property
    def output(self):
        """As text, whatever it is."""
        output = self.exhibit["output"]
        return output if isinstance(output, str) else json.dumps(output)


@dataclass
class Response:
    status: int
    body: object = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


def failure(status, message="It failed.", **more):
    """The client retries it at once, if at all."""
    return Response(status, {"error": {"message": message, **more}}, {"retry-after-ms": "1"})


def completion(content, finish_reason="stop", **more):
    message = {"role": "assistant", "content": content, **more}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return Response(200, {"object": "chat.completion", "choices": [choice], "usage": usage})


def good_calibration(judging):
    """The text of a `<stem>.calibration.json` that lets each criterion of a `Judging` decide."""
    counts = Confusion(true_passes=20, false_passes=0, true_fails=20, false_fails=0)
    criteria = {
        each.name: CriterionCalibration.of(judging.model, each, counts, unanswered=0)
        for each in judging.criteria
    }
    return Calibration(version=1, criteria=criteria).model_dump_json()


class JudgeServer:
    """`decide` is an answer, or a function from `Asked` to one, and may be replaced at any time.

    An answer is a score, (score, reason), the model's whole text, a `Response`, or HANG.
    """

    def __init__(self, decide=1.0, api_key=None, tls=None):
        self.decide, self.requests = decide, []
        self._api_key = api_key
        self._closing = threading.Event()
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                stand_in._serve(self)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, request, client_address):
                if not stand_in._closing.is_set():
                    super().handle_error(request, client_address)

        self._server = Server(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, handler):
        headers = {name.lower(): value for name, value in handler.headers.items()}
        asked = Asked(headers, json.loads(handler.rfile.read(int(headers["content-length"]))))
        self.requests.append(asked)
        response = self._respond(handler.path, asked)
        if response is HANG:
            self._closing.wait()
            return
        body = response.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        handler.send_response(response.status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | response.headers).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)

    def _respond(self, path, asked):
        given = asked.headers.get("authorization")
        if self._api_key and given != f"Bearer {self._api_key}":
            return failure(401, f"Incorrect API key provided: {given}")
        if path != "/v1/chat/completions":
            return failure(404)
        answer = self.decide(asked) if callable(self.decide) else self.decide
        if isinstance(answer, int | float):
            answer = answer, "As the stand-in sees it."
        if isinstance(answer, tuple):
            answer = json.dumps({"reason": answer[1], "score": answer[0]})
        return completion(answer) if isinstance(answer, str) else answer
