import pytest

from agentrollout import Task


@pytest.fixture
def task():
    return Task("id", b"", "tasks.new", {})


@pytest.mark.parametrize(
    ("data", "headers", "cause"),
    [({"a": 1}, None, "bytes or text, not dict"), (b"", {"A": "b\r\nC: d"}, "line break")],
)
def test_an_answer_that_cannot_be_sent_is_refused(task, data, headers, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        task.respond(data, headers)
    assert task.answer is None


def test_the_first_answer_stands(task):
    task.respond("é", {"Status-Code": 200})
    with pytest.raises(RuntimeError, match="already"):
        task.respond(b"again")
    assert task.answer == ("é".encode(), {"Status-Code": "200"})
