"""Array operations of many kinds, for testing what rewrites a traced function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Every axis has the same length, so that a wrong axis would go unnoticed by the shapes.
CUBE = np.random.default_rng(0).random((6, 6, 6))
PLACES = np.random.default_rng(1).integers(0, 6, (6, 6, 6))


def along(axis):
    """Operations along one axis of a cube."""
    return [
        lambda x: x.sum(axis, keepdims=True) * x + x.argmax(axis),
        lambda x: jnp.cumsum(jnp.flip(x, axis), axis),
        lambda x: jnp.roll(x, 2, axis),
        lambda x: jnp.diff(jnp.pad(x, [(int(at == axis), 0) for at in range(3)]), axis=axis),
        lambda x: jnp.stack([x, x**2], axis).prod(axis),
        lambda x: jnp.moveaxis(x, axis, 0) * lax.broadcasted_iota(float, x.shape, axis),
        lambda x: jnp.take_along_axis(x, PLACES, axis),
        lambda x: jnp.take(x, PLACES[0, 0], axis),
        lambda x: jnp.tensordot(x, CUBE[0], (axis, 0)) + jnp.tensordot(CUBE[0], x, (1, axis)),
        lambda x: jnp.concatenate(jnp.split(x, [2], axis)[::-1], axis),
        lambda x: jnp.tile(lax.slice_in_dim(x, 0, 6, 2, axis), [1 + (at == axis) for at in range(3)]),
        lambda x: jax.nn.softmax(jnp.expand_dims(x, axis), axis - 3).squeeze(axis),
    ]


OPERATIONS = [
    *(operation for axis in range(3) for operation in along(axis)),
    lambda x: x.reshape(36, 6).reshape(6, 36).reshape(x.shape) + x.ravel()[PLACES * 7],
    lambda x: jnp.einsum("abc,acd->abd", x, CUBE) + jnp.einsum("bac,cad->abd", x, CUBE),
    lambda x: jax.vmap(jax.vmap(lambda row, at: jax.ops.segment_sum(row, at, 6)))(x, PLACES),
    lambda x: x.at[PLACES[0, 0]].add(x) + jax.nn.relu(x - 0.5),
]
