"""Core NATS: every part as its own user, with the permissions that docs/core-nats.md lists."""

import asyncio
import contextlib
import itertools
import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import nats
import pytest
from nats.errors import NoRespondersError

from agentrollout import Result, contract
from nats_fixtures import on_oldest_and_newest
from nats_rig import NAMES, SUBJECT, Rig, connection_to
from rollout_api.shadow import Shadow
from rollout_api.spec import Tasks
from rollout_backends.claims import Claims, Source
from rollout_backends.core import CoreLanes, core_origin, router_answers
from rollout_backends.errors import RefusedError
from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_backends.routes import CoreRoute, Route, Share
from rollout_backends.shadow.collecting import Run
from rollout_backends.shadow.history import ensure_history
from rollout_cli.plugin.nats_permissions import core_permissions
from rollout_sandbox.nats_server import NatsServer
from shadow_rig import ShadowRig
from waiting import eventually

MANUAL = Path(__file__).parents[2] / "docs" / "core-nats.md"
PATTERN, QUEUE = "tasks.acme.*", "support"
REVISIONS = {"stable": "old", "canary": "new", "shadow": "new", "control": "old"}
PERMISSIONS = core_permissions("acme", "support", PATTERN)


def tasks_on(subject, timeout=60):
    core = {"subject": subject, "queue": QUEUE}
    return Tasks.model_validate({"core": core, "timeout": f"{timeout}s"})


class Core:
    """The test is the operator, and `admin` is the producer."""

    def __init__(self, server, admin, operator):
        self.server, self.admin, self.operator = server, admin, operator
        self.lanes = CoreLanes(operator.jetstream, NAMES)
        self.connection = connection_to(server.url).model_copy(
            update={"subjects": ("tasks.{namespace}.>", "answers.{namespace}.>")}
        )

    def url(self, user):
        return self.server.url.replace("//", f"//{user}:secret@")

    async def set_up(self, timeout=60, shadow=None):
        self.timeout, tasks = timeout, tasks_on(PATTERN, timeout)
        self.origin = core_origin(tasks, self.connection, "acme")
        await self.lanes.ensure(self.origin, shadow=shadow)

    async def route(self, weight=0, *, pods=1, fed=(), **fields):
        now = datetime.now(UTC)
        share = Share(attempt=1, salt="s", weight=weight, pods=1, lease_seconds=600, renewed_at=now)
        route = Route(
            stream=PATTERN,
            consumer=QUEUE,
            delivery="Core",
            core=CoreRoute(timeout_seconds=self.timeout, fed_tracks=fed),
            allowed_subjects=self.origin.allowed_subjects,
            stable_pods=pods,
            canary=share if weight else None,
            **fields,
        )
        await self.operator.routes.write(NAMES, route, 1)

    def start_router(self):
        return self.admin.start_router(self.url("router"))

    async def start_agent(self, track, work=None, *, reports=True, concurrency=64):
        async def handle(task):
            result = await work(task) if work else None
            task.respond(task.data, {"Track": track})
            return result

        environment = {
            contract.ENV_SUBJECT: NAMES.deliver_subject(track),
            contract.ENV_QUEUE: track,
            contract.ENV_TRACK: track,
        }
        if reports:
            subject = NAMES.results_subject(track, REVISIONS[track])
            environment[contract.ENV_RESULTS_SUBJECT] = subject
        url = self.url("shadow" if track == "control" else track)
        agent = self.admin.start_agent(
            None, handle, environment=environment, url=url, concurrency=concurrency
        )
        await eventually(lambda: self.lanes.has_subscriber(track))
        return agent

    async def serve(self, weight=0, work=None, *, reports=True, **route):
        stable = await self.start_agent("stable", work, reports=reports)
        await self.route(weight, **route)
        self.stop_router = self.start_router()
        await self.answered_by("stable")
        return stable

    async def answered_by(self, track):
        async def is_answered():
            with contextlib.suppress(NoRespondersError):
                return (await self.ask(b"ready?")).headers["Track"] == track

        await eventually(is_answered)

    async def ask(self, data=b"{}", **headers):
        return await self.requester.request(SUBJECT, data, 20, headers=headers or None)

    async def in_hand(self, count, track="stable"):
        async def shows():
            return (await self.lanes.read(track)).in_hand == count

        await eventually(shows, what=f"{count} tasks in {track}'s hands")

    async def has_had(self, track, count):
        return (await self.lanes.read(track)).deliveries == count

    async def tallies(self):
        stored = await self.admin.messages(NAMES.results_stream, NAMES.tally_subject)
        tallies = [json.loads(message.data) for message in stored]
        return {n: sum(t.get(n, 0) for t in tallies) for n in ("stable", "canary", "withheld")}

    @contextlib.asynccontextmanager
    async def traffic(self):
        """Yields the tracks that have answered. At the end each request has exactly one answer."""
        client, tracks, answers, sent = self.requester, [], Counter(), []

        async def note(answer):
            answers[answer.data] += 1
            tracks.append((answer.headers or {}).get("Track"))

        async def send():
            for number in itertools.count():
                sent.append(b"%d" % number)
                await client.publish(SUBJECT, sent[-1], inbox.subject)
                await asyncio.sleep(0.002)

        inbox = await client.subscribe(client.new_inbox(), cb=note)
        sending = asyncio.create_task(send())
        try:
            yield tracks
        finally:
            sending.cancel()
        await eventually(lambda: len(tracks) >= len(sent), what="an answer to every request")
        assert answers == Counter(sent)


