"""A handler run with no server, and what its record holds."""

import asyncio
import datetime
import enum
import io
import json
import threading
from dataclasses import dataclass, field
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr

from agentrollout import Result, Task, Worker, contract, tool
from agentrollout.contract import DETAILS, ResultRecord, ToolCall
from agentrollout.declarations import declaration_of, examining
from agentrollout.encoding import encode
from agentrollout.handling import handle


async def published(handler, data=b"{}", details=DETAILS):
    task = Task("1", data, "tasks", {}, state_prefix="check:")
    handled = await handle(handler, task, details=details)
    return ResultRecord.model_validate_json(encode(handled.record, contract.MAX_RECORD_BYTES))


class Shop:
    @tool
    def refund(self, order, amount=5, *items, config: "RunnableConfig" = None, **more):  # noqa: F821
        pytest.fail("A write ran in isolation.")

    @tool(writes=False)
    def empty(self, basket):
        basket.clear()


async def test_arguments_are_recorded_by_name_as_they_were_at_the_call():
    def handler(_):
        Shop().refund("A-1", config={"api_key": "secret"})
        Shop().refund("A-2", 7, "hat", why="torn")
        Shop().empty(["hat"])
        Shop().refund(amount=1)

    record = await published(handler)
    assert record.outcome == "errored"
    assert [(call.name, call.arguments) for call in record.calls] == [
        ("refund", {"order": "A-1", "amount": 5, "items": []}),
        ("refund", {"order": "A-2", "amount": 7, "items": ["hat"], "why": "torn"}),
        ("empty", {"basket": ["hat"]}),
        ("refund", {"amount": 1}),
    ]


class Login(BaseModel):
    user: str = "ann"
    password: SecretStr = SecretStr("secret")
    token: str = Field("secret", exclude=True)


@dataclass
class Database:
    port: int = 1
    password: str = field(default="secret", repr=False)


class Unreadable(dict):
    def items(self):
        raise RuntimeError


def looped():
    items = [1]
    items += [items, items]
    return items


@pytest.mark.parametrize(
    ("value", "recorded"),
    [
        (Login(), {"user": "ann", "password": None}),
        (Database(), {"port": 1}),
        ({1: (Decimal("2.5"), {True}), object(): 1}, {"1": [2.5, [True]]}),
        ([enum.Enum("Size", {"BIG": "big"}).BIG, datetime.date(2020, 1, 2)], ["big", "2020-01-02"]),
        ([1, OSError("secret"), b"\xff", float("nan"), Login], [1, None, None, None, None]),
        ("a\ud800", "a?"),
        (looped(), [1, None, None]),
        (Unreadable(), None),
    ],
    ids=range(8),
)
async def test_what_is_not_json_neither_leaks_nor_loses_the_call(value, recorded):
    look = tool(writes=False, name="look")(lambda value, n: None)
    record = await published(lambda _: look(value, 1))
    assert record.outcome == "completed"
    assert record.calls == (ToolCall(name="look", arguments={"value": recorded, "n": 1}),)


async def test_recording_does_not_use_up_an_argument():
    read = tool(writes=False, name="read")(lambda lines, file: [*lines, *file])
    record = await published(lambda _: Result(output=read(iter("a"), io.StringIO("b"))))
    assert record.output == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b'{"n": 1}', {"n": 1}),
        (b'\xef\xbb\xbf["\\ud800", NaN]', ["?", None]),
        (b"caf\xe9", "caf\ufffd"),
        (b"[" * 220 + b"]" * 220, json.loads("[" * 64 + "null" + "]" * 64)),
        (b"[" * 201 + b"]" * 201, None),
    ],
    ids=["json", "odd json", "text", "deep", "too deep only inside a record"],
)
async def test_any_payload_gives_a_record_that_can_be_read(data, expected):
    assert (await published(lambda _: None, data)).input == expected


