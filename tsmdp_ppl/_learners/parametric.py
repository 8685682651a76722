"""Learners that choose parameters each epoch and play their optimal policy."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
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
from tsmdp_ppl._model.rewards import reward_log_likelihood, statistics_of
from tsmdp_ppl._posteriors import exact, nuts
from tsmdp_ppl._posteriors.target import Target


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
        self._mdp, self._members = mdp, mdp._finite
        self._reward_laws = exact.reward_laws(mdp) if mdp._program.reward_law else (None, None)
        self._log_chances = exact.log_chances(mdp)
        self._plans = finite_plans(mdp)

    def start(self) -> tuple[Array, Array]:
        return jnp.asarray(self._members.log_prior), jnp.array(0)

    def sample(self, log_weights: Array, history: History, key: Array) -> tuple[Array, Array, Array]:
        top = log_weights.max()
        fault = jnp.where(jnp.isfinite(top), Fault.NONE.value, Fault.NO_POSTERIOR.value)
        return log_weights - top, exact.draw_index(key, log_weights), fault

    def plan(self, index: Array, previous: Array) -> tuple[Array, Array]:
        return self._plans.policy[index], self._plans.unverified[index]

    def update(self, log_weights: Array, step: Step) -> Array:
        if step.reward is not None:
            mean, sd = jax.tree.map(lambda table: table[:, step.state, step.action], self._reward_laws)
            log_weights += reward_log_likelihood(mean, sd, statistics_of(step.reward))
        return log_weights + self._log_chances[step.state, step.action, step.slot]

    def absorb(self, log_weights: Array, batch: History) -> Array:
        return (
            log_weights
            + exact.log_likelihoods(self._log_chances, batch.counts)
            + exact.reward_log_likelihoods(self._mdp, batch.rewards)
        )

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
