"""Open up one seed of a run: its steps, and each epoch's draw and policy."""

import argparse
from pathlib import Path

from tsmdp_ppl import plots
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import output, printing, scenario
from tsmdp_ppl._experiments.names import LEARNERS
from tsmdp_ppl._model.family import row
from tsmdp_ppl._model.mdp import describe, layout_of
from tsmdp_ppl._results.summary import summarize
from tsmdp_ppl._results.tables import write_csv, write_netcdf
from tsmdp_ppl._run.replay import Replay, draws_of, replay

_FILES = ("steps.csv", "epochs.nc", "replay.png")


def configure(parser: argparse.ArgumentParser) -> None:
    scenario.add_scenario(parser)
    parser.add_argument("--seed", type=shared.number, default=0, help="(default: 0)")
    parser.add_argument("--learner", default="tsmdp", choices=LEARNERS, help="(default: tsmdp)")
    output.add_out(parser, _FILES)
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    output.check_out(arguments)
    setting = scenario.setting(arguments)
    (learner,) = scenario.learners([arguments.learner], setting, arguments)
    run = replay(
        learner, setting.truth, horizon=arguments.horizon, seed=arguments.seed, delay=arguments.delay
    )
    draw, policy = row(draws_of(run), -1), run.epochs["policy"].to_numpy()[-1]
    if arguments.json:
        given = {**printing.described(setting.mdp), "seed": arguments.seed, "horizon": len(run.steps)}
        given["truths"] = {str(time): truth.parameters for time, truth in run.truths.items()}
        printing.print_json(
            given | {"learner": summarize(run.runs), "last_draw": draw, "last_policy": policy}
        )
    else:
        print(run)
        for time, truth in run.truths.items():
            print(f"truth{f' from step {time:,}' * bool(time)}: {describe(truth.parameters or {})}")
        print(f"last draw: {describe(draw)}\n" * bool(draw) + "last policy:")
        print(layout_of(setting.mdp).policy_text(policy))
    if arguments.out:
        writers = (
            lambda path: write_csv(run.steps, path),
            lambda path: write_netcdf(run.epochs, path),
            lambda path: _save_figure(run, f"{repr(run).splitlines()[0]}; truth: {setting.text}", path),
        )
        output.write_out(arguments, dict(zip(_FILES, writers, strict=True)))


def _save_figure(run: Replay, title: str, path: Path) -> None:
    figure, (*first, middle, last) = output.figure(2 + bool(draws_of(run)), title)
    # A steady truth is learnt early, and a change can come at any time.
    log_time = len(run.truths) == 1
    for ax in first:
        plots.draws(run, log_time=log_time, ax=ax)
    plots.policies(run, log_time=log_time, ax=middle)
    plots.curves(run.runs, log_time=log_time, ax=last)
    last.get_legend().set_visible(False)  # the title names the learner
    figure.savefig(path)
