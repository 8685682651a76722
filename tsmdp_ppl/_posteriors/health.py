"""A chain's running totals, as diagnostics and as warnings."""

from collections.abc import Mapping
from typing import Any

from tsmdp_ppl._posteriors.nuts import Chain

_REMEDY = (
    "raise target_accept_prob, reparameterize the model (non-centred hierarchies, no hard edges), "
    "or put it on a grid"
)


def summary(chain: Chain) -> dict[str, Any]:
    totals = {name: total.item() for name, total in chain.health._asdict().items()}
    transitions = max(totals["transitions"], 1)
    return {
        "nuts_transitions": totals["transitions"],
        "mean_acceptance": totals["acceptance"] / transitions,
        "mean_leapfrogs": totals["leapfrogs"] / transitions,
        **{
            name: totals[name]
            for name in (
                "divergences",
                "deepest_trees",
                "retunings",
                "repairs",
                "stuck_draws",
                "disagreements",
            )
        },
    }


def concerns(health: Mapping[str, Any], draws: int) -> list[str]:
    """The findings of `summary` that make the draws doubtful."""
    transitions = health["nuts_transitions"]
    checks = [
        (health["stuck_draws"] > 0, "NUTS was stuck and could not be repaired (see stuck_draws)"),
        # A chain that shuns a funnel's neck diverges only once in a thousand transitions or so.
        (health["divergences"] > 2 + transitions / 10_000, "NUTS transitions diverged (see divergences)"),
        (health["deepest_trees"] > transitions / 100, "NUTS often hit its depth limit (see deepest_trees)"),
        (health["repairs"] > 2 + draws / 50, "NUTS needed repair in over 2% of draws (see repairs)"),
        (
            health["disagreements"] > 0,
            "fresh searches from the prior found modes that the chain was missing (see disagreements)",
        ),
    ]
    return [
        f"{finding}, so draws may not follow the posterior; {_REMEDY}" for found, finding in checks if found
    ]
