"""The search for one policy of low expected loss.

The exact problem is NP-hard (Steimle, Kaufman and Denton, 2021), and its answer need not be optimal under any one
draw. Where there are few policies, all are tried. Otherwise the likely ones are, and the best is then changed in one
state at a time. Groups do not affect each other, so each evaluation tries a policy for every group at once.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._planning.evaluation import weighted
from tsmdp_ppl._planning.many import SUBSAMPLE, Members, batch_planner

# The search is bounded by the numbers that it works on, and not by the clock, so that its result is repeatable.
_WORK, _LARGE = 5e8, 5e5
_FEWEST_TRIALS, _MOST_TRIALS = 24, 4096
_FINALISTS = 4
_TIE = 1e-10  # relative to the values


@float64
def best_policy(decisions: Decisions, weights: np.ndarray) -> np.ndarray:
    layout = decisions.family.layout
    if layout.policies is not None:
        worth = [decisions.mean(weighted(decisions.evaluate(policy), weights)) for policy in layout.policies]
        return layout.policies[np.argmax(worth)]
    groups, likeliest = decisions.groups, decisions.likeliest()[0].ravel()
    # A group without weight still needs a sensible policy.
    weights = np.where(np.bincount(groups, weights)[groups] > 0, weights, 1.0)
    cells = np.resize(groups, len(likeliest))
    members = np.split(np.argsort(cells, kind="stable"), np.cumsum(np.bincount(cells))[:-1])

    def worth_by_group(choices: list[np.ndarray], mdps: Members, shares: np.ndarray) -> np.ndarray:
        policy = _joined(members, choices).reshape(layout.policy_shape)
        gains = mdps.evaluate(policy)
        return np.bincount(groups, np.where(weights > 0, weighted(gains.T, shares), 0.0) * weights)

    held = batch_planner(decisions.family).numbers_held
    index, shares = decisions.subsample(SUBSAMPLE if held > _LARGE else 4 * SUBSAMPLE)
    subsample = decisions.members_at(index)
    trials = int(np.clip(_WORK / (len(index) * held), _FEWEST_TRIALS, _MOST_TRIALS))
    searches = [_Group(decisions, own, trials) for own in members]
    for _ in range(trials):
        if not any(search.trial is not None for search in searches):
            break
        found = worth_by_group(
            [search.best if search.trial is None else search.trial for search in searches], subsample, shares
        )
        for search, value in zip(searches, found, strict=True):
            search.record(value)

    # The subsample only narrows the field. The winner is chosen on all the draws.
    fields = [search.finalists(likeliest[own]) for search, own in zip(searches, members, strict=True)]
    rounds = [[field[min(at, len(field) - 1)] for field in fields] for at in range(max(map(len, fields)))]
    finals = np.array(
        [worth_by_group(choices, decisions.members, decisions.draws.weights) for choices in rounds]
    )
    winners = [rounds[_first_best(column)][group] for group, column in enumerate(finals.T)]
    return _joined(members, winners).reshape(layout.policy_shape)


class _Group:
    """The search among the actions of some `cells` of a flattened policy. `trial` is what to evaluate next."""

    def __init__(self, decisions: Decisions, cells: np.ndarray, trials: int) -> None:
        layout = decisions.family.layout
        states = cells % layout.shape[0]
        self._chances = np.where(
            layout.allowed[states], decisions.probabilities.reshape(-1, layout.shape[1])[cells], -1.0
        )
        ranked = np.argsort(-self._chances, axis=1, kind="stable")
        counts = np.where(layout.terminal[states], 1, layout.allowed[states].sum(axis=1))
        self._options = [row[:count] for row, count in zip(ranked, counts, strict=True)]
        self._tried: dict[bytes, tuple[float, np.ndarray]] = {}
        self.best, self._best_worth = ranked[:, 0], -np.inf
        if np.log(counts).sum() <= math.log(trials) + 1e-9:
            self._trials: Iterator[np.ndarray] = map(np.array, itertools.product(*self._options))
        else:
            drawn = decisions.plans.policy.reshape(len(decisions.draws.weights), -1)[:, cells]
            policies, which = np.unique(drawn, axis=0, return_inverse=True)
            likely = policies[np.argsort(-np.bincount(which.ravel(), decisions.draws.weights))[: trials // 3]]
            self._trials = itertools.chain([self.best], likely, self._changes())
        self.trial: np.ndarray | None = next(self._trials)

    def record(self, worth: float) -> None:
        if self.trial is None:
            return
        self._tried[self.trial.tobytes()] = worth, self.trial
        tied = math.isclose(worth, self._best_worth, rel_tol=_TIE)
        # Of equally good policies, keep the one whose actions are likelier to be optimal.
        if self._sureness(self.trial) > self._sureness(self.best) if tied else worth > self._best_worth:
            self.best, self._best_worth = self.trial, worth
        self.trial = next((trial for trial in self._trials if trial.tobytes() not in self._tried), None)

    def finalists(self, likeliest: np.ndarray) -> list[np.ndarray]:
        """Return the best that were tried, with one of each set of equals, and the `likeliest`."""
        found, last = [self.best], self._best_worth
        for worth, trial in sorted(
            self._tried.values(), key=lambda pair: (-pair[0], -self._sureness(pair[1]))
        ):
            if worth < last and not math.isclose(worth, last, rel_tol=_TIE):
                found, last = [*found, trial], worth
                if len(found) == _FINALISTS:
                    break
        return found if any(np.array_equal(policy, likeliest) for policy in found) else [*found, likeliest]

    def _sureness(self, policy: np.ndarray) -> float:
        return float(self._chances[np.arange(len(policy)), policy].sum())

    def _changes(self) -> Iterator[np.ndarray]:
        """Yield the best policy so far with one action changed, likeliest first, until none helps; then with two."""
        for size in (1, 2):
            before = None
            while before is not self.best:
                before = self.best
                changes = [
                    (at, a) for at, actions in enumerate(self._options) for a in actions if a != before[at]
                ]
                changes.sort(
                    key=lambda change: self._chances[change[0], before[change[0]]] - self._chances[change]
                )
                plausible = [change for change in changes if self._chances[change] > 0][:12]
                for some in itertools.combinations(changes if size == 1 else plausible, size):
                    trial = self.best.copy()
                    for at, action in some:
                        trial[at] = action
                    yield trial


def _joined(members: list[np.ndarray], choices: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(choices)[np.argsort(np.concatenate(members))]


def _first_best(worth: np.ndarray) -> int:
    return int(np.argmax(np.isclose(worth, worth.max(), rtol=1e-13, atol=0)))
