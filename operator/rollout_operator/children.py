"""The Kubernetes objects that a rollout owns. Building them is apart from applying them."""

import copy
import math
from dataclasses import dataclass
from datetime import datetime

from agentrollout import contract
from rollout_api import keys
from rollout_api.keys import ISOLATED_TRACKS, PROBED_TRACKS, Track
from rollout_api.shadow_report import REPORT_KEY, report_name
from rollout_api.spec import IdSource, Spec
from rollout_backends.names import Names
from rollout_backends.routes import Route
from rollout_operator.isolating import isolated_template
from rollout_operator.overriding import overridden
from rollout_operator.revisions import MAX_BYTES, Document, Revision, containers

# A pod with no readiness probe is ready the moment it starts, even if it then crashes.
_MIN_READY_SECONDS = 2
_SECONDS_TO_EXIT = 5
# Nothing shows who is in the user's own queue group, so a released pod is given this long.
_SECONDS_TO_SUBSCRIBE = 10


@dataclass(frozen=True)
class Owner:
    names: Names
    uid: str
    domain: str | None = None
    """The JetStream domain of its connection."""

    def deployment_name(self, track: Track) -> str:
        return f"{self.names.rollout}-{track}"

    def revision_name(self, revision: str) -> str:
        return f"{self.names.rollout}-{revision}"

    @property
    def report_name(self) -> str:
        return report_name(self.names.rollout)

    @property
    def released_name(self) -> str:
        return f"{self.names.rollout}-released"

    def mark(self, revision: str) -> str:
        """What a released Deployment is known by, as it has no owner."""
        return f"{self.uid}/{revision}"

    def track_labels(self, track: Track) -> dict[str, str]:
        """What selects the track's pods."""
        rollout = keys.LABEL_ISOLATED if track in ISOLATED_TRACKS else keys.LABEL_ROLLOUT
        return {rollout: self.names.rollout, keys.LABEL_TRACK: track}

    def domain_environment(self) -> dict[str, str]:
        return {contract.ENV_DOMAIN: self.domain} if self.domain else {}

    def owns(self, child: Document) -> bool:
        return any(r["uid"] == self.uid for r in child["metadata"].get("ownerReferences", []))

    def reference(self) -> Document:
        return {
            "apiVersion": keys.API_VERSION,
            "kind": keys.KIND,
            "name": self.names.rollout,
            "uid": self.uid,
        }

    def metadata(self, name: str, labels: dict[str, str]) -> Document:
        return {
            "name": name,
            "labels": {keys.LABEL_ROLLOUT: self.names.rollout} | labels,
            "ownerReferences": [self.reference() | {"controller": True}],
        }


def stored_revision(owner: Owner, revision: Revision) -> Document:
    labels = {keys.LABEL_REVISION: revision.id}
    return {
        "metadata": owner.metadata(owner.revision_name(revision.id), labels),
        "immutable": True,
        "data": revision.to_stored(),
    }


def snapshots(owner: Owner, revision: Revision) -> list[Document]:
    return [
        {"metadata": owner.metadata(snapshot, {keys.LABEL_REVISION: revision.id})}
        | {"immutable": True}
        | content
        for name, snapshot in revision.snapshot_names(owner.names.rollout).items()
        if (content := revision.config_maps[name]) is not None
    ]


def report(owner: Owner, text: str) -> Document:
    if (size := len(text.encode()) + len(REPORT_KEY)) > MAX_BYTES:
        raise ValueError(f"the report takes {size:,} bytes, and a ConfigMap holds {MAX_BYTES:,}")
    return {"metadata": owner.metadata(owner.report_name, {}), "data": {REPORT_KEY: text}}


def pod_template(
    owner: Owner,
    spec: Spec,
    track: Track,
    revision: Revision,
    attempt: int = 0,
    *,
    is_pushed: bool = False,
    record_details: tuple[str, ...] = (),
) -> Document:
    """Raises `IsolationError` for an isolated track that has an isolation fault."""
    template = revision.template_on_snapshots(owner.names.rollout, _template(spec, track, revision))
    environment = _environment(owner.names, spec, track, revision.id)
    if track in ISOLATED_TRACKS:
        environment |= _isolated_environment(spec, attempt)
    if details := contract.DETAILS if track in PROBED_TRACKS else record_details:
        environment[contract.ENV_RECORD_DETAILS] = ",".join(details)
    if is_pushed:
        subject = owner.names.deliver_subject(track)
        environment |= {contract.ENV_SUBJECT: subject, contract.ENV_QUEUE: track}
    labels = owner.track_labels(track) | {keys.LABEL_REVISION: revision.id}
    _equip(template, spec, labels, environment | owner.domain_environment())
    return template


def deployment(
    owner: Owner,
    spec: Spec,
    track: Track,
    revision: Revision,
    replicas: int,
    attempt: int = 0,
    restarted_at: datetime | None = None,
    *,
    is_pushed: bool = False,
    record_details: tuple[str, ...] = (),
) -> Document:
    is_isolated = track in ISOLATED_TRACKS
    template = pod_template(
        owner, spec, track, revision, attempt, is_pushed=is_pushed, record_details=record_details
    )
    if restarted_at:
        annotations = template["metadata"].setdefault("annotations", {})
        annotations[keys.ANNOTATION_RESTARTED_AT] = restarted_at.isoformat()
    deadline = math.ceil(spec.progress_deadline.total_seconds())
    rolling = {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "50%"}}
    own_labels = {keys.LABEL_TRACK: track, keys.LABEL_REVISION: revision.id}
    return {
        "metadata": owner.metadata(owner.deployment_name(track), own_labels),
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": owner.track_labels(track)},
            "template": template,
            # An earlier run's pod must not linger and answer this run's tasks.
            "strategy": {"type": "Recreate"} if is_isolated else rolling,
            "minReadySeconds": _MIN_READY_SECONDS,
            "progressDeadlineSeconds": deadline + _MIN_READY_SECONDS,
            "revisionHistoryLimit": 0,
        },
    }


