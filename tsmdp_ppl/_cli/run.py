"""Simulate a learner on a true MDP over many seeds, and report its regret."""

import argparse
from pathlib import Path
from typing import Any

import xarray as xr

from tsmdp_ppl import plots
from tsmdp_ppl._base.mdp import MDP, describe
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import output, printing
from tsmdp_ppl._drivers.simulation import simulate
from tsmdp_ppl._experiments.names import LEARNERS, named_learner
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.epochs import NAMED_RULES
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._reports.summary import summarize
from tsmdp_ppl._reports.tables import CURVE_LABELS, combined, tidy, write_csv

_FILES = ("runs.nc", "runs.csv", "regret.png")


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_truth(parser, otherwise=" (default: a draw from the prior for each seed)")
    parser.add_argument("--horizon", type=shared.number, default=10_000, help="steps (default: 10000)")
    parser.add_argument(
        "--seeds", type=seeds, default=10, help="a count, or a list as in 3,7 or 3, (default: 10)"
    )
    about = "repeatable, to compare learners on the same random numbers (default: tsmdp)"
    parser.add_argument("--learner", action="append", choices=LEARNERS, help=about)
    parser.add_argument(
        "--epochs", help=f"{', '.join(NAMED_RULES)} or a number of steps (default: each learner's own)"
    )
    shared.add_sampler(parser)
    parser.add_argument("--workers", type=shared.number, help="threads (default: one for each core)")
    parser.add_argument("--batch", type=shared.number, help="seeds under one vmap (default: 1 on the CPU)")
    output.add_out(parser, _FILES)
    shared.add_json(parser)


def seeds(text: str) -> Any:
    return [shared.number(seed) for seed in text.split(",") if seed] if "," in text else shared.number(text)


def execute(arguments: argparse.Namespace) -> None:
    output.check_out(arguments)
    mdp = shared.family(arguments)
    truth = shared.truth(mdp, arguments) if arguments.truth else None
    learners = [
        _learner(name, mdp, truth, arguments) for name in dict.fromkeys(arguments.learner or ["tsmdp"])
    ]
    options = {name: getattr(arguments, name) for name in ("horizon", "seeds", "workers", "batch")}
    parts = [simulate(learner, truth, **options) for learner in learners]

    runs, summaries = combined(parts), [summarize(part) for part in parts]
    gain = float(runs["optimal_gain"].mean())
    true_values = truth.parameters if truth else None
    stated = describe(true_values) if true_values else "drawn from the prior for each seed"
    size = f"{runs.sizes['seed']:,} seed{'s' * (runs.sizes['seed'] > 1)} of {runs.attrs['horizon']:,} steps"
    if arguments.json:
        setting = {"model": mdp.name, "truth": true_values, "horizon": runs.attrs["horizon"]}
        printing.print_json(
            setting | {"seeds": runs["seed"].values, "optimal_gain": gain, "learners": summaries}
        )
    else:
        print(f"{mdp.name}\ntruth: {stated}; {'' if truth else 'mean '}optimal gain {gain:.6g}\n{size}")
        for summary in summaries:
            _print_summary(summary)
    if arguments.out:
        cut = " and ".join(f"{summary['epochs_cut']:,}" for summary in summaries) + " epochs cut"
        title = f"{mdp.name.partition('(')[0]}; truth: {stated}; {size}; {cut}"
        writers = (
            lambda path: runs.to_netcdf(path, engine="h5netcdf"),
            lambda path: write_csv(tidy(runs), path),
            lambda path: _save_figure(runs, title, path),
        )
        output.write_out(arguments, dict(zip(_FILES, writers, strict=True)))


def _learner(name: str, mdp: ParametricMDP, truth: MDP | None, arguments: argparse.Namespace) -> Learner:
    options = {} if arguments.epochs is None else {"epochs": arguments.epochs}
    return named_learner(name, mdp, truth, options | (shared.sampler(arguments) if name == "tsmdp" else {}))


def _print_summary(summary: dict[str, Any]) -> None:
    sampler = f", sampler {summary['sampler']}" if "sampler" in summary else ""
    print(f"\n{summary['learner']}{sampler}, epoch rule {summary['epochs']}")
    rows = [["", "mean", "std. error", "median", "worst", "worst seed"]]
    for name, label in CURVE_LABELS.items():
        *numbers, seed = summary["results"][name].values()
        rows.append([label, *("-" if value is None else f"{value:,.2f}" for value in numbers), str(seed)])
    printing.print_table(rows)
    print(f"epochs cut before a return to the start state: {summary['epochs_cut']:,} over all seeds")
    health = [f"{name.replace('_', ' ')} {round(value, 2):,}" for name, value in summary["health"].items()]
    if health:
        print(f"health: {', '.join(health)}")


def _save_figure(runs: xr.Dataset, title: str, path: Path) -> None:
    figure, (noisy, smooth, steps) = output.figure(3, title)
    plots.curves(runs, "regret", ax=noisy)
    plots.curves(runs, "gap_regret", log_time=True, ax=smooth)
    plots.curves(runs, "suboptimal_steps", log_time=True, ax=steps)
    figure.supxlabel("mean, its 95% interval (dark) and the middle 80% of seeds (light)", fontsize="small")
    figure.savefig(path)
