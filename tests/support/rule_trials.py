"""Evidence on the refund rules, from so many results of each sort."""

from benchmarks.refunds import INSPECTOR, limits_of, record
from rollout_analyzers import shadow
from rollout_analyzers.staging import StageBuilder
from rollout_api.shadow import ShadowRules

KEPT, PAID, RUDE = record(), record(pays=True), record(rude=True)


def stage_of(stable, canary, inspector=INSPECTOR):
    """Each track is a list of a record and how often it comes."""
    builder = StageBuilder(limits_of(inspector).custom_definitions())
    for track, results in (("stable", stable), ("canary", canary)):
        for result, count in results:
            inspection = inspector.inspect(result)
            for _ in range(count):
                builder.add(track, result, None, inspection)
    return builder.build()


def tally_of(pairs, rules=None, inspector=INSPECTOR, start=None):
    """Each is the baseline's record, the shadow's, and how often they come."""
    custom = limits_of(inspector).custom_definitions()
    pairing = shadow.Pairing(rules or ShadowRules(), start, custom, inspector)
    for before, after, count in pairs:
        baseline, candidate = pairing.answer(before), pairing.answer(after)
        for _ in range(count):
            pairing.add("task", baseline, candidate, baseline)
    return pairing.tally()
