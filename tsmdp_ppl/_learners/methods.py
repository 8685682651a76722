"""How a parametric learner chooses theta, plans for it, and takes in data."""

import abc
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._base.errors import Fault
from tsmdp_ppl._base.precision import to_numpy
from tsmdp_ppl._learners.base import History, Step
from tsmdp_ppl._learners.family_planning import family_board, finite_plans
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import is_valid, tables
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._planning.planner import plan
from tsmdp_ppl._posteriors import nuts
from tsmdp_ppl._posteriors.exact import draw_index
from tsmdp_ppl._posteriors.target import ACCEPTANCE, Target
from tsmdp_ppl._posteriors.weights import weights_for


class Method(abc.ABC):
    """`kept` is what the method carries between epochs, and `theta` is a draw in its own form."""

    numbers_to_plan = 0

    @abc.abstractmethod
    def start(self) -> tuple[Any, Any]:
        """`kept`, and a `theta` of the right shape."""

    @abc.abstractmethod
    def sample(self, kept: Any, history: History, key: Array) -> tuple[Any, Any, Array]:
        """`kept`, `theta` and a `Fault`."""

    @abc.abstractmethod
    def plan(self, theta: Any, previous: Array) -> tuple[Array, Array]:
        """The optimal policy, and whether it is unverified."""

    @abc.abstractmethod
    def values(self, theta: Any) -> dict[str, np.ndarray]:
        """The draw by site."""

    def update(self, kept: Any, step: Step) -> Any:
        return kept

    def absorb(self, kept: Any, batch: History) -> Any:
        return kept


class Enumeration(Method):
    """The posterior is a log weight for each member, and a draw is an index."""

    def __init__(self, mdp: ParametricMDP) -> None:
        self._members, self._weights, self._plans = mdp._finite, weights_for(mdp), finite_plans(mdp)

    def start(self) -> tuple[Array, Array]:
        return self._weights.start(), jnp.array(0)

    def sample(self, kept: Array, history: History, key: Array) -> tuple[Array, Array, Array]:
        kept, log_weights = self._weights.current(kept, history.counts)
        fault = jnp.where(jnp.isfinite(log_weights.max()), Fault.NONE.value, Fault.NO_POSTERIOR.value)
        return kept, self._choose(key, log_weights), fault

    def _choose(self, key: Array, log_weights: Array) -> Array:
        return draw_index(key, log_weights)

    def plan(self, theta: Array, previous: Array) -> tuple[Array, Array]:
        return self._plans.policy[theta], self._plans.unverified[theta]

    def values(self, theta: Array) -> dict[str, np.ndarray]:
        return {site: np.array(column[int(theta)]) for site, column in self._members.values.items()}

    def update(self, kept: Array, step: Step) -> Array:
        return self._weights.add_step(kept, (step.state, step.action, step.slot), step.reward)

    def absorb(self, kept: Array, batch: History) -> Array:
        return self._weights.add_batch(kept, batch.counts, batch.rewards)


class Continuous(Method):
    """A draw is a `Point`, and is checked and planned for when it is made."""

    def __init__(self, mdp: ParametricMDP, acceptance: float = ACCEPTANCE) -> None:
        self._layout, self._target, self._board = mdp._layout, Target(mdp, acceptance), family_board(mdp)
        self.numbers_to_plan = self._board.numbers_held

    def plan(self, theta: Point, previous: Array) -> tuple[Array, Array]:
        result = plan(self._board, *tables(self._layout, self._target.member(theta)), guess=previous)
        return result.policy, result.unverified.any()

    def values(self, theta: Point) -> dict[str, np.ndarray]:
        return to_numpy(self._target.values(theta))

    def _fault(self, theta: Point, has_mass: Array) -> Array:
        valid = is_valid(self._layout, self._target.member(theta))
        return jnp.where(
            has_mass, jnp.where(valid, Fault.NONE.value, Fault.BAD_DRAW.value), Fault.NO_POSTERIOR.value
        )


class Nuts(Continuous):
    """One chain follows the counts, and a draw is its position."""

    def __init__(self, mdp: ParametricMDP, sweeps: int, acceptance: float) -> None:
        super().__init__(mdp, acceptance)
        self._sweeps = sweeps

    def start(self) -> tuple[nuts.Chain, Point]:
        chain = nuts.start_chain(self._target)
        return chain, chain.point

    def sample(self, kept: nuts.Chain, history: History, key: Array) -> tuple[nuts.Chain, Point, Array]:
        counts = self._target.data(history.counts, history.rewards)
        chain = nuts.advance(self._target, kept, counts, key, self._sweeps)
        return chain, chain.point, self._fault(chain.point, nuts.has_mass(chain))
