"""The CRD on a real API server."""

import contextlib
import copy
import itertools
import json
import random
import types
import typing
from datetime import UTC, datetime, timedelta
from enum import Enum
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

from rollout_api.crd import build_crd
from rollout_api.keys import API_VERSION, KIND
from rollout_api.metrics import Metric
from rollout_api.model import parse_duration, without_nulls
from rollout_api.pod_schema import FORBIDDEN_IN_A_DEPLOYMENT
from rollout_api.spec import Spec
from rollout_api.status import Status
from rollout_sandbox.control_plane import ControlPlane
from rollout_sandbox.errors import SandboxError
from waiting import wait_for

MANIFESTS = Path(__file__).parents[2] / "manifests"
POD = "spec.template.spec"
CONTAINER = f"{POD}.containers.0"
STREAM = "spec.tasks.jetstream.stream"
WEIGHTS = "spec.canary.weights"
ANALYSIS = "spec.canary.analysis"
METRICS = f"{ANALYSIS}.metrics"
SERIES = f"{ANALYSIS}.prometheus.series"
TRACKS = f"{ANALYSIS}.prometheus.tracks"
COUNTED = {f"{SERIES}.tasks.counter": "tasks_total"}
CUSTOM = f"{METRICS}.custom"
RATE = {"type": "Rate", "tolerance": 1.1, "guard": 2}
MEAN = {"type": "Mean", "tolerance": 0.95, "guard": 0.9}
WITH_CUSTOM = COUNTED | {CUSTOM: {"refunded": RATE, "score": MEAN}}
ALL_DISABLED = {f"{METRICS}.{metric}.disabled": True for metric in Metric}
ROLLS_BACK = {"spec.validators.onRegression": "Rollback"}
SHADOWED = {"spec.shadow": {}, "spec.isolation": {}}
SCHEDULE = "spec.shadow.schedule"
FIRESTORE = "spec.shadow.store.firestore"
ON_FIRESTORE = SHADOWED | {FIRESTORE: {"production": "orgs/a/results", "shadow": "shadow"}}
OVERRIDES = ("spec.canary.overrides", "spec.isolation.overrides")
EVERY_OVERRIDE = {
    "labels": {"example.com/team": "a_b", "empty": ""},
    "annotations": {"sidecar.istio.io/inject": "two\nlines"},
    "serviceAccountName": "other",
    "volumes": [{"name": "data", "emptyDir": {"sizeLimit": "1Gi"}}],
    "containers": [
        {
            "name": "agent",
            "env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
            "envFrom": [{"secretRef": {"name": "s"}}, {"prefix": "A_", "configMapRef": {}}],
            "args": [],
            "resources": {"limits": {"cpu": 0.5}},
        }
    ],
}
SCHEDULES = ("@daily", "@every 1s", "@every 1h30m", "*/5 0-23/2 1,15,L jan-JUN MON#2,5L")

both_applies = pytest.mark.parametrize("how", ["--server-side=false", "--server-side"])


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("crd")) as plane:
        plane.kubectl("apply", "-f", "-", stdin=json.dumps(build_crd()))
        # kubectl reads the published schema, which comes a moment after the CRD is established.
        wait_for(lambda: API_VERSION in plane.kubectl("get", "--raw", "/openapi/v3"))
        yield plane.kubectl


def rollout(changes=None, name="support"):
    """The smallest rollout, with a value set at each dotted path. `...` removes the field."""
    document = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": name},
        "spec": {
            "template": {"spec": {"containers": [{"name": "agent", "image": "agent:1"}]}},
            "tasks": {"jetstream": {"stream": "TASKS", "consumer": "support"}},
        },
    }
    for path, value in (changes or {}).items():
        *parents, last = path.split(".")
        node = document
        for key in parents:
            node = node[int(key)] if isinstance(node, list) else node.setdefault(key, {})
        if value is ...:
            del node[last]
        else:
            node[last] = copy.deepcopy(value)
    return document


