"""A learner's functions, compiled to be called one at a time on the flat list of a `Progress`'s arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._drivers import progress as epochs
from tsmdp_ppl._drivers.progress import Progress
from tsmdp_ppl._learners.base import Learner, Step

Leaves = list[Any]


class Stepper:
    """Build and call it in 64-bit mode. Nothing is changed in place, so a caller can always go back."""

    def __init__(self, learner: Learner) -> None:
        blank, self._structure = jax.tree.flatten(epochs.start(learner, 0))

        def begin(leaves: Leaves, counts: Array) -> Leaves:
            return jax.tree.leaves(
                epochs.begin_epoch(learner, epochs.absorb(learner, self.progress(leaves), counts))
            )

        def observe(leaves: Leaves, step: Array) -> Leaves:
            return jax.tree.leaves(epochs.observe(learner, self.progress(leaves), Step(*step)))

        self.no_counts = jnp.zeros(learner.mdp._layout.shape, dtype=int)
        self.begin = jax.jit(begin).lower(blank, self.no_counts).compile()

        # A call costs about a microsecond for each array, so a step passes only those that it reads or writes.
        step = np.zeros(len(Step._fields), dtype=np.int64)
        jaxpr = jax.make_jaxpr(observe)(blank, step).jaxpr
        read = {id(variable) for equation in jaxpr.eqns for variable in equation.invars}
        self._written = [
            index for index, variable in enumerate(jaxpr.outvars) if variable is not jaxpr.invars[index]
        ]
        read |= {id(jaxpr.outvars[index]) for index in self._written}
        self._read = [index for index, variable in enumerate(jaxpr.invars[:-1]) if id(variable) in read]
        self._ended = self.progress(list(range(len(blank)))).clock.ended

        def observe_part(step: Array, *part: Array) -> Leaves:
            after = observe(_replaced(blank, self._read, part), step)
            return [after[index] for index in self._written]

        self._observe = jax.jit(observe_part).lower(step, *(blank[index] for index in self._read)).compile()

    def progress(self, leaves: Leaves) -> Progress:
        return jax.tree.unflatten(self._structure, leaves)

    def observe(self, leaves: Leaves, step: tuple[int, ...]) -> tuple[Leaves, bool]:
        """The leaves after the `Step` with these fields, and whether it ended the epoch."""
        part = self._observe(np.array(step), *[leaves[index] for index in self._read])
        leaves = _replaced(leaves, self._written, part)
        return leaves, bool(np.asarray(leaves[self._ended]))


def _replaced(leaves: Leaves, indices: list[int], values: Any) -> Leaves:
    leaves = leaves.copy()
    for index, value in zip(indices, values, strict=True):
        leaves[index] = value
    return leaves
