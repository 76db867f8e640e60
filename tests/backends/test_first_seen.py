from rollout_backends.first_seen import FirstSeen


def test_it_remembers_the_newest_tasks_and_forgets_the_oldest():
    seen = FirstSeen(4000)
    assert all(seen.note(f"task {n}", n) == n for n in range(20_000))
    assert all(seen.note(f"task {n}", 30_000) == n for n in range(18_000, 20_000))
    assert all(seen.note(f"task {n}", 30_000) == 30_000 for n in range(1000))
    seen.clear()
    assert seen.note("task 19999", 1) == 1