def apply(kubectl, document, *flags):
    # Read as YAML, but written as JSON: PyYAML leaves "1e9" unquoted, and Go sees a number.
    text = f"---\n{json.dumps(document)}"
    return json.loads(kubectl("apply", "-f", "-", "-ojson", *flags, stdin=text))


def dry_run(kubectl, document, *flags):
    return apply(kubectl, document, "--dry-run=server", *flags)


def refusal(kubectl, document, *flags):
    with pytest.raises(SandboxError) as error:
        dry_run(kubectl, document, *flags)
    return str(error.value)


def write_status(kubectl, name, status):
    patch = json.dumps({"status": status.to_wire()})
    kubectl("patch", "aro", name, "--subresource=status", "--type=merge", "-p", patch)


@both_applies
def test_the_checked_in_crd_applies(kubectl, how):
    stored = kubectl("apply", how, "--dry-run=server", "-ojson", "-f", str(MANIFESTS / "crd.yaml"))
    assert json.loads(stored)["spec"]["versions"] == build_crd()["spec"]["versions"]


@both_applies
def test_every_example_is_accepted(kubectl, how):
    paths = sorted(MANIFESTS.glob("examples/*.yaml"))
    documents = [document for path in paths for document in yaml.safe_load_all(path.read_text())]
    examples = [document for document in documents if document["kind"] == KIND]
    assert len(examples) >= len(paths) > 0
    for example in examples:
        Spec.model_validate(dry_run(kubectl, example, how)["spec"])


ACCEPTED = {
    "the least": {},
    "an empty section": {"spec.canary": {}},
    "nulls": {"spec.replicas": None, "spec.canary.analysis": None, "spec.tasks.timeout": None},
    "no Prometheus": {f"{ANALYSIS}.prometheus": None},
    "an empty Prometheus": {f"{ANALYSIS}.prometheus": {}},
    "half of a metric's limits": {f"{METRICS}.errorRate.tolerance": 1.5},
    "whole numbers as limits": {f"{METRICS}.errorRate": {"tolerance": 1, "guard": 3}},
    "floats as whole numbers": {WEIGHTS: [10.0], "spec.replicas": 0.0},
    "the most weights": {WEIGHTS: [*range(1, 10), 99]},
    "the longest name": {"metadata.name": "9" + "a" * 62},
    "punctuation in a stream": {STREAM: "acme_TASKS-$1:é\u00a0"},
    "a length in characters": {STREAM: "é" * 255},
    "tracks by prefix": {f"{TRACKS}.canary.prefix": "canary_"},
    "tracks by label": {f"{TRACKS}.stable.labels.t": "a", f"{TRACKS}.canary.labels.t": "b"},
    "a gauge under Threshold": COUNTED
    | {f"{ANALYSIS}.method": "Threshold", f"{SERIES}.errorRate.gauge": "agent:errors:ratio"},
    "the shortest burst": {f"{ANALYSIS}.burst": "1s"},
    "the most custom metrics": {CUSTOM: {f"m{n}".ljust(40, "_"): RATE for n in range(8)}},
    "a tolerance of 1": {CUSTOM: {"up": RATE | {"tolerance": 1}, "down": MEAN | {"tolerance": 1}}},
    "a custom metric alone": ALL_DISABLED | {f"{CUSTOM}.score": MEAN},
    "one of the six alone": ALL_DISABLED | {f"{METRICS}.errorRate.disabled": False},
    "custom series": WITH_CUSTOM
    | {f"{SERIES}.custom": {"refunded": {"counter": "c"}, "score": {"histogram": "h"}}},
    "a custom gauge under Threshold": WITH_CUSTOM
    | {f"{ANALYSIS}.method": "Threshold", f"{SERIES}.custom.score.gauge": "g"},
    "the least shadow": SHADOWED,
    "isolation alone": {"spec.isolation": {}},
    "every override": dict.fromkeys(OVERRIDES, EVERY_OVERRIDE),
    "an id in a header": {"spec.tasks.idFrom.header": "Task-Id"},
    "an id in the payload": {"spec.tasks.idFrom.jsonPointer": "/a~1b/0"},
    "high-risk by annotation": SHADOWED | {"spec.shadow.when.annotation": "example.com/risky"},
    "Firestore": ON_FIRESTORE | {f"{FIRESTORE}.outcomes": {"all done": "completed"}},
    **{schedule: SHADOWED | {SCHEDULE: schedule} for schedule in SCHEDULES},
}


