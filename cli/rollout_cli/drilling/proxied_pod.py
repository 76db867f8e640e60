"""An isolated pod's template, with the fault proxy between the agent and what it depends on."""

import copy
import itertools
import json
import re
from collections.abc import Collection

from rollout_api import keys
from rollout_api.drills import Dependency, Drills
from rollout_cli.drilling.proxy_files import file_mounts
from rollout_cli.drilling.upstreams import entries_for
from rollout_evals.chaos.proxy import protocol
from rollout_evals.chaos.proxy.protocol import Service, Wiring
from rollout_operator.revisions import Document

PROXY = "agentrollout-proxy"
"""The sidecar's name."""

_FIRST_PORT = 19400
_NATS_NODES = 3
_FAULTS = "/agentrollout-fault"
_NO_TOKEN = f"{PROXY}-no-token"
_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_IMAGE_USER = 65532
_HOST = {"name": protocol.ENV_HOST, "value": "127.0.0.1"}
_SCHEMES: dict[Service, str] = {
    "model": "http://",
    "auth": "http://",
    "nats": "nats://",
    "firestore": "",
}
# The kubelet's own probes go to the pod's address, where the proxy does not listen.
_CONNECT = "import socket, sys; socket.create_connection(sys.argv[1:], 3)"


def agent_of(template: Document, drills: Drills) -> Document | None:
    containers: list[Document] = template["spec"]["containers"]
    return next((c for c in containers if drills.container in (None, c["name"])), None)


def upstream_entries(agent: Document, drills: Drills, service: Service) -> list[Document]:
    """Empty if nothing says where the real server is."""
    dependency: Dependency = getattr(drills, service)
    name = protocol.upstream_variable(service)
    if dependency.upstream:
        return [{"name": name, "value": dependency.upstream.replace("$", "$$")}]
    return entries_for(agent, dependency.env, name)


def with_proxy(
    isolated: Document, drills: Drills, services: Collection[Service], image: str
) -> Document:
    template = copy.deepcopy(isolated)
    pod, agent = template["spec"], agent_of(template, drills)
    assert agent
    wiring = _wiring(template, agent, sorted(services))
    upstreams = [e for service in wiring.ports for e in upstream_entries(agent, drills, service)]
    for service, ports in wiring.ports.items():
        address = f"{_SCHEMES[service]}$({protocol.ENV_HOST}):{ports[0]}"
        _set_variable(agent, getattr(drills, service).env, address)
    agent["env"].insert(0, _HOST)
    proxy = _proxy(pod, wiring, upstreams, file_mounts(agent, services), image)
    pod["initContainers"] = [*pod.get("initContainers", []), proxy]
    if not wiring.metrics_port:
        pod.setdefault("shareProcessNamespace", True)  # The proxy's other way to see its memory.
    fault = {"fieldPath": f"metadata.annotations['{keys.ANNOTATION_FAULT}']"}
    pod["volumes"] = [
        *pod.get("volumes", []),
        {"name": PROXY, "downwardAPI": {"items": [{"path": "fault", "fieldRef": fault}]}},
        {"name": _NO_TOKEN, "emptyDir": {}},
    ]
    return template


def _wiring(template: Document, agent: Document, services: list[Service]) -> Wiring:
    # A port need not be declared, so any number that the template mentions is avoided.
    mentioned = set(re.findall(r"\d+", json.dumps(template)))
    free = (port for port in itertools.count(_FIRST_PORT) if str(port) not in mentioned)
    declared = {port.get("name"): port["containerPort"] for port in agent.get("ports", [])}
    return Wiring(
        ready_port=next(free),
        ports={
            s: tuple(itertools.islice(free, _NATS_NODES if s == "nats" else 1)) for s in services
        },
        metrics_port=declared.get("metrics"),
    )


def _set_variable(container: Document, name: str, value: str) -> None:
    """In its place, or else first, so that each `$(NAME)` sees the new value."""
    entry, env = {"name": name, "value": value}, container["env"]
    replaced = [entry if each["name"] == name else each for each in env]
    container["env"] = replaced if entry in replaced else [entry, *env]


def _proxy(
    pod: Document, wiring: Wiring, upstreams: list[Document], files: dict[str, Document], image: str
) -> Document:
    is_root = pod.get("securityContext", {}).get("runAsUser") == 0
    ready_at = [f"$({protocol.ENV_HOST})", str(wiring.ready_port)]
    return {
        "name": PROXY,
        "image": image,
        "restartPolicy": "Always",  # which makes it a sidecar
        "command": ["python", "-m", "rollout_evals.chaos.proxy"],
        "env": [
            _HOST,
            {"name": protocol.ENV_WIRING, "value": wiring.model_dump_json()},
            {"name": protocol.ENV_FAULT_FILE, "value": f"{_FAULTS}/fault"},
            *upstreams,
            *({"name": name, "value": mount["mountPath"]} for name, mount in files.items()),
        ],
        "startupProbe": {
            "exec": {"command": ["python", "-IS", "-c", _CONNECT, *ready_at]},
            "periodSeconds": 1,
            "timeoutSeconds": 5,
            "failureThreshold": 120,
        },
        "volumeMounts": [
            {"name": PROXY, "mountPath": _FAULTS, "readOnly": True},
            # Kubernetes mounts no token where something is mounted already.
            {"name": _NO_TOKEN, "mountPath": _SERVICE_ACCOUNT, "readOnly": True},
            *files.values(),
        ],
        "resources": {
            "requests": {"cpu": "100m", "memory": "128Mi"},
            "limits": {"cpu": "500m", "memory": "256Mi"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": True,
            # Otherwise none, because some clusters assign each namespace its users.
            **({"runAsUser": _IMAGE_USER} if is_root else {}),
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
