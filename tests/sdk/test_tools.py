"""What `@tool` runs, and what it does not."""

import inspect
import os
import subprocess
import sys
import typing
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentrollout import contract, tool


class Shop:
    def __init__(self):
        self.done = []

    @tool(writes=False)
    def look(self, order):
        return f"order {order}"

    @tool
    def email(self, text: str, *, urgent: bool = False) -> str:
        """Write to the customer."""
        self.done.append(text)
        return "sent"

    @tool(stub=lambda _, amount: -amount)
    async def refund(self, amount: int) -> int:
        """Pay back."""
        self.done.append(amount)
        return amount


@pytest.fixture
def shadow(monkeypatch):
    monkeypatch.setenv(contract.ENV_TRACK, "shadow")


@pytest.mark.parametrize("track", [None, "", "stable", "canary"])
async def test_in_production_every_tool_runs(monkeypatch, track):
    monkeypatch.delenv(contract.ENV_TRACK, raising=False)
    if track is not None:
        monkeypatch.setenv(contract.ENV_TRACK, track)
    shop = Shop()
    assert (shop.look(1), shop.email("hi"), await shop.refund(5)) == ("order 1", "sent", 5)
    assert shop.done == ["hi", 5]


@pytest.mark.parametrize("track", ["shadow", "control", "check", "drill", "Stable"])
async def test_on_any_other_track_no_write_runs_even_outside_a_task(monkeypatch, track):
    monkeypatch.setenv(contract.ENV_TRACK, track)
    shop = Shop()
    with ThreadPoolExecutor() as threads:
        assert threads.submit(shop.email, "hi").result() is None
    assert (shop.look(1), await shop.refund(amount=5)) == ("order 1", -5)
    assert shop.done == []


def test_a_pod_stays_isolated_when_its_environment_is_overwritten():
    script = "import os, agentrollout; os.environ.clear(); agentrollout.tool(print)('written')"
    environment = os.environ | {contract.ENV_TRACK: "shadow"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b""


async def answer():
    return "answer"


def pages():
    yield 1


@pytest.mark.usefixtures("shadow")
async def test_a_stub_may_be_a_value_or_async():
    async def write():
        return "written"

    assert await tool(stub={"ok": True})(write)() == {"ok": True}
    assert await tool(stub=answer)(write)() == "answer"


@pytest.mark.usefixtures("shadow")
def test_a_write_with_wrong_arguments_fails_as_in_production():
    with pytest.raises(TypeError, match="text"):
        Shop().email()


def test_frameworks_see_the_function_as_it_was_written():
    email, refund = Shop().email, Shop().refund
    assert (email.__name__, email.__doc__) == ("email", "Write to the customer.")
    assert str(inspect.signature(email)) == "(text: str, *, urgent: bool = False) -> str"
    assert typing.get_type_hints(refund) == {"amount": int, "return": int}
    assert [inspect.iscoroutinefunction(f) for f in (email, refund)] == [False, True]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("refund", {}, "takes a function, not a str"),
        (staticmethod(answer), {}, "directly above `def`"),
        (answer, {"writes": None}, "writes must be True or False"),
        (answer, {"writes": False, "stub": 1}, "takes no stub"),
        (answer, {"name": ""}, "needs a name"),
        (pages, {}, "pages is a generator"),
        (pages, {"writes": False, "fail_safe": True}, "Only a tool that returns can fail safe"),
        (len, {"stub": answer}, "len is not async"),
    ],
)
def test_a_wrong_use_is_named(function, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tool(function, **options)
