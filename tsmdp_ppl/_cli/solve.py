"""Print the optimal policy and gain of a model at known parameters."""

import argparse

from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli.printing import print_json
from tsmdp_ppl._planning.solve import solve


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser, grid=False)
    shared.add_truth(parser)
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    mdp = shared.family(arguments)
    truth = shared.truth(mdp, arguments)
    solution = solve(truth)
    if arguments.json:
        results = {name: getattr(solution, name) for name in ("gain", "policy", "gains", "bias")}
        print_json(
            {"model": mdp.name, "truth": truth.parameters, "action_names": mdp.action_names, **results}
        )
    else:
        print(f"{mdp.name}\n{truth}\n{solution}")
