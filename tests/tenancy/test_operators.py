"""Two real operators, which may each read only their own namespaces, on one NATS account."""

import asyncio
import contextlib
import itertools
import json
import sys

import pytest
import yaml

from agentrollout import contract
from nats_rig import Rig
from rollout_api import keys
from rollout_api.crd import build_crd
from rollout_api.sizes import MAX_SPEC_BYTES, stored_size
from rollout_api.status import Status
from rollout_backends.names import Names
from rollout_operator.permissions import RULES
from rollout_sandbox.control_plane import ControlPlane
from rollout_sandbox.errors import SandboxError
from rollout_sandbox.loopback import Port
from rollout_sandbox.nats_server import NatsServer
from rollout_sandbox.processes import Process
from waiting import wait_for

LONG = "n" * 63
SERVED = {"east": ("acme", "zenith", LONG), "west": ("remote",)}
_numbers = itertools.count()


class Fleet:
    def __init__(self, cluster, nats, directory):
        self.cluster, self.nats, self.directory = cluster, nats, directory
        self._closed = Port()
        everyone = {"namespaces": ["*"], "subjects": ["tasks.>"], "url": nats.url}
        connections = {
            "default": everyone,
            "alias": everyone | {"domain": "hub"},
            "private": everyone | {"namespaces": ["zenith"]},
            "dead": everyone | {"url": f"nats://{self._closed.address}"},
        }
        (directory / "connections.yaml").write_text(yaml.safe_dump({"nats": connections}))
        self.apply(build_crd(), *(each for name in SERVED for each in _rbac(name)))
        self.operators = {name: self._operator(name) for name in SERVED}

    def _operator(self, name):
        command = [sys.executable, "-m", "rollout_cli", "operator"]
        command += [f"--config={self.directory / 'connections.yaml'}"]
        command += [f"--namespace={namespace}" for namespace in SERVED[name]]
        env = {"KUBECONFIG": str(self.cluster.service_account_kubeconfig("default", name))}
        return Process(name, command, self.directory / f"{name}.log", env)

    def apply(self, *objects, options=()):
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.cluster.kubectl("apply", "--filename=-", *options, stdin=document)

    def on_nats(self, action):
        async def run():
            async with Rig(self.nats.url) as rig:
                return await action(rig)

        return asyncio.run(run())

    def new_consumer(self):
        name = f"consumer{next(_numbers)}"
        config = {"durable_name": name, "ack_policy": "explicit"}
        self.on_nats(lambda rig: rig.jetstream.create_durable("TASKS", config))
        return name

    def route(self, names):
        return self.on_nats(lambda rig: rig.routes.read(names))

    def status(self, names):
        path = f"/apis/{keys.API_VERSION}/namespaces/{names.namespace}/{keys.PLURAL}"
        return Status.model_validate(self.cluster.read(f"{path}/{names.rollout}").get("status", {}))

    def kubectl(self, verb, names, *args):
        return self.cluster.kubectl(verb, "-n", names.namespace, "aro", names.rollout, *args)

    def wake(self, names):
        self.kubectl("annotate", names, "--overwrite", f"woken={next(_numbers)}")

    def serves(self, names, consumer):
        self.wake(names)
        wait_for(lambda: (route := self.route(names)) and route.consumer == consumer, 60)

    def held(self, names, reason):
        def message():
            held = self.status(names).raised("Held")
            return held and held.reason == reason and held.message

        return wait_for(message, 60, f"{names} to be held with {reason}")


def _rbac(operator):
    api = "rbac.authorization.k8s.io"
    yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": operator}}
    for namespace in SERVED[operator]:
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
        shared = {"apiVersion": f"{api}/v1", "metadata": {"name": "us", "namespace": namespace}}
        yield shared | {"kind": "Role", "rules": RULES}
        yield shared | {
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": api, "kind": "Role", "name": "us"},
            "subjects": [{"kind": "ServiceAccount", "name": operator, "namespace": "default"}],
        }


