"""Overrides and isolation, as they show in the Deployments."""

import copy
import json
import random
import re

import pytest
import yaml

from rollout_api.keys import ISOLATED_TRACKS, TRACKS
from rollout_api.pod_schema import pod_template_schema
from rollout_api.spec import Spec
from rollout_backends.names import Names
from rollout_operator import children
from rollout_operator.isolating import IsolationError, isolation_fault
from rollout_operator.overriding import canary_overrides_fault
from rollout_operator.revisions import Revision
from rollout_sandbox.control_plane import ControlPlane

OWNER = children.Owner(Names("default", "support"), "uid")
AGENT = {"name": "agent", "image": "agent"}
TASKS = {"jetstream": {"stream": "TASKS", "consumer": "support"}}
FIRESTORE = {"store": {"firestore": {"production": "results", "shadow": "shadow_results"}}}
CROWDED = yaml.safe_load("""
metadata: {labels: {app: support}, annotations: {vault/inject: "true", model: a$(B)}}
spec:
  hostNetwork: true
  hostPID: true
  hostIPC: true
  dnsPolicy: ClusterFirstWithHostNet
  terminationGracePeriodSeconds: 60
  imagePullSecrets: [{name: registry}]
  readinessGates: [{conditionType: example.com/balanced}]
  securityContext: {windowsOptions: {gmsaCredentialSpecName: account}}
  affinity:
    nodeAffinity: {}
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: zone, labelSelector: {matchLabels: {app: support}}}
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]
  containers:
    - name: agent
      image: agent
      ports: [{containerPort: 80, hostPort: 80}]
      lifecycle: {preStop: {sleep: {seconds: 10}}}
      env: [{name: MODEL, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['model']"}}}]
""")


def pod(container=None, **fields):
    return {"spec": {"containers": [AGENT | (container or {})]} | fields}


def volume(**source):
    return pod(volumes=[{"name": "v"} | source])


def spec_of(template, **fields):
    return Spec.model_validate({"template": template, "tasks": TASKS, "isolation": {}} | fields)


def deployment(template, track="shadow", maps=None, **fields):
    revision = Revision.of(template, maps or {})
    return children.deployment(OWNER, spec_of(template, **fields), track, revision, 1, attempt=2)


def built(*arguments, **fields):
    return deployment(*arguments, **fields)["spec"]["template"]


def variables(template):
    env = template["spec"]["containers"][0]["env"]
    return {variable["name"]: variable.get("value") for variable in env}


def keep(**kept):
    return {"keep": kept}


def override(**changes):
    return {"overrides": changes}


def in_agent(**changes):
    return override(containers=[{"name": "agent"} | changes])


KEY = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "live", "key": "k"}}}
ALL_KEYS = [{"secretRef": {"name": "live"}}]
TOKEN = volume(projected={"sources": [{"serviceAccountToken": {"path": "t"}}]})
EMPTIED = override(volumes=[{"name": "v", "emptyDir": {}}])
KEPT = keep(secrets=["live"])
ACCOUNT = [keep(serviceAccount=True), override(serviceAccountName="other")]
OUTSIDE = [keep(volumes=["v"]), EMPTIED]
FAULTS = [
    (pod({"env": [KEY]}), "Secret live (env KEY of", [KEPT, in_agent(env=[{"name": "KEY"}])]),
    (pod({"envFrom": ALL_KEYS}), "Secret live (envFrom", [KEPT, in_agent(envFrom=[])]),
    (pod(initContainers=[{"name": "init", "env": [KEY]}]), "container init", [KEPT]),
    (volume(secret={"secretName": "live"}), "Secret live (volume v)", [KEPT, EMPTIED]),
    (pod(serviceAccountName="real"), "service account real", ACCOUNT),
    (pod(serviceAccount="real"), "service account real", ACCOUNT),
    (TOKEN, "service account's credential", [*ACCOUNT, EMPTIED]),
    (volume(projected={"sources": [{"future": {}}]}), "volume v (future)", OUTSIDE),
    *(
        (volume(**{kind: {}}), f"volume v ({kind})", OUTSIDE)
        for kind in ("persistentVolumeClaim", "hostPath", "nfs", "csi", "ephemeral", "future")
    ),
]


@pytest.mark.parametrize(("template", "named", "fixes"), FAULTS, ids=[row[1] for row in FAULTS])
def test_what_is_real_must_be_replaced_or_kept(template, named, fixes):
    revision = Revision.of(template, {})
    fault = isolation_fault(spec_of(template), revision)
    assert fault.reason == "IsolationIncomplete"
    assert named in fault.message
    for track in ISOLATED_TRACKS:
        with pytest.raises(IsolationError, match=re.escape(named)):
            deployment(template, track)
    for fix in fixes:
        assert isolation_fault(spec_of(template, isolation=fix), revision) is None


