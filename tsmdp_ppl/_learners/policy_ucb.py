"""The flat bandit over policies that the paper argues against."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._learners.known_rewards import KnownRewards
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.mdp import require_average
from tsmdp_ppl._model.paid_rewards import spanning_values
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.many import Members
from tsmdp_ppl._util.checks import finite_number


class State(NamedTuple):
    arm: Array  # []
    pulls: Array  # [C] epochs in which the arm took a step
    steps: Array  # [C] in continuous time, the time that they took
    earned: Array  # [C]
    pulled: Array  # [] whether this epoch has had a step
    rewards: Array | None = None


@dataclasses.dataclass(frozen=True)
class PolicyUCB(KnownRewards):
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
        require_average("PolicyUCB", self.mdp)
        object.__setattr__(self, "scale", finite_number("scale", self.scale))

    @property
    def _arms(self) -> np.ndarray:
        return _arms(family_of(self.mdp))

    def start(self) -> State:
        nothing = np.zeros(len(self._arms))
        return State._make([np.array(0), nothing, nothing, nothing, np.array(False), None])

    def begin_epoch(self, state: State, history: History, key: Array) -> tuple[State, Array]:
        bonus = self.scale * self._rewards(state)[1] * jnp.sqrt(2 * jnp.log(state.pulls.sum()) / state.pulls)
        index = jnp.where(state.steps > 0, state.earned / state.steps + bonus, jnp.inf)
        arm = jnp.argmax((index == index.max()) * (1 + jax.random.uniform(key, index.shape)))
        return state._replace(arm=arm, pulled=jnp.array(False)), jnp.asarray(self._arms)[arm]

    def observe(self, state: State, step: Step) -> State:
        # A step against the policy's advice says nothing about the policy.
        played = (jnp.arange(len(self._arms)) == state.arm) & (
            jnp.asarray(self._arms)[state.arm, step.state] == step.action
        )
        lasted = played * (1 if step.duration is None else step.duration)
        earned = lasted * self._rewards(state)[0][step.state, step.action]
        if self._lumps is not None:
            earned += played * jnp.asarray(self._lumps)[step.state, step.action, step.slot]
        return state._replace(
            pulls=state.pulls + (played & ~state.pulled),
            steps=state.steps + lasted,
            earned=state.earned + earned,
            pulled=state.pulled | played.any(),
        )


@memoized
def _arms(family: Family) -> np.ndarray:
    given = family.layout.policies
    return np.unique(
        Members(family, *spanning_values(family)).plans().policy if given is None else given, axis=0
    )