def takes_pushed_tasks(track_deployment: Document) -> bool:
    """Whether it was built with `is_pushed`."""
    first, *_ = containers(track_deployment["spec"]["template"])
    variables: dict[str, str] = {each["name"]: each.get("value") for each in first.get("env", [])}
    return bool(variables.get(contract.ENV_QUEUE, "") == variables.get(contract.ENV_TRACK))


def domain_of(track_deployment: Document) -> str | None:
    """The one that its agents are given."""
    first, *_ = containers(track_deployment["spec"]["template"])
    values = (v.get("value") for v in first.get("env", []) if v["name"] == contract.ENV_DOMAIN)
    return next(values, None)


def released(
    owner: Owner, spec: Spec, revision: Revision, *, is_current: bool, route: Route | None = None
) -> list[Document]:
    """The ConfigMaps that it needs, then a plain Deployment on the user's consumer.

    A revision that `is_current` goes back to the user's own ConfigMaps.
    """
    name, id_from = owner.released_name, spec.tasks.id_from or IdSource()
    # With a dot, which no rollout's name has: `a-released` may be a rollout, with its own copies.
    stem = f"{owner.names.rollout}.released"
    template = (
        copy.deepcopy(revision.template) if is_current else revision.template_on_snapshots(stem)
    )
    changed = {
        contract.ENV_SUBJECT: route.deliver_subject if route else None,
        contract.ENV_QUEUE: route.deliver_group if route else None,
        contract.ENV_ID_HEADER: id_from.header,
        contract.ENV_ID_POINTER: id_from.json_pointer,
        contract.ENV_STICKY_HEADER: spec.tasks.sticky_header,
    } | _source_environment(spec, *spec.tasks.address)
    environment = _environment(owner.names, spec, "stable", revision.id)
    # `$$` keeps the kubelet from expanding what a user's name may hold.
    environment |= {key: value.replace("$", "$$") for key, value in changed.items() if value}
    labels = {keys.LABEL_RELEASED: owner.names.rollout}
    _equip(template, spec, labels, environment | owner.domain_environment())
    shared = {
        "labels": labels,
        "annotations": {keys.ANNOTATION_RELEASED_FROM: owner.mark(revision.id)},
    }
    copies = [
        {"metadata": shared | {"name": copy_name}} | content
        for original, copy_name in revision.snapshot_names(stem).items()
        if not is_current and (content := revision.config_maps[original]) is not None
    ]
    # At zero it would never start again: an autoscaler still points at the rollout.
    replicas = max(1, spec.replicas)
    body = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    if spec.tasks.core:
        body["minReadySeconds"] = _SECONDS_TO_SUBSCRIBE
    return [*copies, {"metadata": shared | {"name": name}, "spec": body}]


def _equip(
    template: Document, spec: Spec, labels: dict[str, str], environment: dict[str, str]
) -> None:
    template["metadata"]["labels"] = template["metadata"].get("labels", {}) | labels
    grace = math.ceil(spec.tasks.timeout.total_seconds()) + _SECONDS_TO_EXIT
    template["spec"].setdefault("terminationGracePeriodSeconds", grace)
    ours = [{"name": name, "value": value} for name, value in environment.items()]
    for container in containers(template):
        # Ours first, so that `$(AGENTROLLOUT_STREAM)` works in the user's own variables.
        theirs = [each for each in container.get("env", []) if each["name"] not in environment]
        container["env"] = [*ours, *theirs]


def _template(spec: Spec, track: Track, revision: Revision) -> Document:
    if track in ISOLATED_TRACKS:
        is_own_template = track not in ("control", "drill")  # These may run an older revision.
        return isolated_template(spec, revision, is_own_template=is_own_template)
    if track == "canary":
        return overridden(revision.template, spec.canary.overrides)
    return revision.template


def _isolated_environment(spec: Spec, attempt: int) -> dict[str, str]:
    environment = {contract.ENV_ATTEMPT: str(attempt)}
    if spec.shadow and (firestore := spec.shadow.store.firestore):
        environment[contract.ENV_RESULTS_COLLECTION] = firestore.shadow
    return environment


def _source_environment(spec: Spec, where: str, group: str) -> dict[str, str]:
    if spec.tasks.core:
        return {contract.ENV_SUBJECT: where, contract.ENV_QUEUE: group}
    return {contract.ENV_STREAM: where, contract.ENV_CONSUMER: group}


def _environment(names: Names, spec: Spec, track: Track, revision: str) -> dict[str, str]:
    timeout = spec.tasks.timeout.total_seconds()
    where = names.deliver_subject(track) if spec.tasks.core else names.stream_of(track)
    return {
        **_source_environment(spec, where, track),
        contract.ENV_TRACK: track,
        contract.ENV_RESULTS_SUBJECT: names.results_subject(track, revision),
        contract.ENV_NAMESPACE: names.namespace,
        contract.ENV_ROLLOUT: names.rollout,
        contract.ENV_REVISION: revision,
        contract.ENV_TIMEOUT_SECONDS: f"{timeout:.3f}".rstrip("0").rstrip("."),
    }
