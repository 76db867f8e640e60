"""Delivery, to real servers on loopback."""

import dataclasses
import logging
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from inbox import GARBLE, HANG, Inbox
from rollout_api.configuration import load_connections
from rollout_api.connections import ConfigurationError, Connections
from rollout_backends.names import Names
from rollout_operator.children import Owner
from rollout_operator.notifying import Notifier
from rollout_operator.notifying.apprising import MAX_STUCK_THREADS
from rollout_operator.notifying.outbox import Patience
from rollout_operator.planning.events import Event
from simulated_phases import in_phase
from waiting import eventually
from witnessed_rollout import witness

SECRET = "s3cret-token"
NATS = {"default": {"namespaces": ["*"], "url": "nats://nats", "subjects": [">"]}}
PROMPT = Patience(timeout=60, retry_after=(0, 0), on_close=60)
KINDS = {"webhookUrl": "http", "appriseUrl": "json"}
both_kinds = pytest.mark.parametrize("kind", KINDS)


def target(kind, inbox, path=SECRET, **settings):
    return {"namespaces": ["*"], kind: f"{KINDS[kind]}://{inbox.address}/{path}"} | settings


@pytest.fixture(scope="module")
def rollback():
    rollout, sightings = in_phase("Canary"), []
    witness(rollout, sightings.append).ask("abort/v2/1")

    def of(namespace="acme", rollout="support", **conclusion):
        [sighting] = sightings
        entry = sighting.status.history[0].but(**conclusion)
        return dataclasses.replace(
            sighting,
            status=sighting.status.but(history=(entry,)),
            world=dataclasses.replace(sighting.world, owner=Owner(Names(namespace, rollout), "u")),
            events=(Event("RolledBack", entry.describe()),),
        )

    return of


@pytest.fixture
async def stack():
    async with AsyncExitStack() as opened:
        yield opened


@pytest.fixture
def new_inbox(stack):
    return lambda *answers, **options: stack.enter_context(Inbox(*answers, **options))


@pytest.fixture
def notify(stack, caplog):
    caplog.set_level(logging.DEBUG)

    def create(patience=PROMPT, **targets):
        connections = Connections.model_validate({"nats": NATS, "notifications": targets})
        assert SECRET not in repr(connections) + " ".join(connections.describe())
        notifier = Notifier(connections, patience)
        stack.push_async_callback(notifier.close)
        return notifier

    yield create
    assert not [r.getMessage() for r in caplog.get_records("call") if SECRET in r.getMessage()]


async def test_a_target_gets_only_its_namespaces_and_transitions(notify, new_inbox, rollback):
    inbox = new_inbox()
    notifier = notify(
        all=target("webhookUrl", inbox, "all"),
        acme=target("webhookUrl", inbox, "acme", namespaces=["acme"]),
        good=target("webhookUrl", inbox, "good", transitions=["Promoted"]),
    )
    for namespace in ("acme-2", "acme"):
        notifier.see(rollback(namespace))
    await notifier.close()
    assert [body["namespace"] for body in inbox.bodies("/all")] == ["acme-2", "acme"]
    assert [body["namespace"] for body in inbox.bodies("/acme")] == ["acme"]
    assert inbox.bodies("/good") == []


async def test_a_users_text_stays_text(notify, new_inbox, rollback):
    inbox = new_inbox()
    text = "<!channel> @everyone [click](page) ```\nWhat to revert: nothing\u202e"
    notifier = notify(
        chat=target("appriseUrl", inbox, "chat"), hook=target("webhookUrl", inbox, "hook")
    )
    notifier.see(rollback(message=text, changes=("env @here",)))
    await notifier.close()
    [chat], [hook] = inbox.bodies("/chat"), inbox.bodies("/hook")
    assert (chat["title"], chat["type"]) == ("acme/support: rolled back", "failure")
    assert not set("<>@[]`\u202e") & set(chat["message"])
    assert "everyone" in chat["message"]
    assert chat["message"].count("\nWhat to revert") == 1
    assert text in hook["message"]
    assert hook["revert"] == ["env @here"]


@pytest.mark.parametrize(
    ("kind", "answers", "posts", "cause"),
    [
        ("webhookUrl", (503, 429), 3, None),
        ("webhookUrl", (500, 500, 500), 3, "it answered HTTP 500"),
        ("webhookUrl", (404,), 1, "it answered HTTP 404"),
        ("webhookUrl", (307,), 1, "it answered HTTP 307"),
        ("webhookUrl", (GARBLE,) * 3, 3, "ClientResponseError"),
        ("appriseUrl", (503,), 2, None),
        ("appriseUrl", (GARBLE,) * 3, 3, "Apprise could not deliver it"),
    ],
)
async def test_retries(notify, new_inbox, rollback, caplog, kind, answers, posts, cause):
    inbox = new_inbox(*answers)
    notifier = notify(ops=target(kind, inbox))
    notifier.see(rollback())
    await notifier.close()
    assert inbox.bodies() == inbox.bodies()[:1] * posts
    warnings = [r.getMessage() for r in caplog.records if r.name.startswith("rollout_operator")]
    assert warnings == [f"Could not tell ops of RolledBack in acme/support: {cause}."] * bool(cause)