def manifest(names, source, connection="default", **container):
    kind = {"jetstream": {"stream": "TASKS", "consumer": source}}
    return {
        "apiVersion": keys.API_VERSION,
        "kind": keys.KIND,
        "metadata": {"name": names.rollout, "namespace": names.namespace},
        "spec": {
            "template": {"spec": {"containers": [{"name": "a", "image": "a"} | container]}},
            "tasks": {"connection": connection} | (kind if isinstance(source, str) else source),
        },
    }


def named(*namespaces):
    return [Names(namespace, f"agent{next(_numbers)}") for namespace in namespaces]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fleet")
    with (
        ControlPlane(directory / "cluster") as cluster,
        NatsServer(directory / "nats", config="jetstream {domain: hub}") as nats,
        contextlib.ExitStack() as cleanup,
    ):
        fleet = Fleet(cluster, nats, directory)
        fleet.on_nats(lambda rig: rig.create_stream(subjects=["tasks.shared.>"]))
        for operator in fleet.operators.values():
            cleanup.callback(operator.kill)
            operator.start()
        wait_for(lambda: keys.PLURAL in cluster.kubectl("api-resources"), 60)
        yield fleet
        for operator in fleet.operators.values():
            assert "Traceback" not in operator.log_path.read_text()


def test_the_first_keeps_its_consumer_and_one_that_vanished_does_not(fleet):
    consumer = fleet.new_consumer()
    first, sibling, neighbour, remote = named("acme", "acme", "zenith", "remote")
    fleet.apply(manifest(first, consumer))
    fleet.serves(first, consumer)
    fleet.apply(
        manifest(sibling, consumer, "alias"),
        manifest(neighbour, consumer),
        manifest(remote, consumer, "alias"),
    )
    assert f"in use by rollout {first.rollout}. Give" in fleet.held(sibling, "SourceClaimed")
    for stranger in (neighbour, remote):
        message = fleet.held(stranger, "SourceClaimed")
        assert "another namespace. Give this rollout a source of its own" in message
        assert "acme" not in message
        assert first.rollout not in message
    for names in (sibling, remote):
        fleet.kubectl("delete", names)
    assert fleet.route(first)
    assert not fleet.route(neighbour)

    # One restart, during which another holder goes without its finalizer.
    other = fleet.new_consumer()
    vanished, heir = named("acme", "zenith")
    fleet.apply(manifest(vanished, other))
    fleet.serves(vanished, other)
    fleet.operators["east"].kill()
    fleet.kubectl("patch", vanished, "--type=merge", '-p={"metadata": {"finalizers": null}}')
    fleet.kubectl("delete", vanished)
    fleet.apply(manifest(heir, other), manifest(neighbour, consumer, image="b"))
    fleet.operators["east"].start()
    fleet.serves(heir, other)
    assert not fleet.route(vanished)
    wait_for(lambda: fleet.status(neighbour).observed_generation == 2, 60)
    assert fleet.held(neighbour, "SourceClaimed")
    assert fleet.route(first)
    assert not fleet.route(neighbour)


def test_a_claim_passes_between_operators_on_a_change_of_source_and_a_deletion(fleet):
    old, new = fleet.new_consumer(), fleet.new_consumer()
    first, second, third = named("acme", "remote", "zenith")
    fleet.apply(manifest(first, old))
    fleet.serves(first, old)
    fleet.apply(manifest(second, old))
    fleet.held(second, "SourceClaimed")

    fleet.apply(manifest(first, new))
    fleet.serves(first, new)
    fleet.wake(first)
    fleet.serves(second, old)

    fleet.apply(manifest(first, old), manifest(third, old))
    for names in (first, third):
        fleet.held(names, "SourceClaimed")
    assert fleet.route(first).consumer == new
    fleet.kubectl("delete", first)
    fleet.kubectl("delete", second)
    fleet.serves(third, old)


