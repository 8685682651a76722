"""Two ways to keep a finite family's log weights up to date during a run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.rewards import reward_log_likelihood, statistics_of
from tsmdp_ppl._posteriors import exact

# These choose what a saved agent holds, so changing them needs a migration.
_MAX_TALLIED_SLOTS = 2048
_MAX_KINDS = 24
_ROW = 8


class Running:
    """Keeps the M log weights, and adds to each of them at every step."""

    def __init__(self, mdp: ParametricMDP) -> None:
        self._mdp, self._log_chances = mdp, exact.log_chances(mdp)
        self._reward_laws = exact.reward_laws(mdp) if mdp._program.reward_law else (None, None)

    def start(self) -> Array:
        return jnp.asarray(self._mdp._finite.log_prior)

    def add_step(self, kept: Array, slot: tuple[Array, Array, Array], reward: Array | None) -> Array:
        if reward is not None:
            mean, sd = jax.tree.map(lambda table: table[:, slot[0], slot[1]], self._reward_laws)
            kept += reward_log_likelihood(mean, sd, statistics_of(reward))
        return kept + self._log_chances[slot]

    def add_batch(self, kept: Array, counts: Array, rewards: Any) -> Array:
        return (
            kept
            + exact.log_likelihoods(self._log_chances, counts)
            + exact.reward_log_likelihoods(self._mdp, rewards)
        )

    def current(self, kept: Array, counts: Array) -> tuple[Array, Array]:
        """What to keep, and the log weights up to a constant."""
        return kept - kept.max(), kept


class Tallied:
    """Keeps nothing. Slots that have the same chance under every member are one *kind*, and the log weights
    are worked out from each kind's total count. A queue of any length has about ten kinds.
    """

    def __init__(self, mdp: ParametricMDP, slots: np.ndarray, log_chances: np.ndarray) -> None:
        kinds = _kinds(log_chances)
        # Each kind's slots, as flat indices into the counts, in rows of equal length that are padded with -1.
        rows = [
            np.pad(slots[kind], (0, -len(kind) % _ROW), constant_values=-1).reshape(-1, _ROW)
            for kind in kinds
        ]
        self._slots = np.concatenate(rows)
        self._kind_of_row = np.repeat(np.eye(len(kinds)), list(map(len, rows)), axis=1)  # [U, rows]
        self._log_chances = log_chances[[kind[0] for kind in kinds]]  # [U, M]
        self._log_prior = mdp._finite.log_prior

    def start(self) -> Array:
        return jnp.zeros(0)

    def add_step(self, kept: Array, slot: tuple[Array, Array, Array], reward: Array | None) -> Array:
        return kept

    def add_batch(self, kept: Array, counts: Array, rewards: Any) -> Array:
        return kept

    def current(self, kept: Array, counts: Array) -> tuple[Array, Array]:
        by_row = jnp.sum(counts.ravel()[self._slots] * (self._slots >= 0), axis=1)
        totals = jnp.sum(self._kind_of_row * by_row, axis=1)
        log_weights = jnp.asarray(self._log_prior)
        for kind, log_chances in enumerate(self._log_chances):
            term = totals[kind] * log_chances
            log_weights += term if np.isfinite(log_chances).all() else jnp.where(totals[kind] > 0, term, 0.0)
        return kept, log_weights


def weights_for(mdp: ParametricMDP) -> Running | Tallied:
    leading = mdp._layout.first_slot == np.arange(mdp._layout.shape[2])
    slots = np.flatnonzero(leading & mdp.allowed[..., None])
    if mdp._program.reward_law or len(slots) > _MAX_TALLIED_SLOTS:
        return Running(mdp)
    log_chances = np.asarray(exact.log_chances(mdp)).reshape(mdp.next_states.size, -1)[slots]
    # Coarsely, so that a processor that rounds another way makes the same choice.
    few = len(_kinds(np.round(log_chances, 9).astype(np.float32) + 0.0)) <= _MAX_KINDS
    return Tallied(mdp, slots, log_chances) if few else Running(mdp)


def _kinds(rows: np.ndarray) -> list[list[int]]:
    """The indices of equal rows, grouped."""
    groups: dict[bytes, list[int]] = {}
    for index, row in enumerate(rows):
        groups.setdefault(row.tobytes(), []).append(index)
    return list(groups.values())
