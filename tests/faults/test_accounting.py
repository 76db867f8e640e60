"""The accounting can fail."""

from collections import Counter

import pytest

from task_accounts import Account, as_markdown


def test_each_task_counts_once_and_one_that_is_nowhere_is_lost():
    found = {"dead_letters": {"b", "c"}, "waiting": {"d"}, "destroyed": {"a", "e"}}
    account = Account(frozenset("abcdef"), Counter("aabz"), **found)
    rows = 2 * [("A fault", "Pull", account.counts())]
    assert as_markdown(rows)[2] == "| A fault | Pull | 12 | 4 | 2 | 2 | 2 | 2 | 2 |"
    with pytest.raises(AssertionError, match=r"1 tasks were lost: \['f'\]"):
        account.assert_balanced()


def test_a_run_with_no_tasks_proves_nothing():
    with pytest.raises(AssertionError, match="no task was published"):
        Account(frozenset(), Counter()).assert_balanced()
