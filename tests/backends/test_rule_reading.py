"""Rules are applied as records are read, a little at a time."""

import dataclasses
import json
from datetime import UTC, datetime

from benchmarks.refunds import INSPECTOR, limits_of
from nats_rig import NAMES, REVISIONS
from rollout_api.evidence import Sums
from rollout_api.metrics import RULE_VIOLATIONS
from rollout_api.stores import FirestoreStore
from rollout_backends import results
from rollout_backends.results import Results, Window
from rollout_backends.shadow import ledger
from rollout_backends.stores.documents import Layout
from rule_trials import KEPT, PAID
from shadow_rig import shadow_rig

CUSTOM = tuple(limits_of().custom_definitions())


async def report(rig):
    await rig.set_up()
    for number, (track, record) in enumerate(
        [("stable", KEPT), ("canary", KEPT), ("canary", PAID)]
    ):
        fields = record.model_dump() | {"task_id": number}
        subject = NAMES.results_subject(track, REVISIONS[track])
        await rig.jetstream.request(subject, json.dumps(fields).encode())


async def read(rig, sequence=0, *, with_records):
    window = Window(1, *REVISIONS.values(), sequence, datetime.now(UTC), CUSTOM, INSPECTOR)
    return await Results(rig.jetstream, NAMES).read(window, with_records=with_records)


async def test_beside_prometheus_records_give_only_the_violations(rig):
    await report(rig)
    canary = (await read(rig, with_records=False)).reported.canary
    assert (canary.tasks, canary.rules.records) == (0, 2)
    assert canary.sums == {RULE_VIOLATIONS: Sums(count=2, total=1)}


async def test_slow_rules_end_a_look_early_and_lose_nothing(rig, monkeypatch):
    monkeypatch.setattr(results, "RULE_SECONDS_A_LOOK", 1e-9)
    await report(rig)
    sequence, violations = 0, []
    for _ in range(3):
        reading = await read(rig, sequence, with_records=True)
        sequence, stage = reading.sequence, reading.reported
        violations.append((stage.stable + stage.canary).of(RULE_VIOLATIONS))
    assert violations == [Sums(count=1), Sums(count=1), Sums(count=1, total=1)]


async def test_slow_rules_count_each_of_a_shadows_records_once(rig, monkeypatch):
    monkeypatch.setattr(ledger, "RULE_SECONDS_AT_ONCE", 0)
    async with shadow_rig(rig) as feed:
        feed.run = dataclasses.replace(feed.run, custom=CUSTOM, inspector=INSPECTOR)
        await feed.collect()
        await feed.copy(*"abc")
        for track, record in (("stable", KEPT), ("control", KEPT), ("shadow", PAID)):
            await feed.report(track, *"abc", **record.model_dump(include={"output", "calls"}))
        progress = await feed.judged(3)
    sums = progress.tally.custom[RULE_VIOLATIONS]
    assert (sums.baseline, sums.shadow.total) == (Sums(count=3), 3)
    assert (progress.tokens, progress.irregularities.duplicate) == (60, 0)


def test_a_firestore_document_gives_the_rules_its_own_fields():
    store = FirestoreStore(production="a", shadow="b", fields={"calls": "trace.calls"})
    document = {
        "outcome": "completed",
        "output": PAID.output,
        "trace": {"calls": [{"name": "pay"}]},
    }
    assert INSPECTOR.inspect(Layout(store).to_record(document, "id")).violates