def test_of_rollouts_that_race_for_a_queue_one_wins(fleet):
    racers = named("acme", "zenith", "remote", "remote")
    source = {"core": {"subject": "tasks.core.*", "queue": "workers"}}
    fleet.apply(*(manifest(names, source) for names in racers))

    def losers():
        held = {names: fleet.status(names).raised("Held") for names in racers}
        found = [names for names in racers if held[names] and held[names].reason == "SourceClaimed"]
        return found if len(found) >= 3 else None

    [winner] = set(racers) - set(wait_for(losers, 60))
    fleet.serves(winner, "workers")
    assert [names for names in racers if fleet.route(names)] == [winner]


def test_a_connection_is_only_for_its_namespaces_and_a_dead_one_holds_up_no_other(fleet):
    consumer = fleet.new_consumer()
    barred, cut_off, allowed = named("acme", "acme", "zenith")
    fleet.apply(manifest(barred, consumer, "private"), manifest(cut_off, consumer, "dead"))
    assert "zenith" not in fleet.held(barred, "ConnectionNotAllowed")
    fleet.held(cut_off, "NatsUnreachable")
    fleet.apply(manifest(allowed, consumer, "private"))
    fleet.serves(allowed, consumer)
    assert not fleet.route(barred)


def test_names_that_look_alike_or_are_the_longest_get_objects_of_their_own(fleet):
    rollouts = [Names(LONG, name) for name in ("a", "a-stable", "r" * 63, "r" * 62 + "s")]
    consumers = {names: fleet.new_consumer() for names in rollouts}
    prompt = {"apiVersion": "v1", "kind": "ConfigMap"}
    fleet.apply(
        prompt | {"metadata": {"name": "prompt", "namespace": LONG}},
        *(
            manifest(names, consumer, "alias", envFrom=[{"configMapRef": {"name": "prompt"}}])
            for names, consumer in consumers.items()
        ),
    )

    def pods():
        found = fleet.cluster.read(f"/api/v1/namespaces/{LONG}/pods")["items"]
        return found if len(found) == len(rollouts) else None

    containers = [pod["spec"]["containers"][0] for pod in wait_for(pods, 60)]
    variables = [{each["name"]: each["value"] for each in c["env"]} for c in containers]
    assert len({c["envFrom"][0]["configMapRef"]["name"] for c in containers}) == len(rollouts)
    assert {each[contract.ENV_DOMAIN] for each in variables} == {"hub"}
    streams = {each[contract.ENV_STREAM] for each in variables}
    assert len(streams) == len(rollouts)
    assert streams <= fleet.on_nats(lambda rig: rig.streams())


def sized(names, consumer, size):
    """In many variables, each of which managedFields lists again."""
    env = [{"name": f"V{number}", "value": "x"} for number in range(1000)]
    document = manifest(names, consumer, env=env)
    env[0]["value"] += "x" * (size - stored_size(document["spec"]))
    return document


def test_a_spec_past_its_limit_is_held_and_stable_is_left_alone(fleet):
    consumer, [names] = fleet.new_consumer(), named("acme")
    fleet.apply(manifest(names, consumer))
    fleet.serves(names, consumer)
    before = fleet.status(names).stable
    large = manifest(names, consumer, args=["x" * MAX_SPEC_BYTES])
    with pytest.raises(SandboxError, match=r"annotations: Too long"):
        fleet.apply(large)
    fleet.apply(large, options=["--server-side", "--force-conflicts"])
    assert f"its limit is {MAX_SPEC_BYTES}. Move long text" in fleet.held(names, "SpecTooLarge")
    status = fleet.status(names)
    assert (status.stable, status.candidate) == (before, None)
    assert fleet.route(names)


def test_the_largest_spec_annotation_and_status_fit_together(fleet):
    [names] = named("default")  # which no operator serves
    fleet.apply(sized(names, "none", MAX_SPEC_BYTES - 1024))
    stored = json.loads(fleet.kubectl("get", names, "--output=json"))
    assert stored_size(stored["metadata"]["annotations"]) > 0.99 * MAX_SPEC_BYTES
    path = fleet.directory / "status.json"
    path.write_text(json.dumps({"status": {"summary": "x" * 704 * 1024}}))
    fleet.kubectl("patch", names, "--subresource=status", "--type=merge", f"--patch-file={path}")
    assert len(fleet.status(names).summary) == 704 * 1024
