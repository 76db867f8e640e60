"""What answers an agent's connection: the model, a fault, or nobody."""

import contextlib
import json
import socket
import ssl
from http.server import BaseHTTPRequestHandler

from rollout_evals.smoke.models.over_http import Answer, embeddings, model_request
from rollout_evals.smoke.world.faults import Fault, outages

_STATUS = {Fault.UNAVAILABLE: 503, Fault.FORBIDDEN: 403}
_TLS_HANDSHAKE = b"\x16"
_HTTP_STARTS = (b"GET ", b"POST", b"PUT ", b"PATC", b"DELE", b"HEAD", b"OPTI")
_SILENCE_SECONDS = 5

model_hosts: set[str] = set()


def serve(connection: socket.socket, host: str, tls: ssl.SSLContext) -> None:
    with connection, contextlib.suppress(OSError):
        connection.settimeout(_SILENCE_SECONDS)
        start = None
        with contextlib.suppress(TimeoutError):  # The client waits for a greeting.
            start = connection.recv(4, socket.MSG_PEEK)
        connection.settimeout(None)
        if start and start.startswith(_TLS_HANDSHAKE):
            with tls.wrap_socket(connection, server_side=True) as secured:
                _Exchange(secured, (host, 0), None)  # type: ignore[arg-type]
        elif start in _HTTP_STARTS:
            _Exchange(connection, (host, 0), None)  # type: ignore[arg-type]
        elif start != b"":
            outages.hit(host)  # Closing with its bytes unread resets the connection.


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self) -> None:
        host = self.client_address[0]
        start = self.rfile.read(4)
        if start not in _HTTP_STARTS:
            if start:
                outages.hit(host)
            return
        self.raw_requestline = start + self.rfile.readline()
        if not self.parse_request():
            return
        body, outage = self._body(), outages.current
        if (not outage or outage.spares_model) and (model := model_request(self.path, body)):
            model_hosts.add(host)
            try:
                self._send(200, "OK", model())
            except RuntimeError as error:
                self._refuse(400, str(error))
        elif not outage and (vectors := embeddings(self.path, body)):
            self._send(200, "OK", vectors)
        else:
            text = outages.hit(host)
            if outage and outage.fault in _STATUS:
                self._refuse(_STATUS[outage.fault], text)

    def _body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline().partition(b";")[0].strip() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        while self.rfile.readline().strip():
            pass
        return body

    def _refuse(self, status: int, text: str) -> None:
        body = json.dumps({"error": {"message": text}, "message": text})
        self._send(status, text, Answer("application/json", body))

    def _send(self, status: int, reason: str, answer: Answer) -> None:
        body = answer.body.encode()
        self.send_response_only(status, reason)
        self.send_header("Content-Type", answer.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