@pytest.fixture
async def core(tmp_path, release):
    stable = PERMISSIONS[PERMISSIONS.index("STABLE_USER") : PERMISSIONS.index("SHADOW_USER")]
    canary = stable.replace("STABLE", "CANARY").replace("stable", "canary")
    users = "".join(
        f"{{user: {user}, password: secret, permissions: ${user.upper()}_USER}}\n"
        for user in ("operator", "router", "stable", "canary", "shadow", "drills")
    )
    accounts = f"""accounts {{
      AGENTS {{
        jetstream: enabled, exports: [{{service: "{PATTERN}"}}]
        users: [{users} {{user: admin, password: secret}}]
      }}
      OTHER {{
        imports: [{{service: {{account: AGENTS, subject: "{PATTERN}"}}}}]
        users: [{{user: other, password: secret}}]
      }}
    }}"""
    with NatsServer(tmp_path, release, PERMISSIONS + canary + accounts) as server:
        admin, operator = (
            server.url.replace("//", f"//{u}:secret@") for u in ("admin", "operator")
        )
        async with (
            await nats.connect(admin) as requester,
            await nats.connect(operator) as plain_operator,
            Rig(admin) as rig,
            Rig(operator) as own,
        ):
            core = Core(server, rig, own)
            core.requester, core.plain_operator = requester, plain_operator
            await core.set_up()
            yield core
    assert "Violation" not in server.process.log_path.read_text()


async def comes_to(tracks, *expected):
    """Waits until just these have given the latest answers."""
    start = len(tracks)
    await eventually(lambda: len(tracks) > start + 60 and set(tracks[-60:]) == set(expected))


def test_the_docs_list_the_permissions_that_these_tests_run_on():
    assert re.findall(r"```\n(OPERATOR_USER.*?)```", MANUAL.read_text("utf-8"), re.S) == [
        PERMISSIONS
    ]


