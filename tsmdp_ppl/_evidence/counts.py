"""The term of the one-step counts J, whose log likelihood is the sum of J log p: the paper's equation (1)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._evidence.term import Increments, Term
from tsmdp_ppl._evidence.transitions import counts_log_likelihood, pooled
from tsmdp_ppl._jax.trees import pytree
from tsmdp_ppl._layout.layout import Layout

SMALL_KERNEL = 20_000  # slots; in a larger one, the blocks of rows that have no counts are skipped
_SLOTS_IN_A_BLOCK = 128
_BLOCKS_IN_A_PASS = 32


@pytree
class CountTerm(Term):
    probs: Array  # [S, A, K]
    first_slot: (
        Any  # [S, A, K] as in a `Layout`, or None if no successor's chance is spread over several slots
    )

    site = "J"
    field = "counts"

    @classmethod
    def of(cls, layout: Layout, member: Any) -> "CountTerm":
        return cls(member.probs, layout.shared_slots)

    @staticmethod
    def empty(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        return {"counts": np.zeros(shape, np.int64), "visits": np.zeros(shape[:2], np.int64)}

    @staticmethod
    def increments(step: Step) -> Increments:
        row = step.state, step.action
        return {"counts": ((*row, step.slot), 1), "visits": (row, 1)}

    @property
    def chances(self) -> Array:
        """The whole chance of each slot's outcome."""
        return pooled(self.probs, self.first_slot)

    def log_likelihood(self, history: History) -> Array:
        if self.probs.size > SMALL_KERNEL:
            return _of_visited_blocks(self.probs, self.first_slot, history.counts)
        return counts_log_likelihood(self.chances, history.counts)

    def coordinates(self) -> Array:
        return jnp.sqrt(self.probs)

    def example(self, allowed: np.ndarray, history: History) -> History:
        likely = allowed[..., None] & (self.chances > 1e-3)
        counts = jnp.where(likely, 1 + lax.broadcasted_iota(int, likely.shape, 2), 0)
        return history._replace(counts=counts, visits=counts.sum(axis=-1))

    def tabulated(self) -> "LogCountTerm":
        return LogCountTerm(jnp.log(self.chances), None)

    @staticmethod
    def pruned(history: History, least: float) -> History:
        return history._replace(counts=history.counts * (history.counts > least))


@pytree
class LogCountTerm(CountTerm):
    """The tabulated form, whose `probs` are the logarithms of each successor's whole chance."""

    @property
    def chances(self) -> Array:
        return jnp.exp(self.probs)

    def by_slot(self, counts: Array) -> Array:
        return jnp.where(counts > 0, counts * self.probs, 0.0)

    def log_likelihood(self, history: History) -> Array:
        return self.by_slot(history.counts).sum()


@jax.custom_jvp
def _of_visited_blocks(probs: Array, first_slot: Any, counts: Array) -> Array:
    """Return the log likelihood of a large kernel. It can be differentiated in `probs` only."""
    return _value_and_slopes(probs, first_slot, counts)[0]


@_of_visited_blocks.defjvp
def _derivative(primals: Any, tangents: Any) -> Any:
    # JAX cannot run a loop of unknown length backwards, so the loop gathers the gradient as it goes.
    value, slopes = _value_and_slopes(*primals)
    return value, jnp.sum(slopes * tangents[0])


def _value_and_slopes(probs: Array, first_slot: Any, counts: Array) -> tuple[Array, Array]:
    shape = states, actions, slots = probs.shape
    rows, height = states * actions, max(1, _SLOTS_IN_A_BLOCK // slots)
    blocks = -(-rows // height)
    probs, counts = probs.reshape(rows, slots), counts.reshape(rows, slots)
    first_slot = None if first_slot is None else jnp.asarray(first_slot.reshape(rows, slots).astype(np.int32))
    seen = jnp.pad(counts > 0, ((0, -rows % height), (0, 0))).reshape(blocks, -1).any(axis=1)
    (visited,) = jnp.nonzero(seen, size=blocks + _BLOCKS_IN_A_PASS, fill_value=blocks)

    def add(number: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        taken = lax.dynamic_slice_in_dim(visited, number * _BLOCKS_IN_A_PASS, _BLOCKS_IN_A_PASS)
        at = taken[:, None] * height + jnp.arange(height)
        # Rows past the end have no counts, so their clamped probabilities play no part.
        tallies = counts.at[at].get(mode="fill", fill_value=0)
        leaders = None if first_slot is None else first_slot[at]
        value, slopes = jax.value_and_grad(
            lambda part: counts_log_likelihood(pooled(part, leaders), tallies)
        )(probs[at])
        return totals[0] + value, totals[1].at[at].set(slopes, mode="drop")

    passes = -(-seen.sum() // _BLOCKS_IN_A_PASS)
    value, slopes = lax.fori_loop(0, passes, add, (jnp.zeros(()), jnp.zeros_like(probs)))
    return value, slopes.reshape(shape)
