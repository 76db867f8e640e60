import json

import pytest

from benchmarks.verdicts.__main__ import main
from benchmarks.verdicts.figures import mean, share
from benchmarks.verdicts.targets import standing

SMALL = ["--runs", "2", "--rates", "5", "50", "--jobs", "1"]


def test_a_seed_gives_the_same_tables_and_plot_on_any_number_of_cores(tmp_path, capsys):
    def run(*more):
        plot = tmp_path / "plot.svg"
        main([*SMALL, "--only", "base: outage", "base: errors x5", "--plot", str(plot), *more])
        return capsys.readouterr().out, plot.read_bytes()

    first = run()
    assert "| base: outage | 50 | 2 | 100 | 0 |" in first[0]
    assert first == run("--jobs", "2") != run("--seed", "1")


def test_records_are_resampled_for_the_metrics_that_they_have(tmp_path, capsys):
    records = ({"task_id": n, "outcome": "completed", "duration_ms": 900 + n} for n in range(50))
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/runs.jsonl").write_text("\n".join(map(json.dumps, records)))
    main([*SMALL, "--recorded", str(tmp_path), "--only", "recorded", "--rules", "sequential"])
    printed = capsys.readouterr().out
    assert "| recorded mine: identical | 50 | 2 | 0 | 100 |" in printed
    assert "| recorded mine: duration +50% | 50 | 2 | 100 | 0 |" in printed
    assert "tokens +40%" not in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--only", "nothing"], "no scenario has 'nothing'"),
        (["--rates", "0"], "must be a number from 0.01 up"),
        (["--recorded", "missing"], "missing: is not a folder that holds"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, cause, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("events", "result"), [(2, "met"), (3, "unresolved at 5"), (8, "**missed** at 5")]
)
def test_a_figure_past_its_target_is_never_called_met(events, result):
    figures = {5: share([n < events for n in range(200)]), 50: share([False] * 200)}
    assert standing(figures, 0.01) == result


def test_figures_say_how_sure_they_are():
    assert share([n < 10 for n in range(100)]).text == "10% (5.5-17.4; 100)"
    assert mean([90, 110]).text == "100 ± 10 (2)"