@pytest.mark.parametrize("details", [(), ("input",), ("calls",), ("context",)])
async def test_a_detail_is_held_only_when_asked_for(details):
    def handler(task):
        Shop().refund("A-1")
        task.report(context="a passage")

    record = await published(handler, details=details)
    assert tuple(name for name in DETAILS if getattr(record, name) is not None) == details
    assert record.tools == ("refund",)


@pytest.mark.parametrize(
    ("result", "tools", "calls"),
    [
        (None, (), ()),
        (Result(tools=["own"]), ("own",), None),
        (Result(calls=[{"name": "own"}]), ("own",), (ToolCall(name="own"),)),
    ],
)
async def test_no_calls_is_said_only_when_it_is_known(result, tools, calls):
    record = await published(lambda _: result)
    assert (record.tools, record.calls) == (tools, calls)


async def test_reports_add_up_and_outlive_an_error():
    async def handler(task):
        task.report(context=["a", "b"], retries=2, model="small")
        task.report(context=iter(["b", "c"]), retries=0)
        task.report(model="large")
        raise RuntimeError

    record = await published(handler)
    assert (record.context, record.retries, record.model) == (("a", "b", "c"), 0, "large")


async def test_a_thread_that_hangs_times_out_and_does_not_delay_the_exit():
    finish, is_daemon = threading.Event(), []

    def handler(_):
        is_daemon.append(threading.current_thread().daemon)
        finish.wait(30)

    record, error, thread = await handle(handler, Task("1", b"", "tasks", {}), timeout=0.01)
    finish.set()
    await asyncio.wait_for(thread, 30)
    assert (record.outcome, type(error), is_daemon) == ("errored", TimeoutError, [True])


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [
        ((3, 3, 3, 3), {"calls", "output", "input"}),
        ((4, 4, 4, 4), {"calls", "output"}),
        ((6, 6, 6, 6), {"calls"}),
        ((1, 20, 1, 1), {"calls", "input", "context"}),
        ((20, 20, 20, 20), set()),
    ],
)
def test_an_oversized_record_keeps_the_most_useful_parts_that_fit(sizes, kept):
    calls, output, payload, context = ("x" * 1000 * size for size in sizes)
    parts = {"calls": [{"name": calls}], "output": output, "input": payload, "context": [context]}
    record = ResultRecord(task_id="1", outcome="failed", tools=["a"], **parts)
    sent = json.loads(encode(record, 10_000))
    assert (sent["outcome"], sent["tools"], sent.keys() & parts.keys()) == ("failed", ["a"], kept)


@pytest.mark.parametrize(
    "foreign",
    [
        {"calls": 3, "context": {"user": 1}, "retries": -1, "model": {"id": "small"}},
        {"calls": [{"name": "a"}, "b"], "context": ["a", None], "retries": [], "model": ""},
        {"calls": [{"name": "a", "arguments": "{}"}], "context": "a", "retries": 1e30},
    ],
)
def test_a_malformed_detail_is_dropped_by_itself(foreign):
    sound = {"task_id": "1", "outcome": "failed", "input": [{"any": "shape"}]}
    assert ResultRecord.model_validate_json(json.dumps(sound | foreign)) == ResultRecord(**sound)


def test_an_examined_agent_shows_its_tools_and_handler_and_needs_no_settings(monkeypatch):
    monkeypatch.delenv("NATS_URL", raising=False)
    monkeypatch.setenv(contract.ENV_TRACK, "check")
    with examining() as tools:
        divide = tool(name="divide", fail_safe=True)(lambda n: 1 / n)
        workers = [Worker(divide), Worker(divide)]
    tool(name="later")(lambda: None)

    [declared] = tools
    assert (declared.name, declared.writes, declaration_of(divide)) == ("divide", True, declared)
    assert [declared.function(2), declared.function(0)] == [0.5, {"error": "internal"}]
    assert [worker.handler for worker in workers] == [divide, divide]
    with pytest.raises(RuntimeError, match="Return it from build_agent"):
        workers[0].run()
    with pytest.raises(ValueError, match="Set NATS_URL"):
        Worker(divide)
