"""All that the operator may do in Kubernetes. It has no access to Secrets."""

from rollout_api.keys import GROUP, PLURAL
from rollout_operator.revisions import Document

NAMESPACE = "agentrollout-system"
SERVICE_ACCOUNT = "agentrollout-operator"
LEASE = "agentrollout-operator"

_RBAC = "rbac.authorization.k8s.io"


def _rule(group: str, resource: str, verbs: str) -> Document:
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs.split()}


RULES = [
    _rule(GROUP, PLURAL, "get list watch patch"),  # patch: the finalizer
    _rule(GROUP, f"{PLURAL}/status", "update"),
    _rule("apps", "deployments", "get list watch create patch delete"),
    _rule("", "configmaps", "get list watch create delete"),
    _rule("", "pods", "list watch"),
    _rule("", "events", "create"),
]
"""In each namespace that it serves."""

LEASE_RULES = [
    _rule("coordination.k8s.io", "leases", "create"),  # which RBAC cannot limit to one name
    _rule("coordination.k8s.io", "leases", "get patch") | {"resourceNames": [LEASE]},
]
"""In its own namespace."""

DRILL_RULES = [
    _rule(GROUP, PLURAL, "get list"),
    _rule("batch", "jobs", "create patch delete"),
    _rule("", "pods", "list patch delete"),  # patch: the annotation that sets a fault
    _rule("", "pods/log", "get"),
    _rule("", "configmaps", "get create update"),
    _rule("", "events", "list"),  # why a Job got no pod
]
"""Not the operator's: what `chaos run` needs in a rollout's namespace."""


def build_rbac() -> list[Document]:
    account = {"name": SERVICE_ACCOUNT, "namespace": NAMESPACE}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        *_grant("ClusterRole", {"name": SERVICE_ACCOUNT}, RULES, account),
        *_grant("Role", {"name": f"{LEASE}-lease", "namespace": NAMESPACE}, LEASE_RULES, account),
    ]


def _grant(
    kind: str, metadata: Document, rules: list[Document], account: Document
) -> list[Document]:
    return [
        {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": f"{kind}Binding",
            "metadata": dict(metadata),
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount"} | account],
        },
    ]
