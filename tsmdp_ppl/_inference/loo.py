"""Leave-one-out cross-validation from counts, with no array as long as the log."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_softmax, logsumexp

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.records import Spans, record_label
from tsmdp_ppl._inference.mending import sampled
from tsmdp_ppl._inference.predictive import distinct_transitions, observed_log_probs, row_laws
from tsmdp_ppl._model.data import checked_history
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.tally import with_routes
from tsmdp_ppl._results.arviz_bridge import smoothed_log_weights
from tsmdp_ppl._sampling.posterior import Draws
from tsmdp_ppl._util.errors import TSMDPError

MAX_FOLDS = 500
MIN_DRAWS = 25  # a fifth of them make the tail that is smoothed, and it needs five
_WORST_K = 0.7  # beyond it, importance sampling is unreliable
_WORST_ERROR = 0.5  # of one transition's log predictive probability


@dataclasses.dataclass(frozen=True, repr=False)
class Loo:
    """How well the model predicts each transition from all the others.

    Attributes:
        elpd: the sum of the log predictive probabilities. Higher is better.
        se: its standard error.
        p: the effective number of parameters.
        pareto_k: the worst of the importance sampler's diagnostics. It is at most 0.7, since the model is fitted
            again without any transition that exceeds that.
    """

    elpd: float
    se: float
    p: float
    pareto_k: float

    def __repr__(self) -> str:
        return f"Loo(elpd={self.elpd:.2f}, se={self.se:.2f}, p={self.p:.2f}, pareto_k={self.pareto_k:.2f})"


def from_draws(log_probs: np.ndarray, repeats: np.ndarray, refit: Callable[[int], float], refits: int) -> Loo:
    """Cross-validate from `log_probs[C, N]`, for N draws and C distinct transitions seen `repeats[C]` times.

    Leaving out any one of a kind gives the same posterior, so each kind is computed once. `refit` gives a kind's
    log predictive probability where importance sampling cannot.
    """
    without, pareto_k = -log_probs, np.zeros(len(repeats))
    varying = np.ptp(log_probs, axis=1) > 1e-12
    if varying.any():
        without[varying], pareto_k[varying] = smoothed_log_weights(log_probs[varying])
    reliable, left_out = pareto_k <= _WORST_K, _predicted(log_probs, without)
    if len(swaying := np.flatnonzero(~reliable)) > refits:
        raise TSMDPError(
            f"{len(swaying):,} distinct transitions sway the posterior so much that loo must fit the model again "
            f"without each; allow that with loo(refits={len(swaying)})"
        )
    left_out[swaying] = [refit(kind) for kind in swaying.tolist()]
    fitted = _predicted(log_probs, np.zeros((1, log_probs.shape[1])))
    return _totals(repeats, fitted, left_out, float(pareto_k[reliable].max()) if reliable.any() else 0.0)


def by_refitting(
    family: Family, history: History, draws: Draws, seed: int, acceptance: float, kind: int
) -> float:
    """Return the log predictive probability of one of `observed_log_probs`'s kinds, from a second fit without it.

    That probability is the ratio of the two posteriors' normalising constants. Bridge sampling finds it from both
    sets of draws (Meng and Wong, 1996), which works even if few of the second set make the transition likely.
    """
    counts, size, spans = np.array(history.counts), len(draws.weights), history.spans
    only, (places, slots) = History(np.zeros_like(counts), None), distinct_transitions(family, counts)  # type: ignore[arg-type]
    if kind < len(places):
        state, action = np.argwhere(counts.any(axis=-1))[places[kind]]
        only.counts[state, action, slots[kind]], is_jump = 1, family.layout.timed
        label = family.layout.slot_label(state, action, slots[kind])
    else:
        records, taken = spans.listed, np.arange(len(spans.listed.times)) == (at := kind - len(places))
        state, action, is_jump = (
            records.state[at],
            records.action[at],
            family.layout.timed and records.later[at] < 0,
        )
        only = only._replace(
            spans=with_routes(family, Spans(records._replace(times=1 * taken), spans.watched))
        )
        spans = (
            Spans(records._replace(times=records.times - taken), spans.watched)
            if records.times.sum() > 1
            else None
        )
        label = record_label(family.layout, records, at)
    reduced = checked_history(family, counts - only.counts, history.rewards, history.times, spans)
    chains, length = draws.picks.shape
    second, doubt = sampled(family, reduced, chains, length, seed + 1 + kind, acceptance, None)
    if doubt:
        raise TSMDPError(f"loo could not fit the model without {label}: {doubt}")
    ratios = np.array([observed_log_probs(family, own.values, size, only)[0][0] for own in (draws, second)])
    timing = 0.0
    if is_jump:
        # The second fit has lost the jump's time as well, and only where it led is to be predicted.
        row = np.arange(counts[..., 0].size).reshape(counts.shape[:2]) == state * counts.shape[1] + action
        rates = np.log([row_laws(family, own.values, size, row).rates[:, 0] for own in (draws, second)])
        ratios, timing = ratios + rates, logsumexp(rates[1]) - np.log(size)
    finite = ratios[np.isfinite(ratios)]
    found = brentq(lambda level: expit(ratios - level).sum() - size, finite.min() - 50, finite.max() + 50)
    overlap = np.sum(expit(ratios - found) * expit(found - ratios))
    if overlap * (_WORST_ERROR**2 + 2 / size) < 1:
        raise TSMDPError(
            f"loo cannot predict {label} from the rest, since the posteriors with and without it hardly overlap; "
            "fit with more draws, or put the model on a grid, where loo is exact"
        )
    return found - timing


def from_members(log_probs: np.ndarray, repeats: np.ndarray, log_prior: np.ndarray) -> Loo:
    """Cross-validate exactly, over the N members of a finite family."""
    ruled_out = np.isneginf(log_probs)
    finite = np.where(ruled_out, 0.0, log_probs)
    # A member that one transition rules out comes back when that transition is left out.
    joint, objections = log_prior + repeats @ finite, repeats @ ruled_out
    without = np.where(objections > ruled_out, -np.inf, joint - finite)
    fitted = _predicted(log_probs, np.where(objections > 0, -np.inf, joint)[None])
    return _totals(repeats, fitted, _predicted(log_probs, without), 0.0)


def _predicted(log_probs: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Return `[C]`: the log of each transition's mean probability, under unnormalised weights on the N values."""
    return logsumexp(log_softmax(log_weights, axis=1) + log_probs, axis=1)


def _totals(repeats: np.ndarray, fitted: np.ndarray, left_out: np.ndarray, k: float) -> Loo:
    elpd = repeats @ left_out
    se = np.sqrt(repeats @ (left_out - elpd / repeats.sum()) ** 2)
    return Loo(float(elpd), float(se), float(repeats @ (fitted - left_out)), k)


def folds(repeats: np.ndarray) -> np.ndarray:
    """Return `[F, C]`: the transitions, dealt at random into equal folds. The same counts always give the same deal."""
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
