"""The Kubernetes API as plain JSON. The client's models would drop fields that they do not know."""

import contextlib
import json
import os
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote
from urllib.request import getproxies_environment

import aiohttp
import yaml
from kubernetes.aio import client, config

from rollout_api import keys
from rollout_api.connections import ConfigurationError
from rollout_operator.revisions import Document

TIMEOUT_SECONDS = 10.0
WATCH_SECONDS = 300
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY, HTTPStatus.FORBIDDEN)
"""Statuses that trying again does not change."""
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_METADATA_OF_EACH = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


@dataclass(frozen=True)
class Resource:
    api: str
    plural: str


ROLLOUTS = Resource(f"apis/{keys.API_VERSION}", keys.PLURAL)
DEPLOYMENTS = Resource("apis/apps/v1", "deployments")
CONFIG_MAPS = Resource("api/v1", "configmaps")
PODS = Resource("api/v1", "pods")
EVENTS = Resource("api/v1", "events")


class KubeError(Exception):
    def __init__(self, operation: str, status: int | None, cause: str) -> None:
        super().__init__(f"{operation}: {cause}")
        self.status = status
        """None if the API server did not answer."""
        self.cause = cause


async def load_configuration() -> client.Configuration:
    """KUBECONFIG comes first, so that a sandbox that runs in a pod keeps to its own cluster."""
    configuration = client.Configuration()
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
            config.load_incluster_config(client_configuration=configuration)  # type: ignore[no-untyped-call]
        else:
            await config.load_kube_config(client_configuration=configuration, persist_config=False)  # type: ignore[no-untyped-call]
    # An empty file raises TypeError.
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError) as error:
        where = os.getenv("KUBECONFIG") or "~/.kube/config"
        message = f"{where} names no usable cluster. Set KUBECONFIG to one that does. ({error})"
        raise ConfigurationError(message) from None
    # Otherwise aiohttp looks for a proxy and a .netrc before each call, each time on a thread.
    configuration.client_session_kwargs = {"trust_env": bool(getproxies_environment())}
    return configuration


