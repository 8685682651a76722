"""A chain's running totals, as diagnostics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tsmdp_ppl._sampling.base import Health, Report, SamplerState


def summary(states: Sequence[SamplerState]) -> dict[str, Any]:
    """Return the totals of the states that have a chain, or nothing if none has. Each may be a stack of states."""
    if not (states := [state for state in states if state.info.health is not None]):
        return {}
    totals = {
        name: sum(np.sum(getattr(s.info.health, name)).item() for s in states) for name in Health._fields
    }
    transitions = max(totals["transitions"], 1)
    return {
        "nuts_transitions": totals["transitions"],
        "mean_acceptance": totals["acceptance"] / transitions,
        "mean_leapfrogs": totals["leapfrogs"] / transitions,
        "funnels": sum(int(np.sum(np.asarray(state.kept.tuning.caution) > 0)) for state in states),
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
