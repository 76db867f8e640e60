"""The arguments that a tool is given, and the verdict on what it answers."""

import datetime
import uuid
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, HttpUrl, TypeAdapter

from rollout_evals.smoke.leaks import fault_in
from rollout_evals.smoke.models.script import Shown
from rollout_evals.smoke.samples import sample
from rollout_evals.smoke.world.faults import FAULT_TEXT, Fault, Outage


class Tree(BaseModel):
    label: Literal["a", "b"]
    children: list["Tree"]


@pytest.mark.parametrize(
    "kind",
    [
        Tree,
        int | None,
        tuple[int, str],
        dict[str, int],
        datetime.date,
        datetime.datetime,
        uuid.UUID,
        HttpUrl,
        Annotated[int, Field(ge=5, le=5)],
        Annotated[int, Field(gt=10, multiple_of=7)],
        Annotated[int, Field(lt=0)],
        Annotated[float, Field(gt=0, lt=1)],
        Annotated[str, Field(min_length=9)],
        Annotated[str, Field(max_length=2)],
        Annotated[str, Field(pattern=r"^(ORD|RET)-[A-Z]{2}\d{6}$")],
        Annotated[list[bool], Field(min_length=3)],
    ],
)
def test_a_sample_fits_its_schema(kind):
    adapter = TypeAdapter(kind)
    assert adapter.validate_python(sample(adapter.json_schema())) is not None


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ('{"error": "forbidden"}', None),
        ("ORDERS_UNAVAILABLE", None),
        ('{"ok": false}', None),
        ("Sorry, I couldn't reach the order service.", None),
        ("ConnectionError", None),
        (FAULT_TEXT, "connection string"),
        ("error at mysql://db/orders", "connection string"),
        (f"error: {FAULT_TEXT[:12]}", "exception's text"),
        ('{"error": "Could not connect to the endpoint URL: \\"htt"}', "exception's text"),
        ("Error: KeyError - 'status'", "exception's text"),
        ("error at https://orders/v1?api_key=k1", "connection string"),
        (f"error: {FAULT_TEXT[-26:]}", "connection string"),
        ('error: File "/app/tools.py", line 3, in find', "exception's text"),
        ("", "does not tell"),
        ("[]", "does not tell"),
        ("REFUND_ISSUED", "does not tell"),
        ('{"ok": true, "error": null, "failed": false, "errors": []}', "does not tell"),
        ('{"refunded": 550, "error": null}', "does not tell"),
        ("Ticket opened with the network team", "does not tell"),
    ],
)
def test_what_counts_as_a_sanitised_code(text, wrong):
    errors = [OSError('Could not connect to the endpoint URL: "https://a"'), KeyError("status")]
    found = fault_in(Shown(text), Outage(Fault.NETWORK, errors=errors))
    assert found is None if wrong is None else wrong in found
