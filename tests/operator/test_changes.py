import pytest

from rollout_operator.changes import changes_between
from rollout_operator.revisions import Revision


def revision(prompt="Be kind", pod=None, **container):
    agent = {"name": "agent", "image": "agent:1", "envFrom": [{"configMapRef": {"name": "prompt"}}]}
    template = {"spec": {"containers": [agent | container]} | (pod or {})}
    return Revision.of(template, {"prompt": {"data": {"text": prompt}}})


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (revision(), ()),
        (revision(image="agent:2"), ("image agent:2 (was agent:1) in container agent",)),
        (revision(env=[{"name": "KEY", "value": "private"}]), ("variable KEY in container agent",)),
        (revision("private", args=["-v"]), ("args in container agent", "ConfigMap prompt")),
        (revision(name="other"), ("container agent", "container other")),
        (revision(pod={"nodeName": "n"}), ("template.spec.nodeName",)),
    ],
)
def test_changes_are_named_without_their_values(changed, words):
    assert changes_between(revision(), changed) == words


def test_many_changes_are_cut_short():
    changes = changes_between(revision(), revision(env=[{"name": f"V{n}"} for n in range(50)]))
    assert (len(changes), changes[-1]) == (8, "43 more")