@pytest.mark.parametrize("changes", ACCEPTED.values(), ids=ACCEPTED)
def test_the_model_agrees_with_what_the_server_accepts(kubectl, changes):
    stored = dry_run(kubectl, rollout(changes))["spec"]
    # Equal as documents too, so the server filled in every default that the model has.
    assert Spec.model_validate(stored).to_wire() == stored
    written = rollout({path: value for path, value in changes.items() if value is not None})
    assert Spec.model_validate(written["spec"]) == Spec.model_validate(stored)


def case(path, value, message, field=None, also=None):
    """Setting `path` is refused with `message`, which names `field` or else `path` itself."""
    field = (field or path).replace(".0", "[0]")
    name = f"{path.removeprefix(ANALYSIS + '.')}={value!r:.40}"
    return pytest.param((also or {}) | {path: value}, field, message, id=name)


def bad_overrides(at):
    def container(field, value, message, inside=""):
        listed = f"{at}.containers"
        entry = {"name": "agent", field: value}
        return case(listed, [entry], message, f"{listed}.0.{field}{inside}")

    return [
        case(f"{at}.labels", {"agentrollout.dev/track": "stable"}, "the operator's"),
        case(f"{at}.labels", {"a b": "c"}, "each key must be a name"),
        case(f"{at}.labels", {"a": "b c"}, "at most 63 letters"),
        case(f"{at}.volumes", [{"name": "v", "emptydir": {}}], "unknown field"),
        case(f"{at}.volumes", [{"emptyDir": {}}], "Required"),
        case(f"{at}.containers", [{"name": "agent"}] * 2, "Duplicate"),
        container("env", [{"name": "AGENTROLLOUT_STREAM"}], "the operator's", ".0.name"),
        container("envFrom", [{"prefix": "AGENTROLLOUT_"}], "the operator's", ".0.prefix"),
        container("env", [{"name": "A", "vaule": "b"}], "unknown field", ".0.vaule"),
        container("resources", {"limit": {}}, "unknown field", ".limit"),
    ]