def test_one_fault_lists_everything_with_its_fix():
    template = pod({"env": [KEY]}, serviceAccountName="real", volumes=[{"name": "v", "nfs": {}}])
    template["metadata"] = {"labels": {"app": "a", "team": "a"}}
    isolation = override(labels={"app": "a", "team": "b"}, containers=[{"name": "agnet"}])
    fault = isolation_fault(spec_of(template, isolation=isolation), Revision.of(template, {}))
    for part in (
        *("Secret live", "account real", "volume v", "label app", "container agnet"),
        *("keep.secrets", "keep.serviceAccount", "keep.volumes", "overrides.labels"),
    ):
        assert part in fault.message
    assert "team" not in fault.message


def test_a_fault_too_long_for_status_keeps_its_fix():
    template = pod({"envFrom": [{"secretRef": {"name": f"{n:0253}"}} for n in range(500)]})
    message = isolation_fault(spec_of(template), Revision.of(template, {})).message
    assert message.endswith("isolation.keep.secrets")
    assert "500 in all" in message


def test_no_isolated_pod_is_built_without_isolation():
    with pytest.raises(IsolationError, match="no isolation"):
        deployment(pod(), isolation=None)


def test_only_the_control_may_lack_an_overridden_container():
    isolation = override(containers=[{"name": "new", "env": [{"name": "URL", "value": "stub"}]}])
    assert "URL" not in variables(built(pod(), "control", isolation=isolation))
    with pytest.raises(IsolationError, match="container new"):
        built(pod(), "shadow", isolation=isolation)


def test_renaming_a_container_does_not_give_the_control_productions_address():
    old = Revision.of(pod({"name": "old", "env": [{"name": "URL", "value": "real"}]}), {})
    spec = spec_of(pod(), isolation=in_agent(env=[{"name": "URL", "value": "stub"}]))
    assert "production's URL" in isolation_fault(spec, old, is_own_template=False).message


def test_a_misnamed_container_in_the_canarys_overrides_is_a_fault():
    revision = Revision.of(pod(), {})
    misnamed = spec_of(pod(), canary=override(containers=[{"name": "agnet"}]))
    assert "agnet" in canary_overrides_fault(misnamed, revision).message
    assert canary_overrides_fault(spec_of(pod(), canary=in_agent()), revision) is None


@pytest.mark.parametrize("track", ISOLATED_TRACKS)
def test_an_isolated_pod_drops_what_ties_it_to_production(track):
    isolation = override(labels={"app": "shadow"}, annotations={"a": "b"})
    whole = deployment(CROWDED, track, isolation=isolation, shadow=FIRESTORE)
    template = whole["spec"]["template"]
    selector = {"agentrollout.dev/isolated": "support", "agentrollout.dev/track": track}
    shared = {
        "agentrollout.dev/track": track,
        "agentrollout.dev/revision": Revision.of(CROWDED, {}).id,
    }
    assert whole["metadata"]["labels"] == shared | {"agentrollout.dev/rollout": "support"}
    assert whole["spec"]["selector"] == {"matchLabels": selector}
    assert template["metadata"] == {
        "labels": {"app": "shadow"} | selector | shared,
        "annotations": {"a": "b"},
    }
    assert variables(template).items() > {
        (
            "AGENTROLLOUT_STREAM",
            "agentrollout_default_support_" + (track if track in ("check", "drill") else "mirror"),
        ),
        ("AGENTROLLOUT_CONSUMER", track),
        ("AGENTROLLOUT_ATTEMPT", "2"),
        ("AGENTROLLOUT_RESULTS_COLLECTION", "shadow_results"),
        ("MODEL", "a$$(B)"),
    }
    del template["spec"]["containers"][0]["env"]
    assert template["spec"] == {
        "affinity": {"nodeAffinity": {}},
        "automountServiceAccountToken": False,
        "containers": [AGENT | {"ports": [{"containerPort": 80}], "lifecycle": {}}],
        "dnsPolicy": "ClusterFirstWithHostNet",
        "imagePullSecrets": [{"name": "registry"}],
        "securityContext": {"windowsOptions": {}},
        "terminationGracePeriodSeconds": 1,
    }


@pytest.mark.parametrize(("isolation", "name"), [(ACCOUNT[0], "real"), (ACCOUNT[1], "other")])
def test_a_service_account_that_was_handed_over_has_its_token(isolation, name):
    spec = built(pod(serviceAccountName="real", serviceAccount="real"), isolation=isolation)["spec"]
    assert {spec["serviceAccountName"], spec.get("serviceAccount", name)} == {name}
    assert "automountServiceAccountToken" not in spec


@pytest.mark.parametrize("track", TRACKS)
def test_adding_a_shadow_restarts_no_agent(track):
    plain = deployment(CROWDED, track, isolation=None)
    shadowed = deployment(CROWDED, track, isolation=in_agent(args=["a"]), shadow=FIRESTORE)
    assert json.dumps(shadowed) == json.dumps(plain)


