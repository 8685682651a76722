"""Fit a model to a log: its parameters, whether it fits, and what to do."""

import argparse
from pathlib import Path

import numpy as np

from tsmdp_ppl import plots
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import output, printing
from tsmdp_ppl._inference.fit import Posterior, fit
from tsmdp_ppl._logs.reader import read_log

_FILES = ("posterior.nc", "decisions.png")


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("log", metavar="LOG", type=Path, help="a CSV or TSV file")
    about = "the log's name for state, action, next_state, count, id or time, or - if it has none"
    shared.add_settings(parser, "--column", "ROLE=NAME", about)
    parser.add_argument("--labels", choices=("names", "indices"), help="for a model whose names are numbers")
    parser.add_argument("--encoding", help="the log's text encoding (default: detected)")
    parser.add_argument("--draws", type=shared.number, default=1000, help="for each chain (default: 1000)")
    parser.add_argument("--chains", type=shared.number, default=4, help="(default: 4)")
    parser.add_argument("--seed", type=shared.number, default=0, help="(default: 0)")
    shared.add_sampler(parser)
    output.add_out(parser, _FILES)
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    output.check_out(arguments)
    mdp = shared.family(arguments)
    columns = shared.settings("--column", arguments.column, lambda name: None if name == "-" else name)
    counts = read_log(
        arguments.log, mdp, columns=columns, labels=arguments.labels, encoding=arguments.encoding
    )
    options = {name: getattr(arguments, name) for name in ("draws", "chains", "seed")}
    posterior = fit(mdp, counts, **options, **shared.sampler(arguments))

    check, gains = posterior.check(), posterior.optimal_gains()
    policy, chance = posterior.likeliest_policy()
    loss, (low, high) = posterior.expected_loss(policy), np.quantile(gains, [0.025, 0.975])
    if arguments.json:
        results = {
            "model": mdp.name,
            "transitions": counts.sum(),
            "sampler": posterior.sampler,
            "parameters": posterior.summary().to_dict("index"),
            "optimal_gain": {"mean": gains.mean(), "2.5%": low, "97.5%": high},
            "likeliest_policy": {"policy": policy, "probability": chance, "expected_loss": loss},
            "action_names": mdp.action_names,
            "action_probabilities": posterior.action_probabilities(),
            "check": vars(check),
        }
        printing.print_json(results)
    else:
        print(f"{posterior}\n\nOptimal gain: {gains.mean():.5g} (95% interval {low:.5g} to {high:.5g})")
        print(f"Likeliest optimal policy (probability {chance:.2f}, expected loss {loss:.2g} a step):")
        print(mdp._layout.policy_text(policy), check, sep="\n\n")
    if arguments.out:
        writers = (
            lambda path: posterior.to_arviz().to_netcdf(str(path), engine="h5netcdf"),
            lambda path: _save_figure(posterior, policy, path),
        )
        output.write_out(arguments, dict(zip(_FILES, writers, strict=True)))


def _save_figure(posterior: Posterior, policy: np.ndarray, path: Path) -> None:
    figure, (actions, gains, losses) = output.figure(3, posterior.mdp.name)
    plots.action_probabilities(posterior, ax=actions)
    plots.optimal_gains(posterior, ax=gains)
    plots.losses(posterior, policy, ax=losses).set_xlabel("loss of gain under the likeliest policy")
    figure.savefig(path)
