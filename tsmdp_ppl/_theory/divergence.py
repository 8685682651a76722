"""The paper's marginal Kullback-Leibler divergence."""

import numpy as np
from numpy.typing import ArrayLike

from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.outcomes import matching, translated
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
    slots = _same_slots(layout_of(truth), layout_of(other), actions)
    theirs = np.where((slots >= 0) & (ours > 0), np.take_along_axis(theirs, slots, axis=1), 0.0)
    by_state = row_divergences(ours, theirs, elsewhere=1 - theirs.sum(axis=1))
    return float(weighted(stationary_laws(truth, actions[None]).log_share[0], by_state))


def _same_slots(ours: Layout, theirs: Layout, actions: np.ndarray) -> np.ndarray:
    """Return `[S, K]`: for each of our slots under a policy, the first of theirs with that outcome, or -1."""
    if {variable.name for variable in ours.observed} != {variable.name for variable in theirs.observed}:
        raise TSMDPError("the MDPs differ in what they observe; give both the same observed=")
    states, taken, slots = np.broadcast_arrays(
        np.arange(len(actions))[:, None], actions[:, None], np.arange(ours.shape[2])
    )
    successors, seen = ours.outcome(states.ravel(), taken.ravel(), slots.ravel())
    if not ours.observed:
        return theirs.slots(states, taken, successors.reshape(states.shape))
    found = matching(
        theirs, states.ravel(), taken.ravel(), successors, translated(seen, ours.observed, theirs)
    )
    return np.where(found.any(axis=1), found.argmax(axis=1), -1).reshape(states.shape)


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