DURATIONS = [
    "spec.progressDeadline",
    "spec.tasks.timeout",
    f"{ANALYSIS}.interval",
    f"{ANALYSIS}.burst",
    "spec.canary.stepDuration",
    "spec.canary.minDuration",
    "spec.canary.maxDuration",
]
MISSPELT = [
    "spec.replica",
    "spec.progress_deadline",
    "spec.tasks.jetstream.steam",
    f"{METRICS}.errorsRate",
    f"{METRICS}.errorRate.gaurd",
    f"{SERIES}.latency",
    "spec.template.metadata.lables",
    f"{CONTAINER}.resources.limit",
]
REFUSED = [
    case("spec", ..., "Required"),
    case("metadata.name", "support.v2", "must be a DNS label"),
    case("metadata.name", "a" * 64, "63"),
    case("spec.tasks", ..., "Required"),
    case("spec.tasks.connection", "default\n", "must be a DNS label"),
    *(case(STREAM, name, "one NATS token") for name in ("a.b", "a b", "*", ">", "a\\b", "a\n", "")),
    case("spec.tasks.jetstream.consumer", "a/b", "one NATS token"),
    case("spec.validators.interval", "61m", "from 1s to 1h"),
    case("spec.validators.interval", "0s", "from 1s to 1h"),
    case("spec.validators.rollbackWithin", "14m", "three times interval", also=ROLLS_BACK),
    case(WEIGHTS, [25, 10], "greater than the one before"),
    case(WEIGHTS, [10, 10], "greater than the one before"),
    case(WEIGHTS, [0], "greater than or equal to 1"),
    case(WEIGHTS, [100], "less than or equal to 99"),
    case(WEIGHTS, [], "at least 1"),
    case(WEIGHTS, [10.5], "integer"),
    case(WEIGHTS, [None], "integer"),
    case("spec.replicas", -1, "greater than or equal to 0"),
    case("spec.canary.minTasks", 20.0000000001, "whole number"),
    case("spec.canary.onInconclusive", "Promote", "PromoteIfNoHarm"),
    *(case(path, "3d", "must be a duration such as") for path in DURATIONS),
    *(
        case("spec.tasks.timeout", value, "must be a duration such as")
        for value in ("2 hours", 600, "600", "-1h", "1h\n")
    ),
    *(case(path, "999ms", "at least 1s") for path in DURATIONS[:4]),
    case("spec.canary.minDuration", "25h", "at least minDuration", "spec.canary.maxDuration"),
    case(f"{METRICS}.errorRate.guard", 1.1, "greater than tolerance"),
    case(f"{METRICS}.errorRate.tolerance", 3, "its default applies", f"{METRICS}.errorRate.guard"),
    case(f"{METRICS}.completionRate.guard", 0.99, "less than tolerance"),
    case(f"{METRICS}.contextUtilization.guard", 1, "less than 1"),
    *(
        case(f"{SERIES}.{metric}.gauge", "g", "method: Threshold", also=COUNTED)
        for metric in Metric
    ),
    *(
        case(f"{CUSTOM}.m", RATE | {"tolerance": low, "guard": high}, "further from 1", CUSTOM)
        for low, high in ((2, 2), (2, 1.5), (0.9, 0.95), (0.9, 2), (1.1, 0.9), (1, 1))
    ),
    case(f"{CUSTOM}.m", {"tolerance": 1.1, "guard": 2}, "Required", CUSTOM),
    case(f"{CUSTOM}.errorRate", RATE, "one of the six", CUSTOM),
    *(case(CUSTOM, {name: RATE}, "a metric's name") for name in ("a-b", "1a", "a" * 41)),
    case(CUSTOM, {f"m{n}": RATE for n in range(9)}, "at most 8"),
    case(f"{METRICS}.errorRate", {"advisory": True}, "at least one", METRICS, ALL_DISABLED),
    case(f"{CUSTOM}.m", RATE | {"advisory": True}, "at least one", METRICS, ALL_DISABLED),
    *(
        case(f"{SERIES}.custom", custom, message, also=WITH_CUSTOM)
        for custom, message in (
            ({"score": {}}, "name one of"),
            ({"score": {"histogram": "h", "gauge": "g"}}, "name one of"),
            ({"score": {"gauge": "g"}}, "method: Threshold"),
            ({"score": {"counter": "c"}}, "a histogram for a Mean"),
            ({"refunded": {"histogram": "h"}}, "a counter for a Rate"),
            ({"scoer": {"histogram": "h"}}, "must be in metrics.custom"),
        )
    ),
    case(f"{SERIES}.errorRate", {}, "either a counter or a gauge", also=COUNTED),
    case(f"{SERIES}.tasks.counter", 'up{job="a"}', "a series name"),
    case(f"{SERIES}.tasks.labels", {"app.io/name": "a"}, "Prometheus label name", also=COUNTED),
    case(f"{TRACKS}.canary.labels", {"a" * 129: "a"}, "Prometheus label name"),
    case(f"{TRACKS}.canary.prefix", "canary-", "a prefix"),
    case(TRACKS, {}, "different prefixes"),
    case(TRACKS, {"canary": {"labels": {"track": "canary"}}}, "different prefixes"),
    *(case(path, "x", "unknown field") for path in MISSPELT),
    case(POD, ..., "Required"),
    case(f"{POD}.containers", [], "at least 1"),
    case(f"{POD}.restartPolicy", "Never", "Always"),
    case(f"{CONTAINER}.image", ..., "Required"),
    case(f"{CONTAINER}.image", "", "at least 1"),
    case(f"{CONTAINER}.resources.limits.memory", "512MB", "should match"),
    case(f"{CONTAINER}.env", [{"name": "PORT", "value": 80}], "of type string"),
    case("spec.shadow", {}, "required with shadow", "spec.isolation"),
    case("spec.checks", {"configMap": "suite"}, "required with checks", "spec.isolation"),
    case("spec.drills", {}, "required with drills", "spec.isolation"),
    case("spec.shadow.when", {}, "leave `when` out", also=SHADOWED),
    case("spec.shadow.when", {"env": []}, "leave `when` out", also=SHADOWED),
    case("spec.tasks.idFrom", {}, "either header or jsonPointer"),
    case("spec.tasks.idFrom", {"header": "Id", "jsonPointer": "/id"}, "either header or"),
    case("spec.tasks.idFrom.jsonPointer", "ticket.id", "a JSON pointer"),
    case("spec.shadow.maxDuration", "59m", "at least minDuration", also=SHADOWED),
    *(
        case(SCHEDULE, text, "five cron fields", also=SHADOWED)
        for text in (
            *("hourly", "* * * *", "0 0 * * * *", "60 * * * *", "*/0 * * * *", "@reboot"),
            *("@every", "@every 1d", "@every 999ms"),
        )
    ),
    case(f"{FIRESTORE}.shadow", "orgs/a/results", "another collection", also=ON_FIRESTORE),
    case(f"{FIRESTORE}.shadow", "orgs/a", "path of a collection", also=ON_FIRESTORE),
    *(refused for at in OVERRIDES for refused in bad_overrides(at)),
]


