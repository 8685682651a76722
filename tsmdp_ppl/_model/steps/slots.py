"""The slots into which the outcomes of each row of a step model are merged."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.flow import taken
from tsmdp_ppl._layout.variables import Variable
from tsmdp_ppl._model.steps.rows import OUT_OF_RANGE, UNUSED, Rows
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError

# Up to this many slots, a masked sum for each is faster than a scatter.
_FEW_SLOTS = 8
_ROWS_FOR_A_PATTERN = 8
_DIGITS = 12  # beyond these, two observed values differ only by rounding


class Slots:
    """Each row's distinct successors and observed values, in ascending order. Spare slots repeat the first.

    Args:
        successors: `[S, A, O]`, for each of the O outcomes.
        values: by name, each outcome's value of what is observed, as a table that broadcasts to that shape.

    Attributes:
        of_outcome: `[S, A, O]`, each outcome's slot, or K if it has none.
        next_states, observed, shown: as in a `Layout`.
    """

    def __init__(self, rows: Rows, successors: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        self.rows, successors = rows, np.where(rows.allowed[..., None], successors, UNUSED)
        self.strays, keys = successors == OUT_OF_RANGE, successors  # [S, A, O]
        coded = [_coded(rows, name, table, successors >= 0) for name, table in values.items()]
        if coded:
            seen, kind = np.unique(np.stack([at for _, at in coded], axis=1), axis=0, return_inverse=True)
            keys = successors.astype(np.int64)
            keys[successors >= 0] = keys[successors >= 0] * len(seen) + kind.ravel()
        order = np.argsort(keys, axis=-1)
        ascending = np.take_along_axis(keys, order, axis=-1)
        leads = (np.diff(ascending, axis=-1, prepend=UNUSED) > 0) & (ascending >= 0)
        rank = np.cumsum(leads, axis=-1, dtype=np.int32) - 1
        width, kinds = max(1, int(rank.max()) + 1), len(seen) if coded else 1
        self.of_outcome = np.empty_like(rank)
        np.put_along_axis(self.of_outcome, order, np.where(rank < 0, width, rank), axis=-1)
        found = np.full((*rows.allowed.shape, width), -1)
        found[np.arange(width) <= rank[..., -1:]] = ascending[leads]
        spare = np.where(found[..., :1] < 0, kinds * np.arange(len(found))[:, None, None], found[..., :1])
        found = np.where(found < 0, spare, found)
        self.next_states = found // kinds
        self.shown: Any = seen[found % kinds] if coded else None
        self.observed = tuple(variable for variable, _ in coded)

    def merged(self, weights: Array) -> Array:
        """Return `[S, A, K]`: the total of `weights[S, A, O]` in each slot.

        If there are `patterns`, weights that all the rows share may be given as `[O]`.
        """
        width = self.next_states.shape[-1]
        if width <= _FEW_SLOTS:
            belongs = jnp.asarray(self.of_outcome)[..., None, :] == jnp.arange(width)[:, None]
            return jnp.where(belongs, weights[..., None, :], 0.0).sum(axis=-1)

        def of_row(weights: Array, slots: Array) -> Array:
            return jax.ops.segment_sum(weights, slots, width)

        if weights.ndim == 1:
            patterns, pattern_of_row = self.patterns
            return taken(jax.vmap(of_row, (None, 0))(weights, jnp.asarray(patterns)), pattern_of_row)
        return jax.vmap(jax.vmap(of_row))(weights, jnp.asarray(self.of_outcome))

    @functools.cached_property
    def patterns(self) -> Any:
        """The distinct rows `[U, O]` of `of_outcome`, and which of them each row `[S, A]` is.

        It is None unless merging those alone would save much.
        """
        if self.next_states.shape[2] <= _FEW_SLOTS:
            return None
        rows, numbers = self.of_outcome.reshape(-1, self.of_outcome.shape[2]), dict[bytes, int]()
        pattern = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows], dtype=np.int32)
        if _ROWS_FOR_A_PATTERN * len(numbers) > len(rows):
            return None
        return rows[np.unique(pattern, return_index=True)[1]], pattern.reshape(self.rows.allowed.shape)

    def leaks(self, weights: Array, scale: Any = 1.0) -> Any:
        """[S, A, O]: the outcomes that lead out of range, with more weight than the rounding of `scale`."""
        if not self.strays.any():
            # XLA would reduce a full table of False while it compiles, at great cost in time and memory.
            return np.zeros((*self.rows.allowed.shape, 1), dtype=bool)
        return self.strays & (weights > 16 * jnp.finfo(weights.dtype).eps * scale)


def _coded(rows: Rows, name: str, table: np.ndarray, used: np.ndarray) -> tuple[Variable, np.ndarray]:
    """Return an observed value as a variable, and its level in each outcome that is `used`."""
    if name in {variable.name for variable in rows.variables} | {f"next_{own}" for own in rows.states.names}:
        raise TSMDPError(
            f"{name!r} is observed, and is also the title of a variable's column in a log; rename one"
        )
    values = np.broadcast_to(table, used.shape)[used]
    if not len(values):
        raise TSMDPError("every outcome leads to a state that is out of range")
    if values.dtype.kind == "U":
        levels = tuple(np.ravel(table).tolist())
        return Variable(name, levels), np.argmax(values[:, None] == np.array(levels), axis=1)
    if (bad := used & ~np.isfinite(table)).any():
        raise TSMDPError(f"the observed {name!r} is not finite in {rows.label(*first(bad)[:2])}")
    places = _DIGITS - len(f"{abs(values * 1.0).max():.0f}")
    whole = not (values % 1).any()
    distinct, at = np.unique(
        values * 1.0 if whole else np.round(values.astype(float), places), return_inverse=True
    )
    if np.array_equal(distinct, np.arange(len(distinct))):
        return Variable(name, range(len(distinct))), at
    return Variable(name, tuple(map(int if whole else float, distinct + 0.0))), at
