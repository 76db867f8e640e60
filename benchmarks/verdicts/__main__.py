"""How often each rule gives a wrong verdict, and how soon it gives one. Prints Markdown."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.verdicts import comparison, forecasts, quiet, shadow, targets, trials
from benchmarks.verdicts.scenarios import RATES, Scenario, scenarios
from rollout_cli.errors import InputError

_SECTIONS: dict[str, Callable[[argparse.Namespace, Executor], str]] = {
    "shadow": lambda asked, pool: shadow.report(asked.runs, asked.seed, asked.recorded, pool.map),
    "quiet": lambda asked, pool: quiet.report(asked.runs, asked.seed, pool.map),
    "forecasts": lambda _, pool: forecasts.report(mapper=pool.map),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        known = scenarios(options.recorded)
    except InputError as error:
        parser.error(str(error))
    if options.list:
        print(*(scenario.name for scenario in known), *_SECTIONS, sep="\n")
        return
    for part in options.only or ():
        if part not in _SECTIONS and not any(part in scenario.name for scenario in known):
            parser.error(f"no scenario has {part!r} in its name: see --list")
    if chosen := _chosen(known, options):
        runs = sum(scenario.runs * len(scenario.rates) for scenario in chosen)
        print(f"Simulating {runs:,} canaries under each rule.", file=sys.stderr)
        _report(trials.run(chosen, options.rules, options.seed, options.jobs), options)
    for name, section in _SECTIONS.items():
        if not options.only or name in options.only:
            with ProcessPoolExecutor(options.jobs) as pool:
                print(f"## {name.capitalize()}\n\n{section(options, pool)}\n", flush=True)


def _report(done: trials.Trials, options: argparse.Namespace) -> None:
    print(f"## Targets\n\n{targets.targets(done)}\n")
    print(f"## Side by side\n\n{comparison.side_by_side(done)}\n")
    print(f"## Every scenario\n\n{comparison.every_scenario(done)}\n", flush=True)
    if options.plot:
        from benchmarks.verdicts import plot

        plot.draw(done, options.plot)


def _chosen(known: Sequence[Scenario], options: argparse.Namespace) -> list[Scenario]:
    parts = [part for part in options.only or [""] if part not in _SECTIONS]
    return [
        replace(own, runs=options.runs or own.runs, rates=tuple(options.rates or own.rates))
        for own in known
        if any(part in own.name for part in parts)
    ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    add, rules = parser.add_argument, list(trials.RULES)
    add("--only", nargs="+", metavar="NAME", help="sections, or parts of scenarios' names")
    add("--list", action="store_true", help="print the names, and run nothing")
    add("--runs", type=_at_least(1, int), help="of each scenario at each rate, in place of its own")
    add("--rates", nargs="+", type=_at_least(0.01, float), help=f"tasks a minute, such as {RATES}")
    add("--rules", nargs="+", choices=rules, default=rules)
    add("--seed", type=_at_least(0, int), default=0)
    add("--jobs", type=_at_least(1, int), default=os.cpu_count() or 1, help="processes")
    add("--recorded", type=Path, metavar="DIR", help="also resample the .jsonl records in here")
    add("--plot", type=Path, metavar="FILE", help="write the plot, as .svg or .png")
    return parser


def _at_least(least: float, parse: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := parse(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be a number from {least} up")
        return value

    return number


if __name__ == "__main__":
    main()
