"""`init`: an AgentRollout for an existing Deployment."""

import re
import textwrap
from collections.abc import Iterator

from pydantic import ValidationError

from agentrollout import contract
from rollout_api import keys
from rollout_api.model import DNS_LABEL, without_nulls
from rollout_api.spec import RESERVED_SUBJECT, RESERVED_SUBJECT_HELP, Tasks
from rollout_cli.cluster.api_server import Document
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.errors import InputError
from rollout_cli.escaping import printable
from rollout_cli.output import remark, serialized, write
from rollout_cli.plugin.nats_permissions import core_permissions, nats_permissions
from rollout_operator.revisions import containers

# What the API server fills in. Kept, the grace period would cut tasks short of `tasks.timeout`.
_POD_DEFAULTS: Document = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
}
_FORMS = {"subject": "a NATS subject, without spaces", "queue": "a name without spaces, * or >"}
_CONTAINER_DEFAULTS: Document = {
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}


def print_rollout(
    rollouts: Rollouts, source: str, name: str, options: dict[str, str], form: str
) -> None:
    source, name = (re.sub(r"^deploy(ments?)?(\.apps)?/", "", given) for given in (source, name))
    tasks = _checked(name, options)
    if not (deployment := rollouts.deployment(source)):
        raise InputError(f"There is no Deployment {source} in namespace {rollouts.namespace}.")
    if owner := deployment["metadata"].get("labels", {}).get(keys.LABEL_ROLLOUT):
        raise InputError(f"Deployment {source} belongs to the rollout {owner} already.")
    template = _as_written(without_nulls(deployment["spec"]["template"]))
    mapped = list(_follow_the_lane(template, tasks))
    rollout = {
        "apiVersion": keys.API_VERSION,
        "kind": keys.KIND,
        "metadata": {"name": name, "namespace": rollouts.namespace},
        "spec": {
            "replicas": deployment["spec"]["replicas"],
            "tasks": {"core" if tasks.core else "jetstream": options, "timeout": "10m"},
            "template": template,
        },
    }
    before = _comments(_steps(source, name, rollouts.namespace, mapped, tasks))
    permissions = (
        core_permissions(rollouts.namespace, name, tasks.core.subject)
        if tasks.core
        else nats_permissions(rollouts.namespace, name, *tasks.address)
    )
    after = _comments(
        "\nNATS permissions, if your server uses them. Give the agent's user both STABLE_USER and\n"
        "the same with `canary` for `stable`. SHADOW_USER is for spec.shadow and spec.checks.\n\n"
        + permissions
    )
    if form == "json":  # It has no comments.
        for line in (before + after).splitlines():
            remark(line)
        before = after = ""
    write(before + serialized(rollout, form) + after)


def _checked(name: str, options: dict[str, str]) -> Tasks:
    if not re.fullmatch(DNS_LABEL, name) or len(name) > 63:
        raise InputError(f"A rollout cannot be named {name!r}. Give a DNS label as --name.")
    if options.keys() not in ({"stream", "consumer"}, {"subject", "queue"}):
        raise InputError("Give --stream and --consumer, or on core NATS --subject and --queue.")
    if "subject" in options and re.match(RESERVED_SUBJECT, options["subject"]):
        raise InputError(f"--subject {RESERVED_SUBJECT_HELP}.")
    try:
        return Tasks.model_validate({"core" if "subject" in options else "jetstream": options})
    except ValidationError as error:
        option = error.errors()[0]["loc"][-1]
        form = _FORMS.get(str(option), "one NATS name, without dots or spaces")
        raise InputError(f"--{option} must be {form}.") from None


def _as_written(template: Document) -> Document:
    pod, metadata = template["spec"], template.get("metadata", {})
    metadata.get("annotations", {}).pop("kubectl.kubernetes.io/restartedAt", None)
    if metadata.get("labels", {}).pop(keys.LABEL_RELEASED, None):
        _drop_our_variables(template)
    pod.pop("serviceAccount", None)  # the server's copy of serviceAccountName
    parts = [(pod, _POD_DEFAULTS), *((c, _CONTAINER_DEFAULTS) for c in containers(template))]
    for part, defaults in parts:
        for field, default in defaults.items():
            if part.get(field) == default:
                del part[field]
    return {"metadata": {k: v for k, v in metadata.items() if v}, "spec": pod}


def _drop_our_variables(template: Document) -> None:
    """Those that `release` wrote out, and that the operator now sets again."""
    ours = {name for constant, name in vars(contract).items() if constant.startswith("ENV_")}
    for container in containers(template):
        container["env"] = [v for v in container.get("env", []) if v["name"] not in ours]


def _follow_the_lane(template: Document, tasks: Tasks) -> Iterator[str]:
    """Points the variables that plainly name the source at the track's own."""
    where, group = tasks.address
    meanings = (
        (("SUBJECT|TOPIC", where, contract.ENV_SUBJECT), ("QUEUE|GROUP", group, contract.ENV_QUEUE))
        if tasks.core
        else (
            ("STREAM", where, contract.ENV_STREAM),
            ("CONSUMER|DURABLE", group, contract.ENV_CONSUMER),
        )
    )
    for container in containers(template):
        for variable in container.get("env", []):
            for words, value, ours in meanings:
                is_named = re.search(words, variable["name"], re.I) and variable["name"] != ours
                if is_named and variable.get("value") == value:
                    variable["value"] = f"$({ours})"
                    yield variable["name"]
            # Only NATS knows a push consumer's own values, so these go by their names alone.
            part = re.search("DELIVERY?_?(SUBJECT|GROUP)$", variable["name"], re.I)
            if part and "value" in variable and not tasks.core:
                ours = contract.ENV_QUEUE if part[1].upper() == "GROUP" else contract.ENV_SUBJECT
                variable["value"] = f"$({ours})"
                yield variable["name"]


def _steps(source: str, name: str, namespace: str, mapped: list[str], tasks: Tasks) -> str:
    binding = f"Make the agent pull from {contract.ENV_STREAM} and {contract.ENV_CONSUMER}."
    binding += (
        f" With a push consumer, its subject is {contract.ENV_SUBJECT} and its group "
        f"{contract.ENV_QUEUE}."
    )
    if tasks.core:
        binding = (
            f"Make the agent subscribe to {contract.ENV_SUBJECT} in the queue group "
            f"{contract.ENV_QUEUE}, and read a task's own subject from its header "
            f"{contract.HEADER_SUBJECT}."
        )
    if mapped:
        binding += f" For that, this changes {' and '.join(mapped)}: check what else uses them."
    steps = (
        binding,
        "Set tasks.timeout to your longest task, and apply this file.",
        f"Run: kubectl agentrollout doctor -n {namespace} {name}",
        f"Delete Deployment {source}. Until then it takes tasks that no rollout sees. Point any "
        "autoscaler at the AgentRollout.",
    )
    return "\n".join(
        textwrap.fill(f"{number}. {step}", 96, subsequent_indent="   ", break_on_hyphens=False)
        for number, step in enumerate(steps, 1)
    )


def _comments(text: str) -> str:
    return "".join(f"# {printable(line)}".rstrip() + "\n" for line in text.rstrip().split("\n"))
