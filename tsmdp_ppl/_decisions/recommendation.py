"""One policy to follow, how sure each of its actions is, and what it is worth."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._decisions.limited import best_within
from tsmdp_ppl._decisions.policy_search import best_policy
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._layout.criteria import measure
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._planning.evaluation import unit_of, weighted
from tsmdp_ppl._planning.solve import policy_frame, price_line
from tsmdp_ppl._util.text import resolved

HARDLY = 5  # an action was hardly tried in a state if it was taken there fewer times than this


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Recommendation:
    """The result of `Posterior.recommend`. Under another criterion than the average, values take the place of gains.

    Attributes:
        policy: `[S]`, or `[length, S]` where episodes have a length. Under limits it is `[S, A]`, the chance of
            each action.
        expected_loss: the posterior mean of the gain that it gives up, against knowing the parameters and having
            no limits.
        table: a row for each state: its action, the `probability` that this is optimal, how often it was `tried`
            there, and whether it was `hardly_tried`, which is fewer than 5 times. Under limits, each action that may be
            taken has a row with its `chance`, and the probability is that of being optimal at the prices.
        groups: a row for each separate group of states that has weight: its `weight`, the policy's mean `gain` and
            `expected_loss`, and its mean `saving`, with a 95% interval from `saving_low` to `saving_high`.
        saving: `[chain, draw]`, under each draw that was planned for, its gain less that of the logged practice. It is
            None if there are no transitions.
        practice: `[S, A]`, the chances of the actions under the logged practice, or None. In states where the log
            shows no action, it is taken to follow this policy.
        measures: `[chain, draw]` by name, each measure under this policy, added up as the reward is.
        prices: for each limit, the gain that one more unit of its measure would add, at the margin.
        weights: `[S]`, the shares of the start states over which these are averaged.
    """

    policy: np.ndarray
    expected_loss: float
    table: pd.DataFrame
    groups: pd.DataFrame
    saving: np.ndarray | None
    practice: np.ndarray | None
    measures: dict[str, np.ndarray]
    prices: dict[str, float]
    weights: np.ndarray
    _certainty: tuple[Layout, np.ndarray, np.ndarray]  # as `certainty` returns it
    _draws: tuple[int, int]  # how many were planned for, and of how many

    def __repr__(self) -> str:
        layout, _, hardly_tried = self._certainty
        unit, against = unit_of(layout), ", against having no limits" * bool(self.prices)
        lines = [
            f"Recommended policy (expected loss {self.expected_loss:.2g} {unit}{against}):",
            layout.policy_text(self.policy),
        ]
        if self.saving is not None:
            lines.append(f"Saving against the logged practice: {interval_text(self.saving)} {unit}")
        if self.measures:
            lines += [
                f"Measures {unit}:",
                *(f"  {n} {interval_text(own)}" for n, own in self.measures.items()),
            ]
        if self.prices:
            lines.append(f"The limits hold in the posterior mean, and {price_line(self.prices)}")
        if len(self.groups) > 1:
            lines.append(self.groups.to_string(float_format="{:.4g}".format, max_rows=40, index_names=False))
        if hardly_tried.any():
            flagged = layout.states_label(np.atleast_2d(hardly_tried).sum(axis=0))
            lines.append(
                f"The log has the recommended action fewer than {HARDLY} times in {flagged}. There the advice rests "
                "on the model and the prior."
            )
        if self._draws[0] < self._draws[1]:
            lines.append("These figures are from {:,} of the posterior's {:,} draws.".format(*self._draws))
        return "\n".join(lines)


def certainty(advice: Recommendation) -> tuple[Layout, np.ndarray, np.ndarray]:
    """Return the layout and, for each of the policy's actions, its probability and whether it was hardly tried."""
    return advice._certainty


