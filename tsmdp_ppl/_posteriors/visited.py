"""The log-likelihood of a large kernel, worked out only on the blocks of rows that have counts."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._base.layout import Layout
from tsmdp_ppl._model.transitions import log_likelihood, pooled

_SLOTS_IN_A_BLOCK = 128
_BLOCKS_IN_A_PASS = 32


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def visited_log_likelihood(layout: Layout, probs: Array, counts: Array) -> Array:
    """What `Transitions.log_prob` gives. It can be differentiated in `probs` only."""
    return _value_and_slopes(layout, probs, counts)[0]


@visited_log_likelihood.defjvp
def _derivative(layout: Layout, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    # JAX cannot run a loop of unknown length backwards, so the loop gathers the gradient as it goes.
    value, slopes = _value_and_slopes(layout, *primals)
    return value, jnp.sum(slopes * tangents[0])


def _value_and_slopes(layout: Layout, probs: Array, counts: Array) -> tuple[Array, Array]:
    states, actions, slots = layout.shape
    rows, height = states * actions, max(1, _SLOTS_IN_A_BLOCK // slots)
    blocks = -(-rows // height)
    probs, counts = probs.reshape(rows, slots), counts.reshape(rows, slots)
    first_slot = (
        None if layout.dense else jnp.asarray(layout.first_slot.reshape(rows, slots).astype(np.int32))
    )
    seen = jnp.pad(counts > 0, ((0, -rows % height), (0, 0))).reshape(blocks, -1).any(axis=1)
    (visited,) = jnp.nonzero(seen, size=blocks + _BLOCKS_IN_A_PASS, fill_value=blocks)

    def add(number: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        taken = lax.dynamic_slice_in_dim(visited, number * _BLOCKS_IN_A_PASS, _BLOCKS_IN_A_PASS)
        at = taken[:, None] * height + jnp.arange(height)
        # Rows past the end have no counts, so their clamped probabilities play no part.
        tallies = counts.at[at].get(mode="fill", fill_value=0)
        leaders = None if first_slot is None else first_slot[at]
        value, slopes = jax.value_and_grad(lambda part: log_likelihood(pooled(part, leaders), tallies))(
            probs[at]
        )
        return totals[0] + value, totals[1].at[at].set(slopes, mode="drop")

    passes = -(-seen.sum() // _BLOCKS_IN_A_PASS)
    value, slopes = lax.fori_loop(0, passes, add, (jnp.zeros(()), jnp.zeros_like(probs)))
    return value, slopes.reshape(layout.shape)
