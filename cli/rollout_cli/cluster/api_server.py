"""The Kubernetes API as plain JSON."""

import json
import os
import warnings
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import urllib3

from rollout_cli.cluster.credentials import log_in
from rollout_cli.cluster.kubeconfig import Context, KubeconfigError
from rollout_cli.errors import InputError

Document = dict[str, Any]

_TIMEOUT = urllib3.Timeout(connect=5, read=30)
_LOOPBACK = ("localhost", "127.", "[::1]")


class ApiError(InputError):
    def __init__(self, message: str, status: int | None = None, body: Document | None = None):
        super().__init__(message)
        self.status = status
        """None if the API server did not answer."""
        self.details: Document = (body or {}).get("details") or {}

    @property
    def may_pass(self) -> bool:
        return self.status in (None, HTTPStatus.TOO_MANY_REQUESTS) or (self.status or 0) >= 500


class ApiServer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._connect()

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] = {},
        headers: Mapping[str, str] = {},
    ) -> Document:
        return self._document(self._exchange(method, path, body, query, headers))

    def find(self, path: str) -> Document | None:
        try:
            return self.call("GET", path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def text(self, path: str, query: Mapping[str, str]) -> str:
        """Such as a log."""
        response = self._exchange("GET", path, None, query, {"Accept": "*/*"})
        if response.status != HTTPStatus.OK:
            self._document(response)
        return response.data.decode(errors="replace")

    def _exchange(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, str],
        headers: Mapping[str, str],
    ) -> urllib3.BaseHTTPResponse:
        url = f"{self._context.server}{path}?{urlencode(query)}".rstrip("?")
        response = self._send(method, url, body, headers)
        if response.status == HTTPStatus.UNAUTHORIZED:
            try:
                self._connect()  # A long wait outlives a token.
            except KubeconfigError as error:  # It worked before, so this may pass.
                raise ApiError(str(error)) from None
            response = self._send(method, url, body, headers)
        return response

    def _document(self, response: urllib3.BaseHTTPResponse) -> Document:
        try:
            document = json.loads(response.data)
        except ValueError:
            document = None
        if not isinstance(document, dict):
            message = f"{self._context.server} answered {response.status}, and not as Kubernetes."
            raise ApiError(message, response.status)
        if response.status == HTTPStatus.UNAUTHORIZED:
            message = f"{self._context.server} refuses the credentials. Log in again."
            raise ApiError(message, response.status)
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise ApiError(str(document.get("message")), response.status, document)
        return document

    def _send(
        self, method: str, url: str, body: object, headers: Mapping[str, str]
    ) -> urllib3.BaseHTTPResponse:
        sent = self._headers.copy()
        sent.update(
            {
                "Accept": "application/json",
                "Accept-Encoding": "gzip",
                "Content-Type": "application/json",
                "User-Agent": "kubectl-agentrollout",
                **headers,
            }
        )
        data = None if body is None else json.dumps(body).encode()
        try:
            with warnings.catch_warnings():
                # Only where the kubeconfig asks for it.
                warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
                return self._pool.request(method, url, data, headers=sent, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause = str(error.__cause__ or error).rstrip(".")
            raise ApiError(f"Cannot reach {self._context.server}: {cause}.") from None

    def _connect(self) -> None:
        tls, self._headers = log_in(self._context)
        options: dict[str, Any] = {
            "ssl_context": tls,
            "cert_reqs": tls.verify_mode,
            "server_hostname": self._context.cluster.fields.get("tls-server-name"),
            "timeout": _TIMEOUT,
            "retries": False,
            "maxsize": 4,  # for the threads of `chaos run`
        }
        try:
            self._pool = _pool(_proxy_for(self._context), options)
        except (urllib3.exceptions.HTTPError, ValueError):
            cause = "its proxy is not an http:// or https:// address"
            raise KubeconfigError(self._context.source, cause) from None


def _pool(proxy: str | None, options: dict[str, Any]) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


def _proxy_for(context: Context) -> str | None:
    if own := context.cluster.fields.get("proxy-url"):
        return str(own)
    scheme, _, address = context.server.partition("://")
    if address.startswith(_LOOPBACK) or f"{scheme}_proxy" not in map(str.lower, os.environ):
        return None
    from requests.utils import get_environ_proxies  # It reads NO_PROXY's address ranges.

    return get_environ_proxies(context.server).get(scheme)
