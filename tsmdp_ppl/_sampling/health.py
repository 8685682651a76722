"""A chain's running totals, as diagnostics and as warnings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._sampling.base import Health, Report, SamplerState
from tsmdp_ppl._sampling.mixture import is_funnel

_REMEDY = (
    "raise target_accept_prob, reparameterize the model (non-centred hierarchies, no hard edges), "
    "or put it on a grid"
)
_MODES_REMEDY = (
    "remove the symmetry that makes the modes (order interchangeable sites, fix a sign, keep an angle to one "
    "period), narrow the prior, or put the model on a grid"
)


def summary(states: Sequence[SamplerState]) -> dict[str, Any]:
    """Return the totals of the states that have a chain, or nothing if none has. Each may be a stack of states."""
    if not (states := [state for state in states if state.info.health is not None]):
        return {}
    totals = {
        name: sum(np.sum(getattr(s.info.health, name)).item() for s in states) for name in Health._fields
    }
    mixtures = [
        picked(state.kept.mixture, at) for state in states for at in np.ndindex(state.info.fault.shape)
    ]
    transitions = max(totals["transitions"], 1)
    return {
        "nuts_transitions": totals["transitions"],
        "mean_acceptance": totals["acceptance"] / transitions,
        "mean_leapfrogs": totals["leapfrogs"] / transitions,
        "funnels": sum(map(is_funnel, mixtures)),
        **{name: totals[name] for name in Health._fields[3:]},
    }


def arviz_statistics(report: Report) -> dict[str, Any]:
    """Return what some transitions did, under ArviZ's names."""
    return {
        "lp": -report.potential,
        "energy": report.energy,
        "diverging": report.diverged,
        "n_steps": report.leapfrogs,
        "acceptance_rate": report.acceptance,
        "step_size": report.step_size,
    }


def concerns(health: Mapping[str, Any], draws: int) -> list[str]:
    """Return the findings of `summary` that make the draws doubtful."""
    if (transitions := health.get("nuts_transitions")) is None:
        return []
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