@pytest.mark.parametrize(("changes", "field", "message"), REFUSED)
def test_a_bad_spec_is_refused_by_name(kubectl, changes, field, message):
    lines = refusal(kubectl, rollout(changes)).splitlines()
    assert any(field in line and message in line for line in lines), lines


def test_server_side_apply_refuses_a_typo_too(kubectl):
    assert "imagee" in refusal(kubectl, rollout({f"{CONTAINER}.imagee": "x"}), "--server-side")


NULLS = {"$defs": {"a": {"const": None}}, "default": None, "enum": [None, {"b": None}]}


@pytest.mark.parametrize(
    ("command", "schema"),
    [
        (["create"], NULLS),
        (["apply", "--server-side"], NULLS),
        # Here kubectl itself drops each key whose value is null, before the server sees it.
        (["apply"], {"enum": [None, 1], "properties": {"a": {"type": "null"}, "b": {}}}),
    ],
)
def test_an_output_schema_is_kept_whole(kubectl, command, schema):
    text = json.dumps(rollout(SHADOWED | {"spec.shadow.outputSchema": schema}))
    stored = json.loads(kubectl(*command, "--dry-run=server", "-ojson", "-f", "-", stdin=text))
    assert Spec.model_validate(stored["spec"]).to_wire()["shadow"]["outputSchema"] == schema


def test_the_connection_cannot_change(kubectl):
    apply(kubectl, rollout(name="settled"))
    apply(kubectl, rollout({"spec.tasks.connection": "default", STREAM: "OTHER"}, "settled"))
    message = refusal(kubectl, rollout({"spec.tasks.connection": "other"}, "settled"))
    assert "spec.tasks.connection" in message
    assert "cannot change" in message


def on_core(subject="tasks.*.new", name="core", **more):
    return rollout({"spec.tasks": {"core": {"subject": subject, "queue": "q"}} | more}, name)


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        *((s, "first token") for s in (">", "*.a", "$SYS.>", "_INBOX.a", "agentrollout.a.>")),
        *((s, "must be a NATS subject") for s in ("a b", "a..b", "a.>.b", "a*")),
    ],
)
def test_a_core_subject_is_well_formed_and_the_users_own(kubectl, subject, cause):
    assert cause in refusal(kubectl, on_core(subject))


