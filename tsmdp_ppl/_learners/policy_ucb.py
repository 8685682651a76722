"""The flat bandit over policies that the paper argues against."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._base.checks import finite_number
from tsmdp_ppl._learners.base import History, Step
from tsmdp_ppl._learners.family_planning import plan_all
from tsmdp_ppl._learners.told import ToldRewards, spanning_values


class _State(NamedTuple):
    arm: Array  # []
    pulls: Array  # [C] epochs in which the arm took a step
    steps: Array  # [C]
    earned: Array  # [C]
    pulled: Array  # [] whether this epoch has had a step


@dataclasses.dataclass(frozen=True)
class PolicyUCB(ToldRewards):
    """UCB1, where an arm is a policy and a pull is an epoch. One policy's steps tell it nothing about another.

    It is told the rewards, and its arms: the model's policy class or, without one, the policies that are
    optimal somewhere in the family. It makes no use of a batch of counts.

    Args:
        scale: multiplies the bonus, (the range of the rewards) x sqrt(2 log(epochs) / pulls).
    """

    _: dataclasses.KW_ONLY
    scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "scale", finite_number("scale", self.scale))

    @functools.cached_property
    def _arms(self) -> np.ndarray:
        if "arms" not in self.mdp._cache:
            given = self.mdp.policies
            found = (
                np.asarray(plan_all(self.mdp, *spanning_values(self.mdp)).policy) if given is None else given
            )
            self.mdp._cache["arms"] = np.unique(found, axis=0)
        return self.mdp._cache["arms"]

    def start(self) -> _State:
        nothing = jnp.zeros(len(self._arms))
        return _State(jnp.array(0), nothing, nothing, nothing, jnp.array(False))

    def begin_epoch(self, state: _State, history: History, key: Array) -> tuple[_State, Array]:
        bonus = self.scale * self._reward_range * jnp.sqrt(2 * jnp.log(state.pulls.sum()) / state.pulls)
        index = jnp.where(state.pulls > 0, state.earned / state.steps + bonus, jnp.inf)
        arm = jnp.argmax((index == index.max()) * (1 + jax.random.uniform(key, index.shape)))
        return state._replace(arm=arm, pulled=jnp.array(False)), jnp.asarray(self._arms)[arm]

    def observe(self, state: _State, step: Step) -> _State:
        # A step against the policy's advice says nothing about the policy.
        played = (jnp.arange(len(self._arms)) == state.arm) & (
            jnp.asarray(self._arms)[state.arm, step.state] == step.action
        )
        return state._replace(
            pulls=state.pulls + (played & ~state.pulled),
            steps=state.steps + played,
            earned=state.earned + played * jnp.asarray(self._rewards)[step.state, step.action],
            pulled=state.pulled | played.any(),
        )
