"""Posterior sampling with no structure (Osband, Russo and Van Roy, 2013)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._base.checks import finite_number
from tsmdp_ppl._base.draws import log_gammas
from tsmdp_ppl._learners.base import History, PlanningLearner
from tsmdp_ppl._learners.epochs import EpochRule
from tsmdp_ppl._learners.told import ToldRewards
from tsmdp_ppl._planning.board import make_board
from tsmdp_ppl._planning.planner import plan


class _State(NamedTuple):
    policy: Array  # [S]
    unverified_plans: Array


@dataclasses.dataclass(frozen=True)
class PSRL(ToldRewards, PlanningLearner):
    """Each epoch, draw every row from its own Dirichlet posterior, and play the optimal policy for the draw.

    It is told the rewards and each row's possible successors, and nothing of how the rows are related.

    Args:
        concentration: the Dirichlet prior's weight on each possible successor.
    """

    _: dataclasses.KW_ONLY
    epochs: str | int | EpochRule = "tsde"
    concentration: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(
            self, "concentration", finite_number("concentration", self.concentration, positive=True)
        )

    def start(self) -> _State:
        self._cache["board"] = make_board(self.mdp._layout, self.mdp._outcomes())
        return _State(jnp.asarray(self.mdp.allowed.argmax(axis=1)), jnp.array(0))

    def begin_epoch(self, state: _State, history: History, key: Array) -> tuple[_State, Array]:
        shapes = self.concentration + history.counts
        log_weights = log_gammas(key, shapes, any_under_one=self.concentration < 1)
        probs = jax.nn.softmax(log_weights, where=self.mdp._outcomes())
        # Rows that may lead anywhere mix fast, and change so much between draws that the last policy is no help.
        guess = None if self.mdp._outcomes().mean() > 0.5 else state.policy
        result = plan(self._cache["board"], probs, jnp.asarray(self._rewards), guess)
        return _State(result.policy, state.unverified_plans + result.unverified.any()), result.policy

    def _numbers_to_plan(self) -> int:
        return self._cache["board"].numbers_held
