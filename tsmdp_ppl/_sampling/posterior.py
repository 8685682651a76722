"""A fixed posterior, as weighted values of the parameters."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._sampling.enumeration import log_likelihoods, member_laws
from tsmdp_ppl._util.errors import Fault, TSMDPError


class Draws(NamedTuple):
    """The posterior as N weighted parameter values: a finite family's members, or the draws themselves."""

    values: dict[str, np.ndarray]  # [N, ...]
    weights: np.ndarray  # [N]
    picks: np.ndarray  # [chain, draw], into N
    stats: dict[str, np.ndarray]  # [chain, draw], under ArviZ's names

    def taken(self, index: Any) -> dict[str, np.ndarray]:
        return row(self.values, index)

    def thinned(self, length: int) -> "Draws":
        """Return so many evenly spaced draws of each chain. They must be NUTS's, which have equal weights."""
        picks = self.picks[:, np.linspace(0, self.picks.shape[1] - 1, length).astype(int)]
        weights, places = np.full(picks.size, 1 / picks.size), np.arange(picks.size).reshape(picks.shape)
        return Draws(self.taken(picks.ravel()), weights, places, {})

    def spread(self, size: int) -> dict[str, np.ndarray]:
        """Return so many of the draws, evenly spaced among all."""
        return self.taken(self.picks.ravel()[np.linspace(0, self.picks.size - 1, size).astype(int)])


_log_likelihoods = Compiled(log_likelihoods)


def log_prior_given_rows(family: Family, history: History) -> np.ndarray:
    """Return `[M]`: the log weights given any rewards or holding times, and not where the transitions led."""
    return family.finite.log_prior + np.asarray(
        _log_likelihoods(member_laws(family)[1:], history.without_spans())
    )


def enumerated(family: Family, history: History, chains: int, draws: int, seed: int) -> Draws:
    log_joint = family.finite.log_prior + np.asarray(_log_likelihoods(member_laws(family), history))
    if history.spans is not None and np.isnan(log_joint).any():
        raise TSMDPError(Fault.TOO_MANY_JUMPS.message)
    if not np.isfinite(log_joint).any():
        raise TSMDPError(Fault.NO_POSTERIOR.message)
    weights = softmax(log_joint)
    index = np.random.default_rng(seed).choice(len(weights), size=(chains, draws), p=weights)
    return Draws(family.finite.values, weights, index, {"lp": log_joint[index]})