@on_oldest_and_newest
async def test_every_request_is_answered_once_through_all_that_is_normal(core):
    async def work(_):
        await asyncio.sleep(0.05)

    async def answer_as_old_pod(task):
        task.respond(task.data, {"Track": "old"})

    options = {"subject": PATTERN, "queue": QUEUE, "concurrency": 64}
    old = core.admin.start_agent(None, answer_as_old_pod, **options)
    await core.answered_by("old")
    async with core.traffic() as tracks:
        await core.route()
        stop_first_router = core.start_router()
        await eventually(lambda: router_answers(core.operator.client, NAMES))
        await comes_to(tracks, "old")  # With no stable pod, the router stays out of the group.
        stable = await core.start_agent("stable", work)
        await comes_to(tracks, "old", "stable")
        await old.stop()
        await core.route(50)
        await comes_to(tracks, "stable")  # The canary has no subscriber.
        canary = await core.start_agent("canary", work)
        await comes_to(tracks, "stable", "canary")
        core.start_router()
        await core.route(100)
        await comes_to(tracks, "canary")
        await core.route(0)
        await comes_to(tracks, "stable")
        await core.route(50)
        await comes_to(tracks, "stable", "canary")
        await stop_first_router()
        await canary.stop()
        promoted = await core.start_agent("stable", work)
        await eventually(lambda: promoted.tasks)
        await stable.stop()
        await comes_to(tracks, "stable")
    await core.in_hand(0)
    await core.in_hand(0, "canary")


@on_oldest_and_newest
async def test_with_nobody_to_serve_it_a_requester_is_told_and_service_resumes(core):
    stable = await core.serve()
    await stable.stop()
    for _ in range(3):  # By the router at first, and then by NATS.
        with pytest.raises(NoRespondersError):
            await core.ask()
    stable = await core.start_agent("stable")
    await core.answered_by("stable")
    assert {task.data for task in stable.tasks} == {b"ready?"}


async def test_ids_keys_and_subjects_arrive_and_the_tallies_are_true(core):
    stable = await core.serve(50, id_header="Id", sticky_header="Chat")
    await asyncio.gather(*(core.ask() for _ in range(40)))
    canary = await core.start_agent("canary")
    await core.answered_by("canary")
    asked = [{"Id": f"t{n}", "Chat": f"c{n % 20}"} for n in range(100)]
    answers = await asyncio.gather(*(core.ask(**headers) for headers in asked))
    pairs = {(h["Chat"], a.headers["Track"]) for h, a in zip(asked, answers, strict=True)}
    assert (len(pairs), {track for _, track in pairs}) == (20, {"stable", "canary"})
    given = stable.tasks + canary.tasks
    assert len({task.id for task in given}) == len(given)
    assert {task.id for task in given} >= {headers["Id"] for headers in asked}
    assert {task.subject for task in given} == {SUBJECT}

    async def counted():
        tallies = await core.tallies()
        return tallies["stable"] + tallies["canary"] >= len(given) and tallies

    tallies = await eventually(counted)
    assert (tallies["stable"], tallies["canary"]) == (len(stable.tasks), len(canary.tasks))
    assert 0 < tallies["withheld"] <= sum(not t.id.startswith("t") for t in stable.tasks)
    for track in ("stable", "canary"):
        await eventually(partial(core.has_had, track, tallies[track]))


@on_oldest_and_newest
@pytest.mark.parametrize("reports", [True, False])
async def test_tasks_show_as_in_hand_and_a_stopping_router_stays_for_answers(core, reports):
    finish = asyncio.Event()

    async def work(task):
        if task.data == b"slow":
            await finish.wait()

    await core.serve(work=work, reports=reports)
    asking = asyncio.gather(*(core.ask(b"slow") for _ in range(3)))
    await core.in_hand(3)
    assert await core.lanes.stored() == 3
    stopping = asyncio.create_task(core.stop_router())

    async def has_left():
        with contextlib.suppress(NoRespondersError):
            return not await core.ask()
        return True

    await eventually(has_left)
    finish.set()
    assert [answer.data for answer in await asking] == [b"slow"] * 3
    await stopping
    await core.in_hand(0)


@on_oldest_and_newest
async def test_answers_reach_inboxes_other_accounts_and_allowed_subjects_only(core):
    stable = await core.serve()
    async with await nats.connect(core.url("other")) as other:
        assert (await other.request(SUBJECT, b"afar", 20)).data == b"afar"
    forbidden = ("tasks.other.new", NAMES.tally_subject, "$KV.agentrollout_routes.acme.support")
    for reply in ("", *forbidden):
        await core.requester.publish(SUBJECT, b"unanswered", reply)
    # A publish to any of those would be a violation, which the fixture looks for.
    await core.ask()
    assert sum(task.data == b"unanswered" for task in stable.tasks) == 4


