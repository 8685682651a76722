"""The paper's marginal Kullback-Leibler divergence."""

import numpy as np
from numpy.typing import ArrayLike

from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._model.mdp import MDP, layout_of, require_papers_setting
from tsmdp_ppl._theory.stationary import stationary_laws
from tsmdp_ppl._util.errors import TSMDPError

# Rows this close differ only by rounding, in float32 at worst, and 1e12 visits would not tell them apart.
SAME_ROW = 1e-12


@float64
def marginal_kl(truth: MDP, other: MDP, policy: ArrayLike) -> float:
    """Return D_c(truth || other): what one step of `policy[S]` in `truth` tells against `other`, in the long run.

    It is the sum over states of pi(s) KL(truth's row || other's row), where pi is the policy's long-run law
    from the start state. It is infinite if `other` rules out a transition that keeps occurring.
    """
    if not (isinstance(truth, MDP) and isinstance(other, MDP)):
        raise TSMDPError("marginal_kl needs two MDPs, such as family.at(...)")
    require_papers_setting("marginal_kl", truth, other)
    if truth.allowed.shape != other.allowed.shape:
        raise TSMDPError(
            f"the MDPs differ in their states and actions: {truth.allowed.shape} and {other.allowed.shape}"
        )
    layout_of(truth).require_order_of(layout_of(other), "the other MDP")
    actions = layout_of(other).checked_policies(
        "policy", layout_of(truth).checked_policies("policy", policy, 1), 1
    )
    states = np.arange(truth.num_states)
    ours, theirs = (layout_of(mdp).merged(mdp.probs)[states, actions] for mdp in (truth, other))
    rows = np.broadcast_arrays(states[:, None], actions[:, None], truth.next_states[states, actions])
    slots = layout_of(other).slots(*rows)
    theirs = np.where((slots >= 0) & (ours > 0), np.take_along_axis(theirs, slots, axis=1), 0.0)
    by_state = row_divergences(ours, theirs, elsewhere=1 - theirs.sum(axis=1))
    return float(weighted(stationary_laws(truth, actions[None]).log_share[0], by_state))


def row_divergences(p: np.ndarray, q: np.ndarray, elsewhere: np.ndarray | float = 0.0) -> np.ndarray:
    """Return KL(p || q) along the last axis, where q has the mass `elsewhere` on outcomes that are not listed.

    Each term is p log(p / q) - p + q. These are never negative, so close rows lose nothing to cancellation.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        log_ratio = np.where(np.abs(q - p) < p / 2, np.log1p((q - p) / p), np.log(q) - np.log(p))
        total = np.where(p > 0, q - p - p * log_ratio, q).sum(axis=-1) + elsewhere
    return np.where(total < SAME_ROW, 0.0, total)


def weighted(log_share: np.ndarray, by_state: np.ndarray) -> np.ndarray:
    """Return the mean of `by_state[..., S]`. Any state that recurs counts, however rarely, and no other does."""
    recurs = by_state[..., np.isfinite(log_share)]
    shares = np.maximum(np.exp(log_share[np.isfinite(log_share)]), 1e-280)
    return np.sum(recurs * shares, axis=-1)