class Kube:
    """One namespace, or all of them."""

    def __init__(self, api: client.ApiClient, namespace: str | None) -> None:
        self._api = api
        self._namespace = namespace

    def in_namespace(self, namespace: str) -> "Kube":
        return Kube(self._api, namespace)

    async def get(self, resource: Resource, name: str) -> Document | None:
        return await self._unless_missing("GET", resource, name)

    async def delete(self, resource: Resource, name: str) -> None:
        await self._unless_missing("DELETE", resource, name)

    async def create(self, resource: Resource, body: Document) -> Document:
        return await self._call("POST", resource, body=body)

    async def patch(self, resource: Resource, name: str, changes: Document) -> Document:
        """Set each JSON pointer to its value, whole."""
        body = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        return await self._json_patch(resource, name, body)

    async def replace_if(
        self, resource: Resource, name: str, pointer: str, old: str, new: str
    ) -> None:
        """Fails unless the value is still `old`."""
        steps = (("test", old), ("replace", new))
        body = [{"op": op, "path": pointer, "value": value} for op, value in steps]
        await self._json_patch(resource, name, body)

    async def _json_patch(self, resource: Resource, name: str, body: object) -> Document:
        headers = {"Content-Type": "application/json-patch+json"}
        return await self._call("PATCH", resource, quote(name, safe=""), body, headers)

    async def write_status(
        self, document: Document, status: Document, resource: Resource = ROLLOUTS
    ) -> Document:
        """Fails with a conflict if the object has changed since it was read."""
        path = f"{document['metadata']['name']}/status"
        return await self._call("PUT", resource, path, document | {"status": status})

    async def everything(self, resource: Resource) -> AsyncGenerator[Document, None]:
        query = {"limit": "100"}
        while True:
            page = await self._call("GET", resource, query=query)
            for document in page["items"] or []:
                yield document
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def children(
        self,
        resource: Resource,
        rollout: str,
        *,
        label: str = keys.LABEL_ROLLOUT,
        metadata_only: bool = False,
    ) -> list[Document]:
        headers = {"Accept": _METADATA_ONLY} if metadata_only else {}
        query = {"labelSelector": f"{label}={rollout}"}
        return (await self._call("GET", resource, headers=headers, query=query))["items"] or []

    async def latest_version(self, resource: Resource) -> str:
        headers = {"Accept": _METADATA_ONLY}
        page = await self._call("GET", resource, headers=headers, query={"limit": "1"})
        return str(page["metadata"]["resourceVersion"])

    async def changes(
        self, resource: Resource, after_version: str, selector: str = ""
    ) -> AsyncGenerator[Document, None]:
        """Each changed object's metadata, for some minutes. A bookmark has only a version."""
        query = {
            "watch": "true",
            "resourceVersion": after_version,
            "labelSelector": selector,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        url, seconds = self._url(resource), WATCH_SECONDS + TIMEOUT_SECONDS
        with _unanswered_as_error(f"Watching {url}"):
            headers = {"Accept": _METADATA_OF_EACH}
            async with await self._send("GET", url, None, headers, query, seconds) as response:
                if response.status >= HTTPStatus.BAD_REQUEST:
                    raise KubeError(f"Watching {url}", response.status, response.reason or "")
                async for line in response.content:
                    event = json.loads(line)
                    found = event["object"]
                    if event["type"] == "ERROR":
                        raise KubeError(f"Watching {url}", found["code"], found.get("message", ""))
                    yield found["metadata"]

    async def announces(self, resource: Resource) -> bool:
        """Discovery, which Kopf reads only once, can lag behind a CRD that already works."""
        groups = (await self._call("GET", Resource("apis", "")))["groups"]
        served = {f"apis/{v['groupVersion']}" for group in groups for v in group["versions"]}
        kinds = (await self._call("GET", Resource(resource.api, "")))["resources"]
        return resource.api in served and any(kind["name"] == resource.plural for kind in kinds)

    async def _unless_missing(self, method: str, resource: Resource, name: str) -> Document | None:
        if name in (".", "..") or "/" in name or "%" in name:
            return None  # No object has such a name, and in a URL it would mean something else.
        try:
            return await self._call(method, resource, quote(name, safe=""))
        except KubeError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def _call(
        self,
        method: str,
        resource: Resource,
        path: str = "",
        body: object = None,
        headers: dict[str, str] | None = None,
        query: dict[str, str] | None = None,
    ) -> Document:
        url = self._url(resource, path)
        with _unanswered_as_error(f"{method} {url}"):
            response = await self._send(method, url, body, headers, query, TIMEOUT_SECONDS)
            answer = await response.read()
            is_json = "json" in response.headers.get("Content-Type", "")
            document: Document = json.loads(answer) if is_json else {"message": response.reason}
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise KubeError(f"{method} {url}", response.status, document.get("message", ""))
        return document

    def _url(self, resource: Resource, path: str = "") -> str:
        scope = f"/namespaces/{self._namespace}" if self._namespace else ""
        return f"/{resource.api}{scope}/{resource.plural}/{path}".rstrip("/")

    async def _send(
        self,
        method: str,
        url: str,
        body: object,
        headers: dict[str, str] | None,
        query: dict[str, str] | None,
        seconds: float,
    ) -> aiohttp.ClientResponse:
        request = await self._api.param_serialize(
            method,
            url,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json"} | (headers or {}),
            auth_settings=["BearerToken"],
        )
        answer = await self._api.call_api(*request[:3], body=body, _request_timeout=seconds)
        response: aiohttp.ClientResponse = answer.response
        return response


@contextlib.contextmanager
def _unanswered_as_error(operation: str) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise KubeError(operation, None, str(error) or "timed out") from None
