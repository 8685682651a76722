"""Do the observed rewards or holding times fit the model? Bayes factors for letting each row have a law of its own.

Like those for transitions, they are martingales with mean 1 under the model, however the actions were chosen.
"""

from typing import Any

import numpy as np
from scipy.special import betaln, gammaln, logsumexp, xlogy

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.holding import HoldingTerm
from tsmdp_ppl._evidence.rewards import RewardTerm
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._util.text import resolved

Law = RewardTerm | HoldingTerm  # of R rows under N draws, `[N, R]`


def statistics_by_row(history: History) -> Any:
    """Return `[S, A, 3]`, which begin with a count and a sum, or None if the model learns from transitions alone."""
    if history.times is None:
        return history.rewards
    return np.stack([history.visits, history.times, np.zeros_like(history.times)], axis=-1)


def log_bayes_factors(statistics: np.ndarray, law: Law) -> tuple[np.ndarray, np.ndarray]:
    """Return them for all the rows of `statistics[R, 3]` straying together, and for each alone."""
    (mean, sd), (count, total, squares) = (
        (law.rates, None) if isinstance(law, HoldingTerm) else (law.mean, law.sd),
        statistics.T,
    )
    # A prior of this many pseudo-observations around the model's law. The smallest allows any distance.
    tightness = 4.0 ** np.arange(-4, np.ceil(np.log(max(count.max(), 1)) / np.log(4)) + 3)
    ratios = []
    for weight in tightness:
        if isinstance(law, HoldingTerm):
            # A Gamma factor on the rate, whose mean is 1.
            due = mean * total
            own = gammaln(weight + count) - gammaln(weight) - count * np.log(weight + due)
            ratios.append(own - weight * np.log1p(due / weight) + due)
        elif sd is None:
            wins, losses = weight * mean + 0.25, weight * (1 - mean) + 0.25
            own = betaln(wins + total, losses + count - total) - betaln(wins, losses)
            ratios.append(own - xlogy(total, mean) - xlogy(count - total, 1 - mean))
        else:
            # Normal-inverse-gamma, in the model's standard deviations.
            within, shift = (
                np.maximum(squares - total**2 / count, 0) / sd**2,
                ((total / count - mean) / sd) ** 2,
            )
            shape, left = max(weight, 1) / 2, (within + shift * count * weight / (count + weight)) / 2
            own = gammaln(shape + count / 2) - gammaln(shape) + shape * np.log(shape)
            own = own - (shape + count / 2) * np.log(shape + left) - np.log1p(count / weight) / 2
            ratios.append(own + (within + count * shift) / 2)
    terms = np.log(len(mean) * len(ratios))
    return logsumexp(np.sum(ratios, axis=2)) - terms, logsumexp(ratios, axis=(0, 1)) - terms


def finding(layout: Layout, row: np.ndarray, statistics: np.ndarray, law: Law, p: float) -> str:
    """`law` is that row's alone."""
    count, total, squares = statistics
    if isinstance(law, HoldingTerm):
        return (
            f"In {layout.row_label(*row)}, there were {count:,.0f} jumps in {total:,.4g} units of time; the model "
            f"expects {total * law.rates.mean():,.1f} (p = {p:.2g})."
        )
    mean, sd = law.mean, law.sd
    gap = abs(total / count - mean.mean())
    seen, expected = resolved(total / count, gap, 3), resolved(mean.mean(), gap, 3)
    if sd is not None and count > 1:
        seen += f" and standard deviation {np.sqrt(max(squares - total**2 / count, 0) / (count - 1)):.3g}"
        expected += f" and {sd.mean():.3g}"
    return (
        f"In {layout.row_label(*row)}, {count:,.0f} rewards had mean {seen}; the model expects {expected} "
        f"(p = {p:.2g})."
    )
