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
    """Build and call it in 64-bit mode. Nothing is changed in place, so a caller can always go back.

    A compiled call costs microseconds for each array, which is more than a step's arithmetic. So within an
    epoch, the leaves that a step touches stay packed in one vector of 64-bit words, after the step's fields.
    """

    def __init__(self, learner: Learner) -> None:
        blank, self._structure = jax.tree.flatten(epochs.start(learner, 0))

        def begin(leaves: Leaves, counts: Array) -> Leaves:
            progress = jax.tree.unflatten(self._structure, leaves)
            return jax.tree.leaves(epochs.begin_epoch(learner, epochs.absorb(learner, progress, counts)))

        def observe(leaves: Leaves, step: Array) -> Leaves:
            progress = jax.tree.unflatten(self._structure, leaves)
            return jax.tree.leaves(epochs.observe(learner, progress, Step(*step)))

        self._no_counts = jnp.zeros(learner.mdp._layout.shape, dtype=int)
        self._begin = jax.jit(begin).lower(blank, self._no_counts).compile()

        fields = len(Step._fields)
        touched = _touched(jax.make_jaxpr(observe)(blank, np.zeros(fields, dtype=np.int64)).jaxpr)
        ends = fields + np.cumsum([blank[index].size for index in touched])
        self._spans = {
            index: slice(end - blank[index].size, end) for index, end in zip(touched, ends, strict=True)
        }
        self._ended = self._spans[jax.tree.unflatten(self._structure, range(len(blank))).clock.ended].start

        def observe_packed(packed: Array) -> Array:
            return self._pack(jnp, observe(self._unpack(blank, packed), packed[:fields]))

        self._observe = jax.jit(observe_packed).lower(self.pack(blank)).compile()

    def progress(self, leaves: Leaves, packed: np.ndarray | None = None) -> Progress:
        """The state after the steps in `packed`, in the epoch that began with `leaves`."""
        return jax.tree.unflatten(self._structure, leaves if packed is None else self._unpack(leaves, packed))

    def begin(self, progress: Progress, counts: np.ndarray | None) -> Leaves:
        """The leaves once these counts are added, and the next epoch has begun."""
        leaves = self._begin(jax.tree.leaves(progress), self._no_counts if counts is None else counts)
        return list(map(np.asarray, leaves))

    def pack(self, leaves: Leaves) -> np.ndarray:
        return self._pack(np, leaves)

    def observe(self, packed: np.ndarray, step: tuple[int, ...]) -> tuple[np.ndarray, bool]:
        """The vector after the `Step` with these fields, and whether it ended the epoch."""
        packed[: len(step)] = step
        after = np.array(self._observe(packed))
        return after, bool(after[self._ended])

    def _pack(self, xp: Any, leaves: Leaves) -> Any:
        words = [xp.ravel(leaves[index]).astype(_word(leaves[index])).view(np.int64) for index in self._spans]
        return xp.concatenate([xp.zeros(len(Step._fields), dtype=np.int64), *words])

    def _unpack(self, leaves: Leaves, packed: Any) -> Leaves:
        leaves = leaves.copy()
        for index, span in self._spans.items():
            like = leaves[index]
            leaves[index] = packed[span].view(_word(like)).astype(like.dtype).reshape(like.shape)
        return leaves


def _word(leaf: Any) -> type:
    return np.float64 if leaf.dtype.kind == "f" else np.int64


def _touched(jaxpr: Any) -> list[int]:
    """The leaves that a function from leaves to leaves reads, or does not hand back as they came."""
    read = {id(variable) for equation in jaxpr.eqns for variable in equation.invars}
    moved = [
        (before, after)
        for before, after in zip(jaxpr.invars, jaxpr.outvars, strict=False)
        if before is not after
    ]
    read |= {id(variable) for pair in moved for variable in pair}
    return [index for index, variable in enumerate(jaxpr.invars[:-1]) if id(variable) in read]
