"""Does the model fit the evidence?

The test is posterior predictive: each draw's deviance on the observed counts is compared with its deviance on
counts that it replicates, with each row's visits held fixed. In a real log the visits depend on the outcomes,
which can make that comparison cry wolf when many rows have few visits. So a p-value is never reported below
1 / B, where B is the Bayes factor for letting the rows stray from the model. B is a martingale with mean 1
under the model, so that bound holds however the actions were chosen and whenever the log ends.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._inference import row_check
from tsmdp_ppl._inference.predictive import row_laws, row_probs
from tsmdp_ppl._inference.span_check import SpanTest, span_tests
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.outcomes import matching
from tsmdp_ppl._model.family import Family

_LISTED = 5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ModelCheck:
    """The result of `Posterior.check`. The p-values are adjusted for all the tests made, and are conservative.

    Attributes:
        passed: something was tested, and no p-value is under `level`.
        p_value: for all the evidence together; NaN if the model says for certain how each of its steps would end.
        row_p_values: `[S, A]`, for each state and action; NaN where nothing was tested.
        findings: where the model fails, in words, worst first.
        level: the false-alarm rate that is not exceeded.
        unlearnt: the parameters on which the best policy depends, and of which the evidence says nothing directly.
    """

    passed: bool
    p_value: float
    row_p_values: np.ndarray
    findings: tuple[str, ...]
    level: float
    unlearnt: tuple[str, ...] = ()

    def __repr__(self) -> str:
        if self.passed:
            verdict = f"No misfit was found at level {self.level:g} (overall p = {self.p_value:.2g})."
        elif self.findings:
            verdict = "\n  ".join([f"The model does not fit: {failed_test(self)}.", *self.findings])
        else:
            verdict = (
                "The fit could not be tested, since the data hold no outcome that the model leaves to chance."
            )
        return "\n".join([verdict, *remarks(self)])


class _Verdict(NamedTuple):
    """The result of testing one kind of evidence."""

    p_value: float
    row_p_values: np.ndarray
    findings: list[str]


def failed_test(check: ModelCheck) -> str:
    """Say which test found a misfit. The findings then say in what, and where."""
    if check.p_value < check.level:
        return f"the overall test fails (p = {check.p_value:.2g})"
    return (
        f"the test of each state and action by itself fails (p = {np.nanmin(check.row_p_values):.2g}), although the "
        f"overall test does not (p = {check.p_value:.2g})"
    )


def remarks(check: ModelCheck) -> list[str]:
    """Return what a reader must know besides whether the model fits."""
    if not check.unlearnt:
        return []
    more = len(check.unlearnt) - _LISTED
    names = ", ".join(check.unlearnt[:_LISTED]) + f" and {more} more" * (more > 0)
    return [
        f"The data taught nothing about {names}, on which the best policy depends. That is left to the prior."
    ]


def check_fit(
    family: Family,
    history: History,
    values: Any,
    size: int,
    level: float,
    rng: np.random.Generator,
    unlearnt: tuple[str, ...],
) -> ModelCheck:
    """Test each kind of evidence under `size` draws. The kinds have equal shares of the level."""
    layout, tests = family.layout, list[Callable[[float], _Verdict]]()
    rows, observed, probs = _single_steps(family, history, values, size, rng)
    if len(rows):
        tests.append(functools.partial(_of_counts, layout, rows, observed, probs, level, rng))
    if (statistics := row_check.statistics_by_row(history)) is not None and statistics.any():
        law = row_laws(family, values, size, statistics.any(axis=-1))
        tests.append(functools.partial(_of_rows, layout, statistics, law, level))
    if history.spans is not None and (found := span_tests(family, history.spans, values, size)):
        tests.append(functools.partial(_of_spans, layout, found, level))
    nothing = _Verdict(np.nan, np.full(layout.shape[:2], np.nan), [])
    overall, by_row, findings = zip(nothing, *(test(1 / len(tests)) for test in tests), strict=True)
    listed = tuple(finding for own in findings for finding in own)
    return ModelCheck(
        bool(tests) and not listed,
        float(np.fmin.reduce(overall)),
        np.fmin.reduce(by_row),
        listed,
        level,
        unlearnt,
    )


def _single_steps(
    family: Family, history: History, values: Any, size: int, rng: np.random.Generator
) -> tuple[Any, ...]:
    """Return `[R, 2]`, the rows whose steps are left to chance, and `[N, R, K]` twice: their counts and chances.

    Which steps are only partly seen depends on how they ended, so the counts alone are no fair sample. Each draw fills
    in the slots of those steps by its own chances.
    """
    counts, visited = np.asarray(history.counts), np.asarray(history.visits) > 0
    probs = row_probs(family, values, size, visited)
    partial: Any = ()
    possible, place = probs.sum(axis=0) > 0, np.cumsum(visited).reshape(visited.shape) - 1
    if history.spans is not None:
        steps = picked(listed := history.spans.listed, listed.later < 0)
        partial = zip(place[steps[:2]], matching(family.layout, *steps[:4]), steps.times, strict=True)
    observed = np.repeat(counts[visited][None], 1 if history.spans is None else size, axis=0)
    for at, slots, times in partial:
        if possible[at, ~slots].any():
            observed[:, at] += rng.multinomial(
                times, (own := probs[:, at] * slots) / own.sum(axis=1, keepdims=True)
            )
    tested = observed[0].any(axis=-1) & (possible.sum(axis=-1) > 1)
    return np.argwhere(visited)[tested], observed[:, tested], probs[:, tested]


def _of_counts(
    layout: Layout,
    rows: np.ndarray,
    observed: np.ndarray,
    probs: np.ndarray,
    level: float,
    rng: np.random.Generator,
    share: float,
) -> _Verdict:
    row_p_values, visits = np.full(layout.shape[:2], np.nan), observed[0].sum(axis=-1)
    expected = probs * visits[:, None]
    excess = _deviance(rng.multinomial(visits, probs), expected) - _deviance(observed, expected)
    overall_evidence, row_evidence = _log_bayes_factors(observed, probs)

    def p_value(excess: np.ndarray, evidence: np.ndarray, tests: int) -> np.ndarray:
        predictive = (1 + np.sum(excess >= -1e-9, axis=0)) / (1 + len(excess))
        # Half of the level goes to the overall test, and half to the rows.
        return np.minimum(1, 2 / share * np.maximum(predictive, tests * np.exp(-np.maximum(evidence, 0))))

    overall = float(p_value(excess.sum(axis=1), overall_evidence, 1))
    by_row = row_p_values[*rows.T] = p_value(excess, row_evidence, len(rows))
    ranked = np.argsort(-row_evidence)
    failing = ranked[by_row[ranked] < level]
    findings = []
    if overall < level and not len(failing):
        findings.append("The misfit is spread out: no state and action fails by itself. The furthest off:")
    for row in (failing if len(failing) or overall >= level else ranked)[:_LISTED]:
        findings.append(
            _finding(layout, rows[row], observed[0, row], expected[:, row].mean(axis=0), by_row[row])
        )
    if len(failing) > _LISTED:
        findings.append(f"{len(failing) - _LISTED} more states and actions fail; see row_p_values.")
    return _Verdict(overall, row_p_values, findings)


def _of_rows(
    layout: Layout, statistics: np.ndarray, law: row_check.Law, level: float, share: float
) -> _Verdict:
    """Test the rewards or the holding times. `law` is the observed rows'."""
    paid, row_p_values = statistics.any(axis=-1), np.full(statistics.shape[:2], np.nan)
    evidence, row_evidence = row_check.log_bayes_factors(statistics[paid], law)
    overall, by_row = _bounded(evidence, share / 2), _bounded(row_evidence, share / 2 / paid.sum())
    ranked, row_p_values[paid] = np.argsort(-row_evidence), by_row
    failing = ranked[by_row[ranked] < level]
    findings = [
        row_check.finding(
            layout,
            np.argwhere(paid)[row],
            statistics[paid][row],
            picked(law, (slice(None), row)),
            by_row[row],
        )
        for row in (failing if len(failing) or overall >= level else ranked)[:_LISTED]
    ]
    return _Verdict(float(overall), row_p_values, findings)


def _of_spans(layout: Layout, tests: list[SpanTest], level: float, share: float) -> _Verdict:
    """The overall Bayes factor is the sum of the tests' shares, so no test fails unless the whole does."""
    tests, row_p_values = sorted(tests, key=lambda test: test.evidence), np.full(layout.shape[:2], np.nan)
    overall = float(_bounded(logsumexp([test.evidence for test in tests]), share))
    for test in tests:
        row_p_values[test.row] = _bounded(test.evidence, share)
    failing = [test for test in tests if _bounded(test.evidence, share) < level] or tests[-1:] * (
        overall < level
    )
    findings = [
        f"{test.text} (p = {_bounded(test.evidence, share):.2g})." for test in failing[::-1][:_LISTED]
    ]
    return _Verdict(overall, row_p_values, findings)


def _bounded(evidence: Any, share: float) -> Any:
    """Return the p-value of a log Bayes factor that has this share of the level."""
    return np.minimum(1, np.exp(-np.maximum(evidence, 0)) / share)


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
        f"{layout.outcome_label(*layout.outcome(state, action, slot))}; the model expects "
        f"{expected[slot]:,.{1 if expected[slot] >= 0.1 else 4}f} (p = {p:.2g})."
    )
