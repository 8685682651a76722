"""Print the optimal policy, and the gain or value, of a model at known parameters."""

import argparse

from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli.printing import described, print_json
from tsmdp_ppl._planning.solve import solve


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser, grid=False)
    shared.add_truth(parser)
    shared.add_limits(parser, "the most of a measure, in the long-run average or in the expected total")
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    mdp = shared.family(arguments)
    truth = shared.truth(mdp, arguments)
    solution = solve(truth, limits=shared.limits(mdp, arguments))
    if arguments.json:
        fields = ("value", "policy", "values") if mdp.criterion else ("gain", "policy", "gains", "bias")
        results = {name: getattr(solution, name) for name in fields if hasattr(solution, name)}
        results |= {name: found for name in ("measures", "prices") if (found := getattr(solution, name))}
        names = {"state_names": mdp.state_names, "action_names": mdp.action_names}
        print_json({**described(mdp), "truth": truth.parameters, **names, **results})
    else:
        print(f"{mdp.name}\n{truth}\n{solution}")
