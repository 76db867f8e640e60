"""Which of the user's consumers are refused, and that the fix in each message works."""

import pytest

from nats_fixtures import on_every_release
from nats_rig import PUSH, SOURCE, seconds
from rollout_api.connections import NatsConnection
from rollout_api.spec import JetStreamSource
from rollout_backends.errors import RefusedError
from rollout_backends.origin import Origin, inspect_origin


async def inspect(rig, source=SOURCE, subjects=(">",)):
    connection = NatsConnection(url=rig.url, namespaces=("*",), subjects=subjects)
    return await inspect_origin(rig.jetstream, source, connection, "acme")


async def refusal(rig, *arguments, **options):
    with pytest.raises(RefusedError) as caught:
        await inspect(rig, *arguments, **options)
    return f"{caught.value.reason}: {caught.value}"


@on_every_release
async def test_the_delivery_policy_is_read(rig):
    await rig.create_stream(subjects=["tasks.>"])
    limits = {"max_deliver": 4, "max_ack_pending": 50, "max_batch": 7, "max_expires": seconds(3)}
    backoff = (seconds(5), seconds(9))
    await rig.create_consumer(backoff=backoff, **limits)
    policy = limits | {"ack_wait": seconds(5), "backoff": backoff}
    assert await inspect(rig) == Origin("TASKS", "support", **policy)


@pytest.mark.parametrize(
    ("release", "fault", "advice", "fixed"),
    [
        ("default", {"deliver_subject": "push"}, "with a deliver_group", PUSH),
        ("default", PUSH | {"max_ack_pending": -1}, "between 2 and 10000", PUSH),
        ("default", PUSH | {"max_ack_pending": 10_001}, "between 2 and 10000", PUSH),
        ("default", {"ack_policy": "none"}, "Use ack_policy explicit", {}),
        ("default", {"ack_policy": "all"}, "Use ack_policy explicit", {}),
        ("default", {"inactive_threshold": seconds(60)}, "no inactive_threshold", {}),
        ("default", {"max_deliver": 1}, "Set it to 2 or more", {"max_deliver": 2}),
        ("default", {"headers_only": True}, "Turn headers_only off", {}),
        (
            "newest",
            {"priority_groups": ["a"], "priority_policy": "overflow"},
            "Use a consumer without them",
            {},
        ),
    ],
)
async def test_a_consumer_that_cannot_be_served_is_refused_with_its_fix(rig, fault, advice, fixed):
    await rig.create_stream(subjects=["tasks.>"])
    await rig.create_consumer(**fault)
    message = await refusal(rig)
    assert message.startswith("SourceUnsupported: Consumer support on stream TASKS")
    assert advice in message

    await rig.jetstream.call("CONSUMER.DELETE.TASKS.support")
    await rig.create_consumer(**fixed)
    assert (await inspect(rig)).consumer == "support"


async def test_an_ordered_consumer_needs_the_users_word(rig):
    await rig.create_stream(subjects=["tasks.>"])
    await rig.create_consumer(max_ack_pending=1)
    assert "ignoreOrder: true" in await refusal(rig)
    origin = await inspect(rig, SOURCE.model_copy(update={"ignore_order": True}))
    assert origin.max_ack_pending == 1


@on_every_release
async def test_what_is_missing_is_named(rig):
    assert (await refusal(rig)).startswith("SourceNotFound: Stream TASKS does not exist")
    await rig.create_stream(subjects=["tasks.>"])
    assert (await refusal(rig)).startswith("SourceNotFound: Consumer support on stream TASKS")


async def test_a_lane_is_not_a_source(rig):
    await rig.set_up()
    lane = JetStreamSource(stream="agentrollout_acme_support_lanes", consumer="stable")
    assert (await refusal(rig, lane)).startswith("SourceNotAllowed: Stream agentrollout_acme")


OWN = {"subjects": ["tasks.acme.>"]}
SHARED = {"subjects": ["tasks.>"]}


@pytest.mark.parametrize(
    ("stream", "consumer"),
    [
        (SHARED, {}),
        (SHARED, {"filter_subject": "tasks.*.new"}),
        (SHARED, {"filter_subjects": ["tasks.acme.new", "tasks.other.new"]}),
        (OWN | {"sources": [{"name": "OTHER"}]}, {}),
        (OWN | {"subject_transform": {"src": "tasks.acme.>", "dest": "tasks.other.>"}}, {}),
        ({"mirror": {"name": "OTHER"}}, {}),
    ],
)
async def test_a_consumer_that_reaches_past_its_namespace_is_refused(rig, stream, consumer):
    fence = ("tasks.{namespace}.>",)
    await rig.create_stream(**stream)
    await rig.create_consumer(**consumer)
    message = await refusal(rig, subjects=fence)
    assert message.startswith("SourceNotAllowed")
    assert "Narrow its filter" in message

    await rig.jetstream.call("CONSUMER.DELETE.TASKS.support")
    await rig.create_consumer(filter_subject="tasks.acme.>")
    assert (await inspect(rig, subjects=fence)).stream == "TASKS"