def test_there_is_one_kind_of_source_and_it_cannot_change(kubectl):
    both = on_core(jetstream={"stream": "A", "consumer": "b"})
    for wrong in (both, rollout({"spec.tasks.jetstream": ...})):
        assert "either jetstream or core" in refusal(kubectl, wrong)
    apply(kubectl, on_core())
    apply(kubectl, on_core("agentrollouts.>"))
    apply(kubectl, rollout(name="stream"))
    for changed in (rollout(name="core"), on_core(name="stream")):
        assert "cannot change between" in refusal(kubectl, changed)


def test_the_type_of_a_custom_metric_cannot_change(kubectl):
    def with_metric(name, kind):
        own = {name: {"type": kind, "tolerance": 1.1, "guard": 2}}
        return rollout({"spec.canary.analysis.metrics.custom": own}, "typed")

    apply(kubectl, with_metric("refunds", "Rate"))
    assert "rename it" in refusal(kubectl, with_metric("refunds", "Mean"))
    apply(kubectl, with_metric("refunded", "Mean"))


def nearly_a_duration(rng):
    numbers = ("0", "7", "090", "99999", "1.5", "0.001", "59.999")
    text = "".join(
        rng.choice(numbers) + rng.choice(("ms", "s", "m", "h")) for _ in range(rng.randint(1, 5))
    )
    at = rng.randint(0, len(text))
    slip = rng.choice(("", "", "", "", "", "0", ".", "-", "+", " ", "\n", "d", "u", "H", "\u0663"))
    return text[:at] + slip + text[at:]


def test_the_server_and_the_model_read_durations_alike(kubectl):
    rng = random.Random(1)
    documents, expected, valid = {}, set(), []
    for index in range(150):
        text = nearly_a_duration(rng)
        documents[f"text-{index}"] = {"spec.canary.stepDuration": text}
        with contextlib.suppress(ValueError):
            valid.append((parse_duration(text), text))
            expected.add(f"text-{index}")
    assert 40 < len(valid) < 110
    # The rule that maxDuration is at least minDuration shows that both put them in one order.
    for index, ((low, less), (high, more)) in enumerate(itertools.pairwise(sorted(valid))):
        documents[f"up-{index}"] = {"spec.canary": {"minDuration": less, "maxDuration": more}}
        documents[f"down-{index}"] = {"spec.canary": {"minDuration": more, "maxDuration": less}}
        expected.add(f"up-{index}")
        if low == high:
            expected.add(f"down-{index}")

    kubectl("create", "namespace", "durations")
    stream = "".join(json.dumps(rollout(changes, name)) for name, changes in documents.items())
    with pytest.raises(SandboxError):
        kubectl("create", "-n", "durations", "--validate=false", "-f", "-", stdin=stream)
    stored = kubectl("get", "aro", "-n", "durations", "-ojsonpath={.items[*].metadata.name}")
    assert [documents[name] for name in expected ^ set(stored.split())] == []


TEMPLATE = yaml.safe_load("""
metadata: {name: agent, creationTimestamp: null, annotations: null, labels: {app: agent}}
spec:
  restartPolicy: Always
  initContainers: [{name: proxy, image: proxy, restartPolicy: Always, env: null}]
  containers:
    - name: agent
      image: agent:1
      ports: [{name: http, containerPort: 8080}]
      livenessProbe: {httpGet: {port: http}}
      readinessProbe: {tcpSocket: {port: 8080}}
      resources:
        requests: {cpu: 0.5, memory: "1e9", ephemeral-storage: .5Gi}
        limits: {cpu: 1500m, memory: 2Gi, example.com/gpu: 1}
      env: [{name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1}}}]
  volumes:
    - {name: tmp, emptyDir: {sizeLimit: 1000000}}
    - {name: empty, emptyDir: {}}
    - name: scratch
      ephemeral:
        volumeClaimTemplate:
          metadata: {creationTimestamp: null, labels: {kind: scratch}}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
""")


@both_applies
def test_a_deployments_template_is_accepted_and_gains_nothing(kubectl, how):
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "agent"},
        "spec": {"selector": {"matchLabels": {"app": "agent"}}, "template": TEMPLATE},
    }
    exported = dry_run(kubectl, deployment, how)["spec"]["template"]
    for template in (TEMPLATE, exported):
        stored = dry_run(kubectl, rollout({"spec.template": template}), how)["spec"]
        assert Spec.model_validate(stored).template == without_nulls(template)


