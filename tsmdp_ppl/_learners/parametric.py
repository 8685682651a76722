"""Learners that choose parameters each epoch and play their optimal policy."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._base.errors import Fault
from tsmdp_ppl._base.precision import to_numpy
from tsmdp_ppl._learners.base import History, Learner, Step
from tsmdp_ppl._learners.family_planning import family_board, finite_plans, plan_member, unverified_concern
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import is_valid
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._posteriors import nuts
from tsmdp_ppl._posteriors.exact import draw_index
from tsmdp_ppl._posteriors.target import Target
from tsmdp_ppl._posteriors.weights import weights_for


class _State(NamedTuple):
    posterior: Any
    theta: Any  # this epoch's draw, in the form that the sampler gives it
    policy: Array  # [S]
    unverified_plans: Array
    fault: Array


class ParametricLearner(Learner):
    @property
    @abc.abstractmethod
    def _method(self) -> "Enumeration | Nuts":
        """How theta is chosen, planned for and updated."""

    def start(self) -> _State:
        posterior, theta = self._method.start()
        policy = jnp.asarray(self.mdp.allowed.argmax(axis=1))
        return _State(posterior, theta, policy, jnp.array(0), jnp.array(Fault.NONE.value))

    def begin_epoch(self, state: _State, history: History, key: Array) -> tuple[_State, Array]:
        posterior, theta, fault = self._method.sample(state.posterior, history, key)
        policy, unverified = self._method.plan(theta, state.policy)
        return _State(posterior, theta, policy, state.unverified_plans + unverified, fault), policy

    def observe(self, state: _State, step: Step) -> _State:
        return state._replace(posterior=self._method.update(state.posterior, step))

    def absorb(self, state: _State, batch: History) -> _State:
        return state._replace(posterior=self._method.absorb(state.posterior, batch))

    def _numbers_to_plan(self) -> int:
        return 0 if isinstance(self._method, Enumeration) else family_board(self.mdp).numbers_held

    def _fault(self, state: _State) -> Array:
        return state.fault

    def _draw(self, state: _State) -> dict[str, np.ndarray]:
        return self._method.values(state.theta)

    def _health(self, state: _State) -> dict[str, Any]:
        return {"unverified_plans": int(state.unverified_plans)}

    def _concerns(self, health: Mapping[str, Any], epochs: int) -> list[str]:
        return unverified_concern(health["unverified_plans"])


class Enumeration:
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

    def plan(self, index: Array, previous: Array) -> tuple[Array, Array]:
        return self._plans.policy[index], self._plans.unverified[index]

    def update(self, kept: Array, step: Step) -> Array:
        return self._weights.add_step(kept, (step.state, step.action, step.slot), step.reward)

    def absorb(self, kept: Array, batch: History) -> Array:
        return self._weights.add_batch(kept, batch.counts, batch.rewards)

    def values(self, index: Array) -> dict[str, np.ndarray]:
        return {site: np.array(column[int(index)]) for site, column in self._members.values.items()}


class Nuts:
    """The posterior is the counts and a chain that follows them, and a draw is the chain's position."""

    def __init__(self, mdp: ParametricMDP, sweeps: int) -> None:
        self._mdp, self._target, self._sweeps = mdp, Target(mdp), sweeps
        family_board(mdp)

    def start(self) -> tuple[nuts.Chain, Any]:
        chain = nuts.start_chain(self._target)
        return chain, chain.point

    def sample(self, chain: nuts.Chain, history: History, key: Array) -> tuple[nuts.Chain, Any, Array]:
        chain = nuts.advance(
            self._target, chain, self._target.data(history.counts, history.rewards), key, self._sweeps
        )
        return chain, chain.point, self._fault(chain.point, nuts.has_mass(chain))

    def _fault(self, point: Point, has_mass: Array) -> Array:
        valid = is_valid(self._mdp._layout, self._target.member(point))
        return jnp.where(
            has_mass, jnp.where(valid, Fault.NONE.value, Fault.BAD_DRAW.value), Fault.NO_POSTERIOR.value
        )

    def plan(self, point: Any, previous: Array) -> tuple[Array, Array]:
        result = plan_member(self._mdp, self._target.member(point), guess=previous)
        return result.policy, result.unverified.any()

    def update(self, chain: nuts.Chain, step: Step) -> nuts.Chain:
        return chain

    def absorb(self, chain: nuts.Chain, batch: History) -> nuts.Chain:
        return chain

    def values(self, point: Any) -> dict[str, np.ndarray]:
        return to_numpy(self._target.values(point))
