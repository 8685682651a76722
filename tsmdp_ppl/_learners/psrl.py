"""Posterior sampling with no structure (Osband, Russo and Van Roy, 2013)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._learners.epochs import EpochRule
from tsmdp_ppl._learners.known_rewards import KnownRewards, holding_posterior
from tsmdp_ppl._model.data import History
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.support import conceivable, possible
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.graph import PlanningGraph, make_graph, uniformised
from tsmdp_ppl._planning.members import Plan, no_plan
from tsmdp_ppl._planning.planner import plan
from tsmdp_ppl._sampling.draws import log_gammas
from tsmdp_ppl._util.checks import finite_number
from tsmdp_ppl._util.memo import memoized


class State(NamedTuple):
    plan: Plan
    rewards: Array | None = None


@dataclasses.dataclass(frozen=True)
class PSRL(KnownRewards):
    """Each epoch, draw every row from its own Dirichlet posterior, and play the optimal policy for the draw.

    It is told the rewards and each row's possible successors, and nothing of how the rows are related. In
    continuous time, each row's rate of jumps is drawn too, from its own Gamma posterior.

    Args:
        epochs: when an epoch ends. The default is `"tsde"`, or `"episode"` in a model with episodes.
        concentration: the Dirichlet prior's weight on each possible successor.
    """

    _: dataclasses.KW_ONLY
    epochs: str | int | EpochRule | None = None
    concentration: float = 1.0
    _default_epochs = "tsde"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(
            self, "concentration", finite_number("concentration", self.concentration, positive=True)
        )

    def start(self) -> State:
        return State(no_plan(family_of(self.mdp)))

    def begin_epoch(self, state: State, history: History, key: Array) -> tuple[State, Array]:
        family, shapes = family_of(self.mdp), self.concentration + history.counts
        log_weights = log_gammas(key, shapes, any_under_one=self.concentration < 1)
        probs = jax.nn.softmax(log_weights, where=self._successors(history))
        if history.times is not None:
            jumps, waited = holding_posterior(history)
            rates = jnp.exp(log_gammas(jax.random.fold_in(key, 2**31), jumps, any_under_one=False)) / waited
            probs = uniformised(self.mdp.allowed, probs, rates)
        # Rows that may lead anywhere mix fast, and change so much between draws that the last policy is no help.
        guess = None if possible(family).mean() > 0.5 else state.plan.policy
        found = plan(row_graph(family), probs, self._rewards(state)[0], guess)
        made = Plan(found.policy, row_graph(family).from_start(found.gains), ~found.unverified.any())
        return state._replace(plan=made), made.policy

    def _numbers_to_plan(self) -> int:
        return row_graph(family_of(self.mdp)).numbers_held


@memoized
def row_graph(family: Family) -> PlanningGraph:
    """For learners that estimate each row on its own."""
    return make_graph(family.layout, conceivable(family))
