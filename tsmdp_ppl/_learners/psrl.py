"""Posterior sampling with no structure (Osband, Russo and Van Roy, 2013)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._learners.epochs import EpochRule
from tsmdp_ppl._learners.known_rewards import KnownRewards, holding_posterior
from tsmdp_ppl._learners.strategy import Draw, Methods, Strategy
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._model.support import conceivable, possible
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.criteria import Average, DenseAverage, Planner
from tsmdp_ppl._planning.graph import Plan, Tables, no_plan, planned
from tsmdp_ppl._planning.planner import planner_for, starting_afresh
from tsmdp_ppl._sampling.base import Info
from tsmdp_ppl._sampling.variates import dirichlets, gammas
from tsmdp_ppl._util.checks import finite_number

_FEW_STATES = 8  # With no more, a quicker planner would not repay its compiling.


class State(NamedTuple):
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
        return State()

    def begin_epoch(self, state: State, history: History, key: Array) -> tuple[State, Plan]:
        state, tables, _ = self._draw(state, history, key)
        planner = starting_afresh(_draws_planner(family_of(self.mdp)))
        return state, planner.replan(tables, no_plan(layout_of(self.mdp)))[0]

    def _strategy(self) -> Strategy:
        planner = _draws_planner(family := family_of(self.mdp))
        return Strategy(
            Methods(self._draw, self.observe, False), planner, no_plan(family.layout), planner.numbers_held
        )

    def _draw(self, state: State, history: History, key: Array) -> tuple[State, Tables, Draw]:
        shapes = self.concentration + history.counts
        probs = dirichlets(key, shapes, self._successors(history), any_under_one=self.concentration < 1)
        rewards, rates = self._rewards(state)[0], None
        if history.times is not None:
            jumps, waited = holding_posterior(history)
            rates = gammas(jax.random.fold_in(key, 2**31), jumps) / waited
        if self._lumps is not None:
            rewards += (probs * self._lumps).sum(axis=-1) * (1 if rates is None else rates)
        return state, planned(layout_of(self.mdp), probs, rewards, rates), Draw({}, Info(jnp.array(0)))


@memoized
def row_planner(family: Family) -> Planner:
    """Return the planner for learners that estimate each row on its own."""
    return planner_for(family.layout, conceivable(family))


@memoized
def _draws_planner(family: Family) -> Planner:
    planner, layout = row_planner(family), family.layout
    if possible(family).mean() <= 0.5:
        return planner
    # Rows that may lead anywhere mix fast, and change so much between draws that the last policy is no help.
    planner = starting_afresh(planner)
    is_plain = type(planner) is Average and not (planner.graph.wide or layout.timed)
    is_dense = layout.dense and layout.shape[0] > _FEW_STATES
    return DenseAverage(planner.graph, planner.afresh) if is_plain and is_dense else planner
