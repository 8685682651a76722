"""Learners that choose parameters each epoch and play their optimal policy."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._base.errors import Fault
from tsmdp_ppl._learners.base import History, PlanningLearner, Step
from tsmdp_ppl._learners.methods import Method


class _State(NamedTuple):
    posterior: Any
    theta: Any  # this epoch's draw, in the form that the sampler gives it
    policy: Array  # [S]
    unverified_plans: Array
    fault: Array


class ParametricLearner(PlanningLearner):
    @property
    @abc.abstractmethod
    def _method(self) -> Method:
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
        return self._method.numbers_to_plan

    def _fault(self, state: _State) -> Array:
        return state.fault

    def _draw(self, state: _State) -> dict[str, np.ndarray]:
        return self._method.values(state.theta)
