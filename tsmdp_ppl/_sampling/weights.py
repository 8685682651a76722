"""Two ways to keep a finite family's log weights up to date during a run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._model.data import History, Step
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.statistics import row_log_likelihood, row_statistics, step_statistics
from tsmdp_ppl._sampling import exact
from tsmdp_ppl._util.flow import when
from tsmdp_ppl._util.memo import memoized

_MAX_TALLIED_SLOTS = 2048
_MAX_KINDS = 24
_ROW = 8


class Running:
    """Keeps the M log weights, and adds to each of them at every step.

    One more entry is a checksum of the data that they stand for. Given other data, it works them out afresh.
    """

    def __init__(self, family: Family) -> None:
        self._family, self._log_probs = family, exact.log_probs(family)
        self._row_laws = exact.row_laws(family) if family.program.has_row_law else None
        states, actions, slots = family.layout.shape
        marks = np.random.default_rng(0).integers(2**19, 2**20, (states, actions, slots + 3)) * 1.0
        self._count_marks, self._row_marks = marks[..., :slots], marks[..., slots:]

    def start(self) -> Any:
        return np.append(self._family.finite.log_prior, 0.0)

    def add_step(self, kept: Array, step: Step) -> Array:
        row, statistics = (step.state, step.action), step_statistics(step)
        terms, mark = self._log_probs[*row, step.slot], jnp.asarray(self._count_marks)[*row, step.slot]
        if statistics is not None:
            terms += row_log_likelihood(
                jax.tree.map(lambda table: table[:, *row], self._row_laws), statistics
            )
            mark += jnp.sum(jnp.asarray(self._row_marks)[row] * statistics)
        return kept + jnp.append(terms, mark)

    def current(self, kept: Array, history: History) -> tuple[Array, Array]:
        """What to keep, and the log weights up to a constant."""
        counts, statistics = history.counts, row_statistics(history)
        checksum = jnp.sum(self._count_marks * counts)
        checksum += 0 if statistics is None else jnp.sum(self._row_marks * statistics)

        def afresh(_: Array) -> Array:
            terms = exact.log_likelihoods(self._log_probs, counts)
            return self.start() + jnp.append(
                terms + exact.row_log_likelihoods(self._family, statistics), checksum
            )

        kept = when(~(jnp.abs(kept[-1] - checksum) <= 1e-13 * jnp.abs(checksum)), afresh, kept)
        return jnp.append(kept[:-1] - kept[:-1].max(), checksum), kept[:-1]


class Tallied:
    """Keeps nothing. Slots that have the same chance under every member are one *kind*, and the log weights
    are worked out from each kind's total count. A queue of any length has about ten kinds.
    """

    def __init__(
        self, family: Family, slots: np.ndarray, log_probs: np.ndarray, kinds: list[list[int]]
    ) -> None:
        # Each kind's slots, as flat indices into the counts, in rows of equal length that are padded with -1.
        rows = [
            np.pad(slots[kind], (0, -len(kind) % _ROW), constant_values=-1).reshape(-1, _ROW)
            for kind in kinds
        ]
        self._slots = np.concatenate(rows)
        self._kind_of_row = np.repeat(np.eye(len(kinds)), list(map(len, rows)), axis=1)  # [U, rows]
        self._log_probs = log_probs[[kind[0] for kind in kinds]]  # [U, M]
        self._log_prior = family.finite.log_prior

    def start(self) -> Any:
        return np.zeros(0)

    def add_step(self, kept: Array, step: Step) -> Array:
        return kept

    def current(self, kept: Array, history: History) -> tuple[Array, Array]:
        by_row = jnp.sum(history.counts.ravel()[self._slots] * (self._slots >= 0), axis=1)
        totals = jnp.sum(self._kind_of_row * by_row, axis=1)
        log_weights = jnp.asarray(self._log_prior)
        for kind, log_probs in enumerate(self._log_probs):
            term = totals[kind] * log_probs
            log_weights += term if np.isfinite(log_probs).all() else jnp.where(totals[kind] > 0, term, 0.0)
        return kept, log_weights


@memoized
def weights_for(family: Family) -> Running | Tallied:
    leading = family.layout.first_slot == np.arange(family.layout.shape[2])
    slots = np.flatnonzero(leading & family.layout.allowed[..., None])
    if family.program.has_row_law or len(slots) > _MAX_TALLIED_SLOTS:
        return Running(family)
    log_probs = np.asarray(exact.log_probs(family)).reshape(family.layout.next_states.size, -1)[slots]
    # Equal chances that were worked out in different ways differ in their last digits.
    kinds = _kinds(np.round(log_probs, 9) + 0.0)
    few = len(kinds) <= _MAX_KINDS and all(
        np.allclose(log_probs[k], log_probs[k[0]], 1e-14, 1e-14) for k in kinds
    )
    return Tallied(family, slots, log_probs, kinds) if few else Running(family)


def _kinds(rows: np.ndarray) -> list[list[int]]:
    """The indices of equal rows, grouped."""
    groups: dict[bytes, list[int]] = {}
    for index, row in enumerate(rows):
        groups.setdefault(row.tobytes(), []).append(index)
    return list(groups.values())
