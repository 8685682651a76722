"""The posterior density in the sampler's coordinates."""

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._base.compiler import jit
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import chances, in_support
from tsmdp_ppl._model.program import Member, Point
from tsmdp_ppl._model.rewards import reward_log_likelihood
from tsmdp_ppl._model.transitions import log_likelihood
from tsmdp_ppl._posteriors.visited import visited_log_likelihood

ACCEPTANCE = 0.87
_SMALL_KERNEL = 20_000


class Target:
    """A model with no continuous site gets one standard normal coordinate, so that NUTS has one to move.

    The sampler's `counts` are J, followed along the last axis by R if the model learns from rewards.
    """

    def __init__(self, mdp: ParametricMDP, acceptance: float = ACCEPTANCE) -> None:
        self.acceptance = acceptance  # what the step size is adapted towards
        self._program, self._layout = mdp._program, mdp._layout
        self.size = max(self._program.free_size, 1)
        states, actions, self._slots = self._layout.shape
        self.shape = (states, actions, self._slots + 3 * bool(self._program.reward_law))
        self.bounds = mdp._bounds
        self.values = mdp._cache.setdefault("values", jit(lambda point: self.member(point).values))

    def member(self, point: Point) -> Member:
        return self._program.at_point(Point(point.free[: self._program.free_size], point.discrete))

    def data(self, counts: Array, rewards: Array | None) -> Array:
        return counts * 1.0 if rewards is None else jnp.concatenate([counts, rewards], axis=-1)

    def visits(self, counts: Array) -> Array:
        """[S, A]: how often each row has been observed."""
        transitions = counts[..., : self._slots].sum(axis=-1)
        return jnp.maximum(transitions, counts[..., self._slots]) if self._program.reward_law else transitions

    def potential(self, free: Array, discrete: Array, counts: Array) -> Array:
        """Minus the log posterior density, up to a constant; infinite where there is no mass."""
        member = self.member(Point(free, discrete))
        padding = 0.5 * jnp.sum(free[self._program.free_size :] ** 2)
        value = padding - member.log_prior - self._log_likelihood(member.probs, counts[..., : self._slots])
        if member.reward_law is not None:
            value -= reward_log_likelihood(*member.reward_law, counts[..., self._slots :]).sum()
        supported = in_support(member) if len(discrete) else True
        return jnp.where(jnp.isfinite(value) & supported, value, jnp.inf)

    def _log_likelihood(self, probs: Array, counts: Array) -> Array:
        if probs.size > _SMALL_KERNEL:
            return visited_log_likelihood(self._layout, probs, counts)
        return log_likelihood(chances(self._layout, probs), counts)

    def from_prior(self, key: Array) -> Point:
        free, discrete = self._program.draw(key)[1]
        return Point(jnp.pad(free, (0, self.size - len(free))), discrete)

    def anywhere(self, key: Array, central: Array) -> Point:
        """A draw from the prior or, since a vague prior's draws can all be absurd, one near the origin."""
        prior_key, central_key = jax.random.split(key)
        free, discrete = self.from_prior(prior_key)
        near_origin = jax.random.uniform(central_key, free.shape, minval=-2, maxval=2)
        return Point(jnp.where(central | ~jnp.isfinite(free), near_origin, free), discrete)
