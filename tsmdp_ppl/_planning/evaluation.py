"""`evaluate`: what a given policy earns and uses in one known MDP."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import is_traced, pytree
from tsmdp_ppl._layout.criteria import Episodes, measure
from tsmdp_ppl._layout.layout import Layout, row_fault
from tsmdp_ppl._layout.policy_tables import action_chances
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._planning.dead_ends import misfit
from tsmdp_ppl._planning.known import KnownMDP
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError


@pytree
class Evaluation:
    """What a policy does under an MDP's criterion.

    Attributes:
        value: what the criterion maximises, from the start. For the long-run average, that is the gain.
        values: `[S]`, the same from each state.
        occupancy: `[S, A]`, from the start. For the long-run average it is the share of the time in each state and
            action. Otherwise it is the expected time there, with any discount. So `value` is its sum with the rewards.
        measures: by name, the same sum with each measure: a long-run average, or a total.
    """

    value: float
    values: np.ndarray
    occupancy: np.ndarray
    measures: dict[str, float]
    _layout: Layout

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.value):
            return f"Evaluation(value={self.value!r})"
        lines = [f"{measure(self._layout.criterion)} {self.value:.10g}"]
        return "\n".join(lines + measure_lines(self._layout, self.measures))


@float64
def evaluate(mdp: MDP, policy: Any) -> Evaluation:
    """Return what a policy earns and uses. It is an action for each state, or the chances `[S, A]` of the actions.

    Where an episode may go on for ever, a sum that grows without bound is infinite. It is NaN if it has terms of
    both signs.
    """
    known = KnownMDP("evaluate", mdp)
    if mdp.criterion and (fault := misfit(mdp)):
        raise TSMDPError(fault)
    layout = layout_of(mdp)
    checked = checked_policy(layout, policy)
    values, occupancy = (
        known.values(checked, mdp.rewards),
        known.occupancy(checked, layout.start_weights).time,
    )
    with np.errstate(invalid="ignore"):
        if np.isinf(values).any():
            costs, prizes = (known.values(checked, np.minimum(sign * mdp.rewards, 0)) for sign in (1, -1))
            values = np.where(np.isinf(values), costs - prizes, values)
        measures = {name: float(total(occupancy, table)) for name, table in mdp.measures.items()}
        return Evaluation(float(weighted(values, layout.start_weights)), values, occupancy, measures, layout)


def weighted(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum along the last axis. What has no weight counts for nothing, even if it is infinite."""
    return values[..., weights > 0] @ weights[weights > 0]


def total(occupancy: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the sum of their products over the last two axes, in which a zero outweighs whatever is not finite."""
    xp: Any = jnp if is_traced((occupancy, table)) else np
    both = (occupancy > 0) & (table != 0)
    return (xp.where(both, occupancy, 0.0) * xp.where(both, table, 0.0)).sum(axis=(-2, -1))


def unit_of(layout: Layout) -> str:
    """Return the words that say how a gain, a value or a measure is added up."""
    if isinstance(layout.criterion, Episodes):
        return "in an episode" + ", discounted" * (layout.criterion.discount < 1)
    if layout.criterion:
        return f"under {layout.criterion}"
    return f"{'per unit of time' if layout.timed else 'a step'} in the long run"


def measure_lines(layout: Layout, amounts: Mapping[str, float]) -> list[str]:
    listed = ", ".join(f"{name} {amount:.6g}" for name, amount in amounts.items())
    return [f"measures {unit_of(layout)}: {listed}"] * bool(amounts)


def checked_policy(layout: Layout, policy: Any) -> np.ndarray:
    """Return a user's policy: the indices of its actions or, if it is stochastic, their chances `[S, A]` as floats."""
    if (chances := action_chances(policy, layout.states, layout.actions, layout.length)) is None:
        return layout.checked_policies("policy", policy, ndim=1)
    if chances.shape != layout.allowed.shape:
        raise TSMDPError(f"the policy's chances must have shape [S, A] = {layout.allowed.shape}")
    if fault := row_fault(chances, True):
        raise TSMDPError(f"the policy's chances in {layout.state_label(*fault[0])} {fault[1]}")
    if (masked := (chances > 0) & ~layout.allowed).any():
        raise TSMDPError(f"policy takes an action that is not allowed: {layout.row_label(*first(masked))}")
    chances = np.maximum(chances, 0)
    return chances / chances.sum(axis=1, keepdims=True)
