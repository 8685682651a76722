"""Leave-one-out cross-validation from counts, with no array as long as the log."""

import dataclasses

import numpy as np
from scipy.special import log_softmax, logsumexp

from tsmdp_ppl._analysis.arviz_bridge import smoothed_log_weights
from tsmdp_ppl._util.errors import warn

MAX_FOLDS = 500
MIN_DRAWS = 25  # a fifth of them make the tail that is smoothed, and it needs five


@dataclasses.dataclass(frozen=True, repr=False)
class Loo:
    """How well the model predicts each transition from all the others.

    Attributes:
        elpd: the sum of the log predictive probabilities. Higher is better.
        se: its standard error.
        p: the effective number of parameters.
        pareto_k: the worst of the importance sampler's diagnostics. Above 0.7, `elpd` is unreliable.
    """

    elpd: float
    se: float
    p: float
    pareto_k: float

    def __repr__(self) -> str:
        return f"Loo(elpd={self.elpd:.2f}, se={self.se:.2f}, p={self.p:.2f}, pareto_k={self.pareto_k:.2f})"


def from_draws(log_probs: np.ndarray, repeats: np.ndarray) -> Loo:
    """From N draws of `log_probs[C, N]` for the C distinct transitions, each seen `repeats[C]` times.

    Leaving out any one of a kind gives the same posterior, so each kind is computed once.
    """
    without, worst = -log_probs, 0.0
    varying = np.ptp(log_probs, axis=1) > 1e-12
    if varying.any():
        without[varying], pareto_k = smoothed_log_weights(log_probs[varying])
        worst = float(np.max(pareto_k))
    if worst > 0.7:
        warn(f"one transition sways the posterior so much (Pareto k {worst:.2f}) that loo is unreliable")
    return _totals(log_probs, repeats, np.zeros((1, log_probs.shape[1])), without, worst)


def from_members(log_probs: np.ndarray, repeats: np.ndarray, log_prior: np.ndarray) -> Loo:
    """The same, exactly, for the N members of a finite family."""
    ruled_out = np.isneginf(log_probs)
    finite = np.where(ruled_out, 0.0, log_probs)
    # A member that one transition rules out comes back when that transition is left out.
    joint, objections = log_prior + repeats @ finite, repeats @ ruled_out
    without = np.where(objections > ruled_out, -np.inf, joint - finite)
    return _totals(log_probs, repeats, np.where(objections > 0, -np.inf, joint)[None], without, 0.0)


def _totals(
    log_probs: np.ndarray, repeats: np.ndarray, full: np.ndarray, without: np.ndarray, k: float
) -> Loo:
    fitted, left_out = (
        logsumexp(log_softmax(log_weights, axis=1) + log_probs, axis=1) for log_weights in (full, without)
    )
    elpd = repeats @ left_out
    se = np.sqrt(repeats @ (left_out - elpd / repeats.sum()) ** 2)
    return Loo(float(elpd), float(se), float(repeats @ (fitted - left_out)), k)


def folds(repeats: np.ndarray) -> np.ndarray:
    """[F, C]: the transitions, dealt at random into equal folds. The same counts always give the same deal."""
    total, rng = int(repeats.sum()), np.random.default_rng(0)
    size, left, dealt = min(total, MAX_FOLDS), repeats.copy(), []
    for fold in range(size - 1):
        hand = total * (fold + 1) // size - total * fold // size
        if total < 10**9:
            dealt.append(rng.multivariate_hypergeometric(left, hand))
        else:  # beyond NumPy's limit, where drawing with replacement is as good
            dealt.append(np.minimum(rng.multinomial(hand, left / left.sum()), left))
        left -= dealt[-1]
    return np.array([*dealt, left])
