"""The distribution of the transition counts, which a model gives to its site "J"."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints

from tsmdp_ppl._jax.trees import is_traced
from tsmdp_ppl._layout.layout import checked_successors, first_slots, require_kernel_memory, row_fault
from tsmdp_ppl._layout.sparse import in_slots
from tsmdp_ppl._util.errors import TSMDPError

# Up to this many slots, comparing all pairs in a row is faster than a scatter.
_FEW_SLOTS = 8


class Transitions(dist.Distribution):
    """The transition counts J of an MDP, as one observation with the shape of `probs`.

    `log_prob(J)` is the sum of J x log p: the log probability of the observed transitions, as in the paper's
    equation (1). Slots of one row that name the same successor are one outcome, and their probabilities add.

    Args:
        probs: dense `[S, A, S]`, or sparse `[S, A, K]` with `next_states`. A masked action's row may be zero.
        next_states: `[S, A, K]`, the successor that each slot names. It may not depend on the parameters.
        visits: `[S, A]` or one number: how many transitions `sample` draws from each row.
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    support = constraints.independent(constraints.nonnegative_integer, 3)
    pytree_data_fields = ("probs", "next_states", "visits", "_first_slot")
    pytree_aux_fields = ("_whole_counts",)

    def __init__(
        self,
        probs: ArrayLike,
        next_states: ArrayLike | None = None,
        *,
        visits: ArrayLike = 1,
        validate_args: bool | None = None,
    ) -> None:
        probs, next_states = in_slots(probs, next_states)
        require_kernel_memory(getattr(probs, "shape", ()))
        self.probs, self._whole_counts = jnp.asarray(probs) * 1.0, bool(validate_args)
        self.next_states = next_states
        self.visits = visits
        self._first_slot: Any = None
        if is_traced(next_states):
            # Built with jax.numpy inside a trace. ParametricMDP checks the values once they are known.
            self.next_states = successors = jnp.asarray(next_states)
            if successors.shape != self.probs.shape or successors.ndim != 3:
                raise TSMDPError(
                    f"probs and next_states must both have shape [S, A, K], not {self.probs.shape} "
                    f"and {successors.shape}"
                )
            self._first_slot = jnp.argmax(successors[..., None] == successors[..., None, :], axis=-1)
        else:
            self.next_states = checked_successors(self.probs.shape, next_states)
            if self.next_states is not None:
                self._first_slot = first_slots(self.next_states)
        super().__init__(event_shape=self.probs.shape, validate_args=validate_args)
        if self._validate_args and not is_traced(self.probs):
            known = np.asarray(self.probs, dtype=float)
            if fault := row_fault(known, known.any(axis=-1)):
                (state, action), what = fault
                raise TSMDPError(f"the probabilities of state {state}, action {action} {what}")

    def log_prob(self, value: ArrayLike) -> Array:
        if jnp.shape(value)[-3:] != self.probs.shape:
            raise TSMDPError(f"J must have the shape of probs, {self.probs.shape}, not {jnp.shape(value)}")
        counts = jnp.asarray(value)
        # Fractional counts are weights, unless validation was asked for by name.
        sound = (counts >= 0) & ((counts % 1 == 0) if self._whole_counts else True)
        found = counts_log_likelihood(pooled(self.probs, self._first_slot), counts)
        return jnp.where(sound.all(axis=(-3, -2, -1)), found, -jnp.inf)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        totals = self.probs.sum(axis=-1, keepdims=True)
        probs = jnp.where(totals > 0, self.probs / totals, 1 / self.probs.shape[-1])
        visits = jnp.where(totals[..., 0] > 0, self.visits, 0)
        # Broadcast here, because JAX 0.10 and 0.12 give the argument `shape` different meanings.
        visits, probs = (jnp.broadcast_to(table, (*sample_shape, *table.shape)) for table in (visits, probs))
        return jax.random.multinomial(key, visits, probs).astype(int)


class MergedTransitions(Transitions):
    """A step model's, whose tables need no checking, and have each successor's chance in its first slot."""

    def __init__(self, probs: Array, next_states: np.ndarray) -> None:
        self.probs, self.next_states, self.visits = probs, next_states, 1
        self._first_slot, self._whole_counts = None, False
        dist.Distribution.__init__(self, event_shape=probs.shape)


def pooled(probs: Array, first_slot: Any) -> Array:
    """Return `[S, A, K]`: the chance of each slot's successor, over all the slots that name it."""
    slots = probs.shape[-1]
    if first_slot is None or (isinstance(first_slot, np.ndarray) and (first_slot == np.arange(slots)).all()):
        return probs
    if slots <= _FEW_SLOTS:
        total = probs
        for shift in range(1, slots):
            together = first_slot == first_slot[..., np.arange(slots) - shift]
            if not isinstance(together, np.ndarray) or together.any():
                total += jnp.where(together, jnp.roll(probs, shift, axis=-1), 0.0)
        return total
    states, actions, _ = np.indices(probs.shape, sparse=True)
    return jnp.zeros_like(probs).at[states, actions, first_slot].add(probs)[states, actions, first_slot]


def counts_log_likelihood(probs: Array, counts: Array) -> Array:
    """Return the sum of counts x log probs over the last three axes."""
    # Masking before the log keeps the gradient finite at a probability of zero that was never observed.
    return jnp.sum(counts * jnp.log(jnp.where(counts > 0, probs, 1.0)), axis=(-3, -2, -1))
