"""Does the model fit the counts?

The test is posterior predictive: each draw's deviance on the observed counts is compared with its deviance on
counts that it replicates, with each row's visits held fixed. In a real log the visits depend on the outcomes,
which can make that comparison cry wolf when many rows have few visits. So a p-value is never reported below
1 / B, where B is the Bayes factor for letting the rows stray from the model. B is a martingale with mean 1
under the model, so that bound holds however the actions were chosen and whenever the log ends.
"""

import dataclasses

import jax
import numpy as np
from scipy.special import gammaln, logsumexp, xlogy

from tsmdp_ppl._inference import row_check
from tsmdp_ppl._layout.layout import Layout

_LISTED = 5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ModelCheck:
    """The result of `Posterior.check`. The p-values are adjusted for all the tests made, and are conservative.

    Attributes:
        passed: no p-value is under `level`.
        p_value: for all the counts together.
        row_p_values: `[S, A]`, for each state and action; NaN where there are no counts.
        findings: where the model fails, in words, worst first.
        level: the false-alarm rate that is not exceeded.
    """

    passed: bool
    p_value: float
    row_p_values: np.ndarray
    findings: tuple[str, ...]
    level: float

    def __repr__(self) -> str:
        if self.passed:
            return f"No misfit was found at level {self.level:g} (overall p = {self.p_value:.2g})."
        return "\n  ".join([f"The model does not fit (overall p = {self.p_value:.2g}).", *self.findings])


def check_fit(
    layout: Layout,
    counts: np.ndarray,
    probs: np.ndarray,
    level: float,
    rng: np.random.Generator,
    share: float = 1,
) -> ModelCheck:
    """`probs[N, R, K]` are N posterior draws of the R visited rows, with each successor in its first slot.

    This test may spend `share` of the level.
    """
    visited = counts.any(axis=-1)
    observed, row_p_values = counts[visited], np.full(visited.shape, np.nan)
    if not visited.any():
        return ModelCheck(True, 1.0, row_p_values, (), level)
    expected = probs * observed.sum(axis=-1, keepdims=True)
    excess = _deviance(rng.multinomial(observed.sum(axis=-1), probs), expected) - _deviance(
        observed, expected
    )
    overall_evidence, row_evidence = _log_bayes_factors(observed, probs)

    def p_value(excess: np.ndarray, evidence: np.ndarray, tests: int) -> np.ndarray:
        predictive = (1 + np.sum(excess >= -1e-9, axis=0)) / (1 + len(excess))
        # Half of the level goes to the overall test, and half to the rows.
        return np.minimum(1, 2 / share * np.maximum(predictive, tests * np.exp(-np.maximum(evidence, 0))))

    overall = float(p_value(excess.sum(axis=1), overall_evidence, 1))
    by_row = row_p_values[visited] = p_value(excess, row_evidence, len(observed))
    ranked, rows = np.argsort(-row_evidence), np.argwhere(visited)
    failing = ranked[by_row[ranked] < level]
    findings = []
    if overall < level and not len(failing):
        findings.append("The misfit is spread out: no state and action fails by itself. The furthest off:")
    for row in (failing if len(failing) or overall >= level else ranked)[:_LISTED]:
        findings.append(
            _finding(layout, rows[row], observed[row], expected[:, row].mean(axis=0), by_row[row])
        )
    if len(failing) > _LISTED:
        findings.append(f"{len(failing) - _LISTED} more states and actions fail; see row_p_values.")
    return ModelCheck(not findings, overall, row_p_values, tuple(findings), level)


def with_rows(moves: ModelCheck, layout: Layout, statistics: np.ndarray, law: row_check.Law) -> ModelCheck:
    """Add the test of the rewards or holding times, which has half of the level. `law` is the observed rows'."""
    paid = statistics.any(axis=-1)
    evidence, row_evidence = row_check.log_bayes_factors(statistics[paid], law)
    overall, by_row = (
        np.minimum(1, 4 * tests * np.exp(-np.maximum(found, 0)))
        for found, tests in [(evidence, 1), (row_evidence, paid.sum())]
    )
    ranked = np.argsort(-row_evidence)
    failing = ranked[by_row[ranked] < moves.level]
    findings = moves.findings + tuple(
        row_check.finding(
            layout,
            np.argwhere(paid)[row],
            statistics[paid][row],
            jax.tree.map(lambda t, row=row: t[:, row], law),
            by_row[row],
        )
        for row in (failing if len(failing) or overall >= moves.level else ranked)[:_LISTED]
    )
    row_p_values = moves.row_p_values.copy()
    row_p_values[paid] = np.fmin(row_p_values[paid], by_row)
    return ModelCheck(not findings, min(moves.p_value, float(overall)), row_p_values, findings, moves.level)


def _deviance(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return 2 * np.sum(xlogy(counts, counts) - xlogy(counts, np.maximum(expected, 1e-300)), axis=-1)


def _log_bayes_factors(observed: np.ndarray, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return them for letting all rows, and each alone, be a Dirichlet draw of unknown tightness around the model's."""
    visits, possible = observed.sum(axis=-1), probs.any(axis=0)
    under_model = xlogy(observed, probs).sum(axis=-1)
    overall, by_row = [], []
    for tightness in 4.0 ** np.arange(np.ceil(np.log(visits.max()) / np.log(4)) + 3):
        # The flat part lets one outcome that the model finds nearly impossible count against it.
        alpha = tightness * probs + possible * 0.5 / possible.sum(axis=-1, keepdims=True)
        total, alpha = alpha.sum(axis=-1), np.where(possible, alpha, 1)
        rising = np.sum(gammaln(alpha + observed) - gammaln(alpha), axis=-1)
        log_ratio = rising - gammaln(total + visits) + gammaln(total) - under_model
        overall.append(logsumexp(log_ratio.sum(axis=1)))
        by_row.append(logsumexp(log_ratio, axis=0))
    terms = np.log(len(probs) * len(overall))
    return logsumexp(overall) - terms, logsumexp(by_row, axis=0) - terms


def _finding(layout: Layout, row: np.ndarray, seen: np.ndarray, expected: np.ndarray, p: float) -> str:
    state, action = row
    slot = np.argmax(xlogy(seen, seen / np.maximum(expected, 1e-300)) - seen + expected)
    return (
        f"From {layout.row_label(state, action)}, {seen[slot]:,} of {seen.sum():,} transitions went to "
        f"{layout.state_label(layout.next_states[state, action, slot])}; the model expects "
        f"{expected[slot]:,.{1 if expected[slot] >= 0.1 else 4}f} (p = {p:.2g})."
    )