def test_every_template_field_that_the_server_knows_is_accepted(kubectl):
    openapi = json.loads(kubectl("get", "--raw", "/openapi/v3/apis/apps/v1"))
    schemas = openapi["components"]["schemas"]

    def example(schema):
        if reference := schema.get("allOf", [schema])[0].get("$ref"):
            name = reference.rpartition("/")[2]
            scalars = {"Quantity": 0.5, "IntOrString": "http", "Time": "2026-01-01T00:00:00Z"}
            return scalars.get(name.rpartition(".")[2]) or example(schemas[name])
        if "items" in schema:
            return [example(schema["items"])]
        if "additionalProperties" in schema:
            return {"key": example(schema["additionalProperties"])}
        if schema["type"] == "object":
            return {name: example(field) for name, field in schema.get("properties", {}).items()}
        return {"string": "Always", "integer": 1, "boolean": True}[schema["type"]]

    template = example(schemas["io.k8s.api.core.v1.PodTemplateSpec"])
    for field in FORBIDDEN_IN_A_DEPLOYMENT:
        del template["spec"][field]
    assert dry_run(kubectl, rollout({"spec.template": template}))["spec"]["template"] == template


def filled(annotation):
    """A value of this type that leaves no field out, at any depth."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return arguments[-1]
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        return filled(arguments[0])
    if origin in (tuple, list):
        return [filled(argument) for argument in arguments if argument is not ...]
    if origin is dict:
        return {filled(arguments[0]): filled(arguments[1])}
    if issubclass(annotation, Enum):
        return next(iter(annotation))
    if issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return annotation(**{name: filled(field.annotation) for name, field in fields.items()})
    return {
        str: "text",
        int: 2**40,
        float: 1.5e-30,
        bool: True,
        datetime: datetime(2026, 1, 2, 3, 4, 5, 678_901, UTC),
        timedelta: timedelta(minutes=90),
    }[annotation]


def test_status_is_stored_whole(kubectl):
    status = filled(Status).model_copy(update={"replicas": 1})  # /scale holds this one to 32 bits
    apply(kubectl, rollout(name="full"))
    write_status(kubectl, "full", status)
    stored = json.loads(kubectl("get", "aro", "full", "-ojson"))["status"]
    assert stored == status.to_wire()
    assert Status.model_validate(stored) == status


def test_a_new_rollout_is_not_ready(kubectl):
    claim = {"status.conditions": [{"type": "Ready", "status": "True"}]}
    assert "status" not in apply(kubectl, rollout(claim, "new"))
    with pytest.raises(SandboxError, match="timed out"):
        kubectl("wait", "aro/new", "--for=condition=Ready", "--timeout=200ms")


def test_scale_and_columns(kubectl):
    full = filled(Status)
    status = Status(
        phase="Canary",
        weight=25,
        summary="open",
        replicas=3,
        ready_replicas=2,
        selector="app=agent",
        stable=full.stable.model_copy(update={"revision": "old"}),
        candidate=full.candidate.model_copy(update={"revision": "new"}),
    )
    apply(kubectl, rollout(name="shown"))
    write_status(kubectl, "shown", status)
    kubectl("scale", "aro/shown", "--replicas=4")

    scale = json.loads(kubectl("get", "aro/shown", "--subresource=scale", "-ojson"))
    assert scale["spec"] == {"replicas": 4}
    assert scale["status"] == {"replicas": 3, "selector": "app=agent"}
    header, row = (line.split() for line in kubectl("get", "rollouts", "shown").splitlines())
    assert " ".join(header) == "NAME PHASE WEIGHT STABLE CANDIDATE REPLICAS READY VERDICT AGE"
    assert " ".join(row[:-1]) == "shown Canary 25 old new 4 2 open"


def test_explain_describes_a_field(kubectl):
    assert "must be ruled out" in kubectl("explain", f"aro.{METRICS}.errorRate.guard")
