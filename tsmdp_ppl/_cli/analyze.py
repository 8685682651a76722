"""Compute the paper's constants for a finite family at a truth, and audit its assumptions."""

import argparse
import dataclasses
from pathlib import Path

from tsmdp_ppl import plots
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import output, printing
from tsmdp_ppl._theory.analysis import Analysis, analyze

_FILES = ("analysis.json", "analysis.png")
_OPTIONS = {
    "epsilon_prime": (0.0, "the divergence under the optimal policy up to which a parameter is confusing"),
    "a4": (0.0, "Assumption 5's exponent"),
    "horizon": (10_000, "the longest acceptable return time"),
    "time_limit": (10.0, "seconds to search for Theorem 1's constant"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_truth(parser)
    for name, (default, about) in _OPTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=shared.number, default=default, help=f"{about} (default: {default:g})")
    output.add_out(parser, _FILES)
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    output.check_out(arguments)
    mdp = shared.family(arguments)
    truth = shared.truth(mdp, arguments)
    analysis = analyze(mdp, truth, **{name: getattr(arguments, name) for name in _OPTIONS})
    names = {"state_names": mdp.state_names, "action_names": mdp.action_names}
    results: dict[str, object] = {"model": mdp.name, "truth": truth.parameters, **names}
    results["theorem1_constant"] = analysis.theorem1_constant if analysis.theorem1_exact else None
    results |= dataclasses.asdict(analysis)
    print(printing.as_json(results) if arguments.json else f"{mdp.name}\n{truth}\n{analysis}")
    if arguments.out:
        writers = (
            lambda path: path.write_text(printing.as_json(results)),
            lambda path: _save_figure(analysis, mdp.name, path),
        )
        output.write_out(arguments, dict(zip(_FILES, writers, strict=True)))


def _save_figure(analysis: Analysis, title: str, path: Path) -> None:
    drawers = (plots.decision_regions, plots.divergences, plots.return_times, plots.constants)
    figure, axes = output.figure(len(drawers), title)
    for draw, ax in zip(drawers, axes, strict=True):
        draw(analysis, ax=ax)
    figure.savefig(path)