@pytest.mark.parametrize("track", [*TRACKS, *ISOLATED_TRACKS])
def test_the_canarys_overrides_reach_only_the_canary(track):
    container = {"args": ["old"], "resources": {"limits": {"cpu": 1}}}
    changes = {"args": [], "resources": {"requests": {"cpu": 2}}}
    [found] = built(pod(container), track, canary=in_agent(**changes))["spec"]["containers"]
    assert {field: found[field] for field in changes} == (
        changes if track == "canary" else container
    )


def test_an_overriding_variable_is_set_before_it_is_used_and_after_what_it_uses():
    def env(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    template = pod({"env": env(A="real", URL="$(HOST)/$(A)")})
    isolation = in_agent(env=env(LAST="$(URL)", HOST="stub", A="stub"))
    found = built(template, isolation=isolation)["spec"]["containers"][0]["env"]
    assert found[-4:] == env(A="stub", HOST="stub", URL="$(HOST)/$(A)", LAST="$(URL)")


def test_a_config_map_is_live_only_if_the_revision_has_no_copy():
    sources = [{"configMapRef": {"name": name}} for name in ("prompt", "stubs")]
    template, maps = pod({"envFrom": sources[:1]}), {"prompt": {}}
    spec, revision = (
        spec_of(template, isolation=in_agent(envFrom=sources)),
        Revision.of(template, maps),
    )
    before = copy.deepcopy((spec, revision))
    found = children.deployment(OWNER, spec, "shadow", revision, 1)["spec"]["template"]["spec"]
    names = [source["configMapRef"]["name"] for source in found["containers"][0]["envFrom"]]
    assert names == [f"support-{revision.id}-0", "stubs"]
    assert (spec, revision) == before


def secret_places(schema, path=()):
    """From Kubernetes' own schema, so that a new kind of reference is tried too."""
    if "items" in schema:
        yield from secret_places(schema["items"], (*path, 0))
    for name, field in schema.get("properties", {}).items():
        yield from secret_places(field, (*path, name))
    if schema.get("type") == "string" and re.search(
        r"secret.*name$", ".".join(map(str, path)), re.I
    ):
        yield path


def nested(path, value):
    for step in reversed(path):
        value = [value] if step == 0 else {step: value}
    return value


def test_no_secret_survives_unless_it_was_handed_over():
    places = [
        path[1:] for path in secret_places(pod_template_schema()) if path[1] != "imagePullSecrets"
    ]
    assert len(places) >= 15
    rng, refused = random.Random(1), 0
    for _ in range(400):
        spec, exposed, handed = {"containers": []}, set(), set()
        kept, volumes, changed = [], [], []
        for n, (section, _index, *path) in enumerate(rng.sample(places, 3)):
            name, secret = f"part{n}", f"secret-{n}"
            entry, replacement = (
                nested(path, value) | {"name": name} for value in (secret, f"secret-{n + 5}")
            )
            for variable in (*entry.get("env", []), *replacement.get("env", [])):
                variable["name"] = "KEY"
            spec.setdefault(section, []).append(entry)
            match rng.choice(["keep", "replace", "replace", "forget"]):
                case "keep":
                    kept.append(secret)
                    handed.add(secret)
                case "replace":
                    (volumes if section == "volumes" else changed).append(replacement)
                    handed.add(f"secret-{n + 5}")
                case _:
                    exposed.add(secret)
        isolation = keep(secrets=kept, volumes=["part0", "part1", "part2"])
        isolation |= override(volumes=volumes, containers=changed)
        if exposed:
            refused += 1
            with pytest.raises(IsolationError) as error:
                deployment({"spec": spec}, isolation=isolation)
            assert set(re.findall(r"secret-\d", str(error.value))) == exposed
        else:
            text = json.dumps(deployment({"spec": spec}, isolation=isolation))
            assert set(re.findall(r"secret-\d", text)) == handed
    assert 100 < refused < 300


def test_a_report_belongs_to_no_revision_and_is_bounded():
    report = children.report(OWNER, "{}")
    assert (report["metadata"]["name"], report["data"]) == ("support-report", {"report.json": "{}"})
    assert report["metadata"]["labels"] == {"agentrollout.dev/rollout": "support"}
    with pytest.raises(ValueError, match="a ConfigMap holds 1,048,576"):
        children.report(OWNER, "é" * 2**19)


def test_the_api_server_accepts_every_track_and_the_report(tmp_path):
    changes = in_agent(env=[KEY], envFrom=ALL_KEYS, resources={"limits": {"cpu": 0.5}})
    items = [
        {"apiVersion": "apps/v1", "kind": "Deployment"}
        | deployment(CROWDED, track, canary=changes, isolation=changes, shadow=FIRESTORE)
        for track in (*TRACKS, *ISOLATED_TRACKS)
    ]
    items.append({"apiVersion": "v1", "kind": "ConfigMap"} | children.report(OWNER, "{}"))
    with ControlPlane(tmp_path) as plane:
        stream = "".join(map(json.dumps, items))
        created = plane.kubectl("create", "--dry-run=server", "-oname", "-f", "-", stdin=stream)
    assert [name.partition("/support-")[2] for name in created.split()] == [
        *TRACKS,
        *ISOLATED_TRACKS,
        "report",
    ]