def _less(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the difference, or 0 where it is only rounding."""
    return np.where(abs(first - second) < 1e-14 * abs(first), 0.0, first - second)


def interval(draws: np.ndarray) -> np.ndarray:
    return np.quantile(draws, [0.025, 0.975], method="inverted_cdf")


def interval_text(draws: np.ndarray) -> str:
    low, high = interval(draws)
    spread = high - low if np.isfinite([low, high]).all() and high - low > 1e-12 * abs(high) else 0
    return "{} (95% interval {} to {})".format(*(resolved(x, spread, 3) for x in (draws.mean(), low, high)))


@float64
def recommend(
    whole: Decisions, given: Any, length: int | None, limits: Mapping[str, float]
) -> Recommendation:
    decisions = whole.among(length)
    layout, visits = decisions.family.layout, decisions.visits
    weights = decisions.weights(decisions.usual_weights if given is None else given)
    policy, prices = layout.actions.marked(best_policy(decisions, weights)), dict[str, float]()
    if limits:
        policy, prices = best_within(decisions, weights, policy, limits)
    gains, best = decisions.evaluate(policy), decisions.best_values(weights)
    practice = decisions.practice(policy) if visits.any() else None
    logged = None if practice is None else decisions.evaluate(practice)

    def worth(among: np.ndarray) -> tuple[dict[str, float], np.ndarray | None]:
        own = weighted(gains, among)
        row = {
            measure(layout.criterion): decisions.mean(own),
            "expected_loss": decisions.mean(_less(weighted(best, among), own)),
        }
        if logged is None:
            return row, None
        saving = _less(own, weighted(logged, among))
        low, high = interval(saving[decisions.draws.picks])
        return row | {"saving": decisions.mean(saving), "saving_low": low, "saving_high": high}, saving[
            decisions.draws.picks
        ]

    masses, states = np.bincount(decisions.groups, weights), layout.states.frame()
    members = {group: decisions.groups == group for group in np.flatnonzero(masses)}
    groups = pd.DataFrame(
        [
            {"weight": masses[group], **worth(weights * own / masses[group])[0]}
            for group, own in members.items()
        ],
        pd.Index(_group_names(layout, states, list(members.values())), name="group"),
    )
    overall, saving = worth(weights)
    table, sureness, hardly = _table(decisions.at_prices(prices), policy)
    measures, names = {}, decisions.family.measures
    if names:
        totals = decisions.members.totals(policy, weights, names, decisions.draws.weights)[0]
        measures = {name: own[decisions.draws.picks] for name, own in zip(names, totals.T, strict=True)}
    return Recommendation(
        policy=policy,
        expected_loss=float(overall["expected_loss"]),
        table=table,
        groups=groups,
        saving=saving,
        practice=practice,
        measures=measures,
        prices=prices,
        weights=weights,
        _certainty=(layout, sureness, hardly),
        _draws=(decisions.draws.picks.size, whole.draws.picks.size),
    )


def _table(decisions: Decisions, policy: np.ndarray) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return a recommendation's table and the two arrays of `certainty`, where a state may have several actions."""
    layout, tried = decisions.family.layout, np.round(decisions.visits).astype(int)
    hardly = (tried < HARDLY) & ((layout.allowed.sum(axis=1) > 1) & ~layout.terminal)[:, None]
    columns = {"probability": decisions.probabilities, "tried": tried, "hardly_tried": hardly}
    if policy.dtype.kind == "f":
        sureness = np.minimum((decisions.probabilities * (policy > 0)).sum(axis=1), 1)
        return policy_frame(layout, policy, columns), sureness, (hardly & (policy > 0)).any(axis=1)
    places = *np.indices(policy.shape, sparse=True), policy
    columns = {name: table[places[-table.ndim :]] for name, table in columns.items()}
    return policy_frame(layout, policy, columns), columns["probability"], columns["hardly_tried"]


def _group_names(layout: Layout, states: pd.DataFrame, groups: list[np.ndarray]) -> list[str]:
    """Name the groups by the variables that never change within one, if that tells them apart."""
    if len(groups) == 1 and groups[0].all():
        return ["all"]
    fixed = [name for name in states if all(states.loc[own, name].nunique() == 1 for own in groups)]
    names = [", ".join(f"{name}={states[name].iloc[own.argmax()]}" for name in fixed) for own in groups]
    distinct = fixed and len(set(names)) == len(names)
    return names if distinct else [f"from {layout.state_label(int(own.argmax()))}" for own in groups]