async def test_the_largest_task_is_served_and_a_failure_is_answered(core):
    async def work(task):
        if task.data == b"poison":
            raise ValueError

    stable = await core.serve(work=work)
    largest = b"x" * core.requester.max_payload
    assert "max_payload" in (await core.ask(largest)).headers["Nats-Service-Error"]
    assert stable.tasks[-1].data == largest
    assert (await core.ask(b"poison")).headers["Nats-Service-Error-Code"] == "500"
    await core.ask()
    assert sum(task.data == b"poison" for task in stable.tasks) == 1


async def start_shadow(core, timeout=60, **settings):
    shadow = Shadow(method="Threshold", **settings)
    await core.set_up(timeout, shadow)
    await ensure_history(core.operator.jetstream, NAMES, core.origin, shadow)
    run = Run("uid/1", shadow, core.origin, timedelta(seconds=timeout))
    await core.serve(history_rate=1, fed=("shadow",))
    return ShadowRig(core.admin, JetStream(core.plain_operator), run)


@on_oldest_and_newest
async def test_a_shadow_replays_within_its_concurrency_and_answers_nobody(core):
    running, most, finish = set(), [], asyncio.Event()

    async def work(task):
        running.add(task.id)
        most.append(len(running))
        await finish.wait()
        running.remove(task.id)
        return Result()

    feed = await start_shadow(core, concurrency=3, replay=1000)
    given = await core.requester.subscribe(NAMES.deliver_subject("shadow"))
    async with core.traffic() as tracks:
        await eventually(lambda: len(tracks) > 10)
        assert not (await feed.collect()).lanes["shadow"].waiting_pulls
        shadow = await core.start_agent("shadow", work)
        await feed.until(lambda found: len(running) == 3 and found.lanes["shadow"].queued > 10)
    finish.set()
    progress = await feed.judged(len(tracks) + 1)
    assert (max(most), set(tracks), shadow.tasks[0].data) == (3, {"stable"}, b"ready?")
    assert not any(dict(progress.irregularities).values())
    assert "_INBOX" not in (await given.next_msg(20)).reply
    records = await core.admin.messages(NAMES.results_stream, NAMES.results_subject("shadow", "*"))
    assert json.loads(records[0].data)["writing_tools"] == ["respond"]


async def test_a_copy_that_is_never_answered_is_given_twice_and_is_a_failure(core):
    feed = await start_shadow(core, timeout=0.1, replay=1)
    silent = await core.requester.subscribe(NAMES.deliver_subject("shadow"), "shadow")
    await feed.until(lambda found: found.irregularities.unanswered == 1)
    copies = [await silent.next_msg(20) for _ in range(2)]
    assert [copy.headers.get(contract.HEADER_DELIVERY) for copy in copies] == [None, "2"]
    assert not silent.pending_msgs


@pytest.mark.parametrize(
    ("subject", "cause"),
    [("tasks.*.new", "may not use"), (">", "first token"), ("agentrollout.acme.>", "first token")],
)
def test_a_subject_that_is_not_the_namespaces_is_refused(subject, cause):
    allowed = {"subjects": ("tasks.{namespace}.>",)}
    connection = connection_to("nats://127.0.0.1").model_copy(update=allowed)
    with pytest.raises(RefusedError, match=cause):
        core_origin(tasks_on(subject), connection, "acme")


async def test_two_rollouts_share_a_queues_name_only_on_subjects_that_are_apart(rig):
    async def has_ended(_):
        return False

    holders = []
    for name, subject in (("a", "tasks.a.*"), ("b", "tasks.b.*"), ("c", "tasks.*.new")):
        claims = Claims(rig.jetstream, Names("acme", name), Source.of(tasks_on(subject)))
        holders.append((await claims.take(1, has_ended)).rollout)
    assert holders == ["a", "b", "a"]
