"""A chain's running totals, as diagnostics and as warnings."""

import operator
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tsmdp_ppl._sampling.mixture import is_funnel
from tsmdp_ppl._sampling.nuts import Chain, Health

_REMEDY = (
    "raise target_accept_prob, reparameterize the model (non-centred hierarchies, no hard edges), "
    "or put it on a grid"
)
_MODES_REMEDY = (
    "remove the symmetry that makes the modes (order interchangeable sites, fix a sign, keep an angle to one "
    "period), narrow the prior, or put the model on a grid"
)


def summary(*chains: Chain) -> dict[str, Any]:
    """Of all the chains together. Each may be a stack of them."""
    totals = {
        name: sum(np.sum(getattr(chain.health, name)).item() for chain in chains) for name in Health._fields
    }
    mixtures = [
        jax.tree.map(operator.itemgetter(at), chain.mixture) if at else chain.mixture
        for chain in chains
        for at in np.ndindex(chain.step_size.shape)
    ]
    transitions = max(totals["transitions"], 1)
    return {
        "nuts_transitions": totals["transitions"],
        "mean_acceptance": totals["acceptance"] / transitions,
        "mean_leapfrogs": totals["leapfrogs"] / transitions,
        "funnels": sum(map(is_funnel, mixtures)),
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
        (
            health["funnels"] > 0,
            "the posterior narrows like a funnel, whose neck NUTS seldom reaches (see funnels)",
        ),
        (health["repairs"] > 2 + draws / 50, "NUTS needed repair in over 2% of draws (see repairs)"),
    ]
    missed = "fresh searches from the prior found modes that the chain was missing (see disagreements)"
    findings = [(finding, _REMEDY) for found, finding in checks if found]
    findings += [(missed, _MODES_REMEDY)] * bool(health["disagreements"])
    return [f"{finding}, so draws may not follow the posterior; {remedy}" for finding, remedy in findings]
