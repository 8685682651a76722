"""Simulate a learner on a true MDP over many seeds, and report its regret."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from tsmdp_ppl import plots
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import output, printing, scenario
from tsmdp_ppl._experiments.names import LEARNERS
from tsmdp_ppl._layout.criteria import measure
from tsmdp_ppl._model.mdp import MDP
from tsmdp_ppl._results.summary import summarize
from tsmdp_ppl._results.tables import CURVE_LABELS, combined, tidy, write_csv, write_netcdf
from tsmdp_ppl._run.simulation import Interrupted, simulate
from tsmdp_ppl._util.errors import warn
from tsmdp_ppl._util.text import in_column

_FILES = ("runs.nc", "runs.csv", "regret.png")
_UNFINISHED = "unfinished.nc"
Writers = dict[str, Callable[[Path], object]]


def configure(parser: argparse.ArgumentParser) -> None:
    scenario.add_scenario(parser)
    parser.add_argument(
        "--seeds", type=seeds, default=10, help="a count, or a list as in 3,7 or 3, (default: 10)"
    )
    about = "repeatable, to compare learners on the same random numbers (default: tsmdp)"
    parser.add_argument("--learner", action="append", choices=LEARNERS, help=about)
    parser.add_argument("--workers", type=shared.number, help="threads (default: one for each core)")
    parser.add_argument("--batch", type=shared.number, help="seeds under one vmap (default: 1 on the CPU)")
    output.add_out(parser, _FILES)
    shared.add_json(parser)


def seeds(text: str) -> Any:
    return [shared.number(seed) for seed in text.split(",") if seed] if "," in text else shared.number(text)


def execute(arguments: argparse.Namespace) -> None:
    output.check_out(arguments)
    setting = scenario.setting(arguments)
    learners = scenario.learners(list(dict.fromkeys(arguments.learner or ["tsmdp"])), setting, arguments)
    options = {name: getattr(arguments, name) for name in ("horizon", "seeds", "delay", "workers", "batch")}
    parts = []
    try:
        for learner in learners:
            parts.append(simulate(learner, setting.truth, **options))
    except KeyboardInterrupt as stop:
        _keep_what_finished(parts, stop, setting, arguments)
        raise
    writers = _report(parts, setting, arguments)
    if arguments.out:
        output.write_out(arguments, writers)


def _keep_what_finished(
    parts: list[xr.Dataset], stop: KeyboardInterrupt, setting: scenario.Setting, arguments: argparse.Namespace
) -> None:
    """Report the learners that finished. The seeds of the one that was cut short are kept, but not averaged.

    A seed's running time depends on its course, so any mean over the seeds that finish first is biased.
    """
    writers = _report(parts, setting, arguments) if parts else {}
    if isinstance(stop, Interrupted):
        cut = stop.runs
        for concern in stop.concerns:
            warn(concern)
        asked = len(arguments.seeds) if isinstance(arguments.seeds, list) else int(arguments.seeds)
        warn(
            f"stopped early: {cut.attrs['learner']} had finished {cut.sizes['seed']:,} of {asked:,} seeds. "
            "They are not summarised, because quick seeds finish first"
        )
        writers[_UNFINISHED] = functools.partial(_save_runs, cut.assign_attrs(seeds_asked_for=asked))
        if not (arguments.out or arguments.json):
            print(tidy(cut.isel(time=[-1])).to_string(index=False))
    if writers and arguments.out:
        # In a folder of their own, so that they do not replace the results of a whole run.
        apart = argparse.Namespace(**vars(arguments) | {"out": arguments.out / "interrupted"})
        output.write_out(apart, writers, [*_FILES, _UNFINISHED])


def _report(parts: list[xr.Dataset], setting: scenario.Setting, arguments: argparse.Namespace) -> Writers:
    """Print the results, and return what writes their files."""
    mdp, fixed = setting.mdp, isinstance(setting.truth, MDP)
    runs, summaries = combined(parts), [summarize(part) for part in parts]
    word, under = measure(mdp.criterion), f"; {mdp.criterion}" * bool(mdp.criterion)
    gain = float(runs[f"optimal_{word}"].mean())
    stated = setting.text + " for each seed" * (setting.stated is None and not arguments.delay)
    size = f"{runs.sizes['seed']:,} seed{'s' * (runs.sizes['seed'] > 1)} of {runs.attrs['horizon']:,} "
    size += "jumps" if "elapsed" in runs else "steps"
    unit = " per unit of time" * ("elapsed" in runs)
    if arguments.json:
        given = {**printing.described(mdp), "truth": setting.stated, "horizon": runs.attrs["horizon"]}
        given |= {name: value for name in ("delay", "truth_model") if (value := getattr(arguments, name))}
        printing.print_json(
            given | {"seeds": runs["seed"].values, f"optimal_{word}": gain, "learners": summaries}
        )
    else:
        print(
            f"{mdp.name}{under}\ntruth: {stated}; {'' if fixed else 'mean '}optimal {word} {gain:.6g}{unit}\n{size}"
        )
        for summary in summaries:
            _print_summary(summary)
    title = f"{mdp.name.partition('(')[0]}{under}; truth: {stated}; {size}"
    writers = (
        lambda path: _save_runs(runs, path),
        lambda path: write_csv(tidy(runs), path),
        lambda path: _save_figure(runs, title, path),
    )
    return dict(zip(_FILES, writers, strict=True))


def _save_runs(runs: xr.Dataset, path: Path) -> None:
    numbers = [name for name, part in runs.variables.items() if part.ndim and part.dtype.kind in "if"]
    write_netcdf(runs, path, {name: {"fletcher32": True} for name in numbers})


def _print_summary(summary: dict[str, Any]) -> None:
    sampler = f", sampler {summary['sampler']}" if "sampler" in summary else ""
    forgetting = f", half-life {summary['half_life']:g}" if "half_life" in summary else ""
    print(f"\n{summary['learner']}{sampler}, epoch rule {summary['epochs']}{forgetting}")
    rows = {}
    for name, results in summary["results"].items():
        *numbers, seed = results.values()
        rows[CURVE_LABELS[name]] = [
            *("-" if value is None else in_column(value, 2) for value in numbers),
            seed,
        ]
    titles = ["mean", "std. error", "median", "worst", "worst seed"]
    print(pd.DataFrame.from_dict(rows, "index", columns=titles).to_string(col_space=11))
    # The other rules wait for no state, so they cut nearly every epoch.
    if summary["epochs"] in ("guarded", "return", "episode"):
        end = "the end of an episode" if "episodes" in summary["results"] else "a return to the start state"
        print(f"epochs cut before {end}: {summary['epochs_cut']:,} over all seeds")
    labels = {name: name.replace("_", " ") for name in summary["health"]} | {"funnels": "wary chains"}
    health = [f"{labels[name]} {round(value, 2):,}" for name, value in summary["health"].items()]
    if health:
        print(f"health: {', '.join(health)}")


def _save_figure(runs: xr.Dataset, title: str, path: Path) -> None:
    figure, (noisy, smooth, steps) = output.figure(3, title)
    plots.curves(runs, "regret", ax=noisy)
    plots.curves(runs, "gap_regret", log_time=True, ax=smooth)
    plots.curves(runs, "suboptimal_steps", log_time=True, ax=steps)
    figure.supxlabel("mean, its 95% interval (dark) and the middle 80% of seeds (light)", fontsize="small")
    figure.savefig(path)
