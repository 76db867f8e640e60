import json
import math
import random
from collections import Counter

import pytest

from rollout_evals.judging import prompts
from rollout_evals.judging.agreement import Confusion, kappa_with_error, wilson
from rollout_evals.judging.calibration import Calibration, CriterionCalibration, advisory_criteria
from rollout_evals.suites.loading import load_suite
from rollout_evals.suites.model import Criterion

POLITE = {"name": "polite", "rubric": "It is polite."}
JUDGE = {"model": "big", "criteria": [POLITE]}
# As version 1 wrote it. A change to the prompt makes every user's calibration stale: mean it.
STORED = {
    "version": 1,
    "criteria": {
        "polite": {
            "model": "big",
            "rubricDigest": "8b682eb4377cb67c6e48dc198d25b97abe573f7b135a6c9dcc8a994526bfc207",
            "promptDigest": "06b9934290b07285f80dfe5c7afe6cf6f9851fa64b10a83f03de099fdade81ac",
            "threshold": 0.7,
            "counts": {"truePasses": 8, "falsePasses": 2, "trueFails": 8, "falseFails": 2},
            "unanswered": 1,
        }
    },
}


def counted(true_passes, false_passes, false_fails, true_fails):
    return Confusion(**locals())


def advisory(judge, stored):
    files = {"gate.v2.yaml": json.dumps({"name": "Another name", "judge": judge})}
    if stored is not None:
        files["gate.v2.calibration.json"] = (
            stored if isinstance(stored, str) else json.dumps(stored)
        )

    def read(name):
        if name not in files:
            raise FileNotFoundError(name)
        return files[name].encode()

    return advisory_criteria(load_suite("gate.v2.yaml", read), read)


def with_counts(*cells):
    polite = STORED["criteria"]["polite"] | {"counts": counted(*cells).to_wire()}
    return STORED | {"criteria": {"polite": polite}}


def test_the_file_s_format_is_pinned():
    criterion = Criterion(**POLITE)
    measured = CriterionCalibration.of("big", criterion, counted(8, 2, 2, 8), unanswered=1)
    assert Calibration(version=1, criteria={"polite": measured}).to_wire() == STORED


@pytest.mark.parametrize(
    ("changes", "stored", "cause"),
    [
        ({}, STORED, None),
        ({}, "\ufeff" + json.dumps(STORED, indent=1).replace("\n", "\r\n"), None),
        ({"criteria": [POLITE | {"rubric": "It is polite.\n"}]}, STORED, None),
        ({}, None, "there is no gate.v2.calibration.json"),
        ({}, "<<<<<<< HEAD", "is damaged"),
        ({}, [], "is damaged"),
        ({}, STORED | {"version": 2}, "another version"),
        ({}, STORED | {"criteria": {}}, "no examples for it"),
        ({"model": "small"}, STORED, "stale: the model ('big' to 'small') changed"),
        ({"criteria": [POLITE | {"rubric": "Kind."}]}, STORED, "stale: the rubric changed"),
        ({"criteria": [POLITE | {"threshold": 0.5}]}, STORED, "the threshold (0.7 to 0.5) changed"),
        ({"minKappa": 0.61}, STORED, "kappa 0.60 is under judge.minKappa (0.61)"),
        ({}, with_counts(10, 0, 0, 9), "19 examples, and needs 20"),
        ({}, with_counts(50, 0, 0, 0), "0 examples labelled fail, and needs 5"),
        ({}, with_counts(4, 0, 0, 50), "4 examples labelled pass, and needs 5"),
        ({}, with_counts(90, 10, 0, 0), "kappa 0.00"),
    ],
)
def test_a_criterion_is_advisory_without_a_current_good_calibration(changes, stored, cause):
    found = advisory(JUDGE | changes, stored)
    assert cause in found["polite"] if cause else found == {}


def test_a_new_prompt_makes_it_stale(monkeypatch):
    monkeypatch.setattr(prompts, "_INSTRUCTIONS", "Grade it: {rubric}")
    assert "agentrollout's prompt changed" in advisory(JUDGE, STORED)["polite"]


@pytest.mark.parametrize(
    ("events", "trials", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0, 0.1611), (20, 20, 0.8389, 1)],
)
def test_wilson_s_interval_has_its_known_values(events, trials, low, high):
    found = wilson(events, trials)
    assert (found.low, found.high) == pytest.approx((low, high), abs=5e-5)


@pytest.mark.parametrize(
    ("cells", "kappa"),
    [
        ((20, 5, 10, 15), 0.4),
        ((45, 15, 25, 15), 0.1304),
        ((25, 35, 5, 35), 0.2593),
        ((0, 5, 5, 0), -1),
    ],
)
def test_kappa_has_its_known_values(cells, kappa):
    assert counted(*cells).kappa.value == pytest.approx(kappa, abs=5e-5)


@pytest.mark.parametrize("cells", [(20, 5, 10, 15), (70, 2, 19, 9)])
def test_kappa_s_error_is_that_of_the_delta_method(cells):
    kappa, error = kappa_with_error(*cells)
    nudged = ([cell + 1e-6 * (at == i) for i, cell in enumerate(cells)] for at in range(4))
    slopes = [(kappa_with_error(*each)[0] - kappa) / 1e-6 for each in nudged]
    variance = sum(cell * slope**2 for cell, slope in zip(cells, slopes, strict=True))
    assert error == pytest.approx(math.sqrt(variance), rel=1e-4)


@pytest.mark.parametrize("examples", [20, 50, 200])
@pytest.mark.parametrize(
    "shares",
    [(0.45, 0.05, 0.05, 0.45), (0.72, 0.06, 0.08, 0.14), (0.49, 0.01, 0.01, 0.49), (0.25,) * 4],
)
def test_the_intervals_cover_the_truth(examples, shares):
    chance, runs, covered = random.Random(1), Counter(), Counter()
    truths = {
        "kappa": kappa_with_error(*shares)[0],
        "agreement": shares[0] + shares[3],
        "false_pass_rate": shares[1] / (shares[1] + shares[3]),
    }
    for _ in range(1000):
        drawn = Counter(chance.choices(range(4), shares, k=examples))
        counts = counted(*(drawn[cell] for cell in range(4)))
        for name, truth in truths.items():
            if figure := getattr(counts, name):
                runs[name] += 1
                covered[name] += figure.low <= truth <= figure.high
    coverage = {name: covered[name] / runs[name] for name in truths}
    assert min(coverage.values()) >= 0.91, coverage
