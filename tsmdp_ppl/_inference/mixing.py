"""How well some chains have mixed, by the diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

ArviZ has them too, but importing it takes longer than an easy model's draws do.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

_ENTRIES_AT_ONCE = 64


class Mixing(NamedTuple):
    """Each is NaN for an entry that never changes, and where there are too few draws."""

    ess: np.ndarray  # the effective sample size of the ranks, which stands for the bulk of the posterior
    ess_tail: np.ndarray  # the lesser of those for its 5% and 95% points
    r_hat: (
        np.ndarray
    )  # the greater of those for the ranks, and for the ranks of the distances from the median


def mixing(samples: np.ndarray) -> Mixing:
    """Return the diagnostics of each entry of `samples[chain, draw, ...]`."""
    (chains, draws, *shape), half = samples.shape, samples.shape[1] // 2
    flat = samples.reshape(chains, draws, -1)
    found = np.full((3, flat.shape[2]), np.nan)
    for start in range(0, flat.shape[2] * (half >= 2), _ENTRIES_AT_ONCE):
        some = slice(start, start + _ENTRIES_AT_ONCE)
        with np.errstate(invalid="ignore", divide="ignore"):
            found[:, some] = _of_halves(np.concatenate([flat[:, :half, some], flat[:, -half:, some]]) * 1.0)
    return Mixing(*found.reshape(3, *shape))


def normal_scores(samples: np.ndarray) -> np.ndarray:
    """Replace each of `samples[chain, draw, entry]` by the normal quantile of its rank among that entry's."""
    ranks = pd.DataFrame(samples.reshape(-1, samples.shape[2])).rank().to_numpy()
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(samples.shape)


def _of_halves(halves: np.ndarray) -> np.ndarray:
    low, median, high = np.quantile(halves, [0.05, 0.5, 0.95], axis=(0, 1))
    scores, folded = normal_scores(halves), normal_scores(abs(halves - median))
    tails = np.fmin(_size(1.0 * (halves <= low)), _size(1.0 * (halves <= high)))
    found = _size(scores), tails, np.fmax(gelman_rubin(scores), gelman_rubin(folded))
    return np.where(np.ptp(halves, axis=(0, 1)) > 0, found, np.nan)


def _size(samples: np.ndarray) -> np.ndarray:
    # NumPyro's estimate has no bound, and turns negative, where successive draws are opposed.
    total = samples.shape[0] * samples.shape[1]
    return 1 / np.maximum(1 / effective_sample_size(samples), 1 / (total * np.log10(total)))
