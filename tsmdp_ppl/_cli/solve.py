"""Print the optimal policy, and the gain or value, of a model at known parameters."""

import argparse

from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli.printing import described, print_json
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
        fields = ("value", "policy", "values") if mdp.criterion else ("gain", "policy", "gains", "bias")
        results = {name: getattr(solution, name) for name in fields}
        names = {"state_names": mdp.state_names, "action_names": mdp.action_names}
        print_json({**described(mdp), "truth": truth.parameters, **names, **results})
    else:
        print(f"{mdp.name}\n{truth}\n{solution}")