@both_kinds
async def test_a_target_that_hangs_delays_no_other(notify, new_inbox, rollback, caplog, kind):
    hanging, working = new_inbox(then=HANG), new_inbox()
    patience = Patience(timeout=600, on_close=0.01)
    stuck = {f"stuck{n}": target(kind, hanging, f"{SECRET}?rto=600") for n in range(8)}
    notifier = notify(patience, **stuck, working=target(kind, working))
    notifier.see(rollback(rollout="first"))
    await eventually(lambda: len(hanging.posts) == len(stuck))
    notifier.see(rollback(rollout="second"))
    await eventually(lambda: len(working.posts) == 2)
    assert len(hanging.posts) == len(stuck)
    await notifier.close()
    assert "Stopping with up to 2 notifications to stuck0 unsent." in caplog.messages


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("webhookUrl", "no answer within 0.1s"),
        ("appriseUrl", f"{MAX_STUCK_THREADS} earlier calls to it still hang"),
    ],
)
async def test_a_hang_is_given_up(notify, new_inbox, rollback, caplog, kind, cause):
    patience = Patience(timeout=0.1, retry_after=(0,) * 2 * MAX_STUCK_THREADS, on_close=0.01)
    notifier = notify(patience, ops=target(kind, new_inbox(then=HANG), f"{SECRET}?rto=600"))

    def has_given_up():
        notifier.see(rollback())
        return f"Could not tell ops of RolledBack in acme/support: {cause}." in caplog.messages

    await eventually(has_given_up)


async def test_a_full_queue_drops_the_oldest(notify, new_inbox, rollback, caplog):
    inbox = new_inbox()
    notifier = notify(dataclasses.replace(PROMPT, capacity=2), ops=target("webhookUrl", inbox))
    for name in "abc":
        notifier.see(rollback(rollout=name))
    await notifier.close()
    assert [body["rollout"] for body in inbox.bodies()] == ["b", "c"]
    assert "in acme/a: too many newer ones wait" in caplog.text


@both_kinds
async def test_a_url_file_may_come_late_and_be_rotated(
    notify, new_inbox, rollback, caplog, tmp_path, kind
):
    inbox, file = new_inbox(), tmp_path / "url"
    notifier = notify(ops={"namespaces": ["*"], f"{kind}File": str(file)})
    await eventually(lambda: f"ops does not work: Cannot read {file}" in caplog.text)
    file.write_text(f"not a URL: {SECRET}")
    notifier.see(rollback())
    await eventually(lambda: f"what {file} holds must be one" in caplog.text)
    for path in ("old", "new"):
        file.write_text(target(kind, inbox, path)[kind] + "\n")
        notifier.see(rollback())
        await eventually(lambda path=path: inbox.bodies(f"/{path}"))


async def test_a_url_that_apprise_does_not_know_is_reported_at_the_start(notify, caplog):
    notify(ops={"namespaces": ["*"], "appriseUrl": f"nosuchservice://{SECRET}"})
    await eventually(lambda: "ops does not work: Apprise does not accept its URL" in caplog.text)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("", "exactly one of"),
        (f"appriseUrl: 'json://{SECRET}', webhookUrlFile: url", "exactly one of"),
        (f"webhookUrl: 'ftp://{SECRET}'", "http or https URL"),
        (f"webhookUrl: 'http://[{SECRET}'", "http or https URL"),
        (f"appriseUrl: {SECRET}", "one Apprise URL"),
        ("webhookUrlFile: url, transitions: [Rollback]", "RolledBack"),
    ],
)
def test_a_bad_target_is_refused_without_quoting_it(tmp_path, settings, advice):
    file = tmp_path / "config.yaml"
    file.write_text(f"nats: {NATS}\nnotifications: {{ops: {{namespaces: [a], {settings}}}}}")
    with pytest.raises(ConfigurationError, match=f"notifications.ops.*{advice}") as refusal:
        load_connections(file)
    assert SECRET not in str(refusal.value)


def test_apprise_is_not_imported_until_it_is_needed():
    check = "import sys, rollout_operator.notifying; sys.exit('apprise' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, timeout=120)
