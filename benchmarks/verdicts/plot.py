"""The plot: both kinds of wrong verdict, and the time that a rollback takes, by traffic."""

import math
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter, StrMethodFormatter

from benchmarks.verdicts.changes import REGRESSIONS
from benchmarks.verdicts.scenarios import BASE
from benchmarks.verdicts.targets import minutes_to_rollback, promoted, rolled_back
from benchmarks.verdicts.trials import OURS, TITLES, Trials

# Told apart by shape as well, for those who cannot tell the colours.
_LOOKS = {
    OURS: ("#0072b2", "o"),
    "threshold": ("#777777", "s"),
    "window": ("#d55e00", "^"),
    "mann-whitney": ("#009e73", "D"),
}


def draw(trials: Trials, path: Path) -> None:
    """The same trials give the same bytes."""
    identical, regressions = trials.named(BASE, "identical"), trials.named(BASE, *REGRESSIONS)
    panels = (
        ("Identical versions rolled back", rolled_back, identical),
        ("Regressions promoted", promoted, regressions),
        ("Mean minutes to catch one", minutes_to_rollback, regressions),
    )
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "verdicts"}):
        figure = Figure(figsize=(9.6, 3.5), layout="constrained")
        for axes, (title, measure, scenarios) in zip(figure.subplots(1, 3), panels, strict=True):
            for rule in trials.rules:
                found = (measure(trials.of(scenarios, rate, rule)) for rate in trials.rates)
                colour, marker = _LOOKS[rule]
                axes.plot(
                    trials.rates,
                    [own.value if own else math.nan for own in found],
                    color=colour,
                    marker=marker,
                    linewidth=2.6 if rule == OURS else 1.2,
                    zorder=3 if rule == OURS else 2,
                    label=TITLES[rule] + (" (reimplemented)" if "style" in TITLES[rule] else ""),
                )
            axes.set_title(title, fontsize=10.5)
            axes.set(xscale="log", xlabel="Tasks a minute")
            axes.set_xticks(trials.rates, [f"{rate:g}" for rate in trials.rates])
            if measure is minutes_to_rollback:
                axes.set_yscale("log")
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
                axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            else:
                axes.set_ylim(-0.04, 1.04)
                axes.yaxis.set_major_formatter(PercentFormatter(1))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_minor_locator(NullLocator())
            axes.grid(axis="y", color="#e5e5e5")
            axes.spines[["top", "right"]].set_visible(False)
        legend = axes.get_legend_handles_labels()
        figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
