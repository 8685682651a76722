"""`solve`: the planner for one known MDP."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import pandas as pd

from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._layout.criteria import measure
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._model.measures import checked_limits
from tsmdp_ppl._planning.dead_ends import endless, idle_states, misfit
from tsmdp_ppl._planning.evaluation import evaluate, measure_lines, unit_of, weighted
from tsmdp_ppl._planning.known import KnownMDP
from tsmdp_ppl._planning.limits import best_within
from tsmdp_ppl._planning.planner import TOO_WIDE
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.text import variable_names

T = TypeVar("T")


class UndefinedError(TSMDPError, AttributeError):
    """An attribute that this result does not have. The message says why, and `hasattr` gives False."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """An optimal policy and its values. In continuous time, gains and their gaps are per unit of time.

    Where episodes have a length, `policy`, `gaps` and `optimal_actions` have a first axis for the stage.

    Attributes:
        policy: `[S]`. Ties go to the lowest action, or to the first policy of a restricted class. Under
            limits it is `[S, A]`, the chance of each action.
        value: what the criterion maximises, from the start. For the long-run average, that is the gain.
        values: `[S]`, the same from each state, at an episode's first stage.
        gaps: `[S, A]`, what each action loses against the policy's own; infinite where it is masked.
        optimal_actions: `[S, A]`, true for the policy's actions and those tied with them.
        prices: for each limit, the value that one more unit of its measure would add, at the margin. Under limits,
            `gaps` and `optimal_actions` are those of the rewards less the measures at these prices.
    """

    policy: np.ndarray
    gaps: np.ndarray
    optimal_actions: np.ndarray
    value: float
    values: np.ndarray
    prices: dict[str, float]
    _mdp: MDP
    _by_stage: np.ndarray  # the values, with the shape of the policy
    _bias: np.ndarray | None

    @property
    def gain(self) -> float:
        """The long-run reward per step, from the start. This, `gains` and `bias` exist only under that criterion."""
        return self._of_the_average("gain", self.value)

    @property
    def gains(self) -> np.ndarray:
        """`[S]`: the long-run reward per step, from each state."""
        return self._of_the_average("gains", self.values)

    @property
    def bias(self) -> np.ndarray:
        """`[S]`: relative values h with g + h = r + P h under `policy`. They are zero at the start state."""
        if self.prices:
            raise UndefinedError("a solution under limits has no bias; use gaps")
        return self._of_the_average("bias", self._bias)

    @functools.cached_property
    def measures(self) -> dict[str, float]:
        """By name, each measure under the policy, as `evaluate` gives it."""
        return evaluate(self._mdp, self.policy).measures if self._mdp.measures else {}

    def _of_the_average(self, name: str, value: T | None) -> T:
        if value is None or self._mdp.criterion:
            raise UndefinedError(
                f"{name} is defined only for the long-run average reward, and this MDP has {self._mdp.criterion}; "
                "use value or values"
            )
        return value

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each state, and for any stages: its variables, its action's, and its values.

        Under limits, each action that may be taken has a row, with its `chance`.
        """
        values = {measure(self._mdp.criterion): self._by_stage}
        if self._bias is not None:
            values["bias"] = self._bias
        return policy_frame(layout_of(self._mdp), self.policy, values)

    def __repr__(self) -> str:
        layout = layout_of(self._mdp)
        lines = [f"{measure(layout.criterion)} {self.value:.10g}", layout.policy_text(self.policy)]
        if self.prices:
            lines += [*measure_lines(layout, self.measures), price_line(self.prices)]
        return "\n".join(lines)


def price_line(prices: Mapping[str, float]) -> str:
    return f"one more unit is worth: {', '.join(f'{name} {price:.4g}' for name, price in prices.items())}"


def policy_frame(layout: Layout, policy: np.ndarray, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return a row for each entry of a policy: any stage, the state's and action's variables, and the `columns`.

    A stochastic policy has a row for each action with a chance, and a column may then be `[S]` or `[S, A]`.
    """
    if stochastic := policy.dtype.kind == "f":
        state, action = np.nonzero(policy)
        columns = {"chance": policy} | columns
        columns = {name: own[state, action] if own.ndim > 1 else own[state] for name, own in columns.items()}
    else:
        (stage, state), action = np.divmod(np.arange(policy.size), layout.shape[0]), policy.ravel()
    parts = layout.states.frame().iloc[state], layout.actions.frame().iloc[action]
    frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    if layout.terminal.any():
        columns = columns | {"terminal": layout.terminal[state]}
    names = variable_names([*columns, "stage"], frame.columns)
    if policy.ndim > 1 and not stochastic:
        frame.insert(0, names["stage"], stage)
    return frame.assign(**{names[name]: column.ravel() for name, column in columns.items()})


def values_by_stage(solution: Solution) -> np.ndarray:
    return solution._by_stage


def mdp_of(solution: Solution) -> MDP:
    return solution._mdp


@float64
def solve(mdp: MDP, *, limits: Mapping[str, float] | None = None) -> Solution:
    """Return the policy that is best from every state under the MDP's criterion, verified, or an error.

    With `limits`, it is the best from the start among the policies whose measures are at most so much. A measure is
    added up as the reward is, so a limit is on its long-run average or on its expected total.
    """
    known = KnownMDP("solve", mdp)
    limits = checked_limits(layout := layout_of(mdp), limits, mdp.measures)
    solution = _solution(known)
    # In a process that ends, the bias still ranks the actions by what they earn on the way. But the members of a
    # policy class are ranked by their gains alone.
    if (mdp.criterion or mdp.policies is not None) and (fault := misfit(mdp)):
        raise TSMDPError(fault)
    if not limits:
        return solution
    policy, prices, priced = best_within(known, limits, unit_of(layout))
    values = known.values(policy, mdp.rewards)
    return Solution(
        policy=policy,
        gaps=np.where(mdp.allowed, priced.gaps, np.inf),
        optimal_actions=priced.optimal | (policy > 0),
        value=float(weighted(values, layout.start_weights)),
        values=values,
        prices=dict(zip(limits, prices.tolist(), strict=True)),
        _mdp=mdp,
        _by_stage=values,
        _bias=None,
    )


@float64
def solve_quietly(mdp: MDP) -> Solution:
    """Do what `solve` does, without asking whether the criterion suits the MDP."""
    return _solution(KnownMDP("solve", mdp))


def _solution(known: KnownMDP) -> Solution:
    mdp, layout, result = known.mdp, known.layout, known.optimum(known.mdp.rewards)
    values, value_function, unverified = result.values, result.value_function, result.unverified
    if layout.open_ended:
        _require_ending(mdp, values, result.optimal, unverified)
    if unverified.any() and known.planner.graph.wide and known.planner.graph.ordering is None:
        raise TSMDPError(f"no policy could be verified as optimal: {TOO_WIDE}")
    if unverified.any():
        cause = (
            f"the values, of up to {np.abs(values).max():.3g}, dwarf the rewards too far for float64 to rank the "
            "actions; use a lower discount, shorter episodes, or the long-run average"
            if mdp.criterion
            else f"some move is so rare that the chain mixes too slowly for float64 (the bias spans "
            f"{np.ptp(value_function):.3g}); set negligible probabilities to zero, or use fewer states"
        )
        raise TSMDPError(
            f"the policy could not be verified as optimal in {layout_of(mdp).state_label(*first(unverified))}: {cause}"
        )
    value = float(values[mdp.start_state] if layout.start_probs is None else values @ layout.start_probs)
    tick_rate = 1 if mdp.rates is None else mdp.rates.max()
    return Solution(
        policy=layout.actions.marked(result.policy),
        gaps=np.where(mdp.allowed, result.gaps, np.inf),
        optimal_actions=result.optimal,
        value=value,
        values=values,
        prices={},
        _mdp=mdp,
        _by_stage=value_function if mdp.criterion else values,
        _bias=None if mdp.criterion else (value_function - value_function[mdp.start_state]) / tick_rate,
    )


def _require_ending(mdp: MDP, values: np.ndarray, tied: np.ndarray, unverified: np.ndarray) -> None:
    if np.isinf(values).any():
        raise endless(layout_of(mdp), np.isinf(values), profit=values.max() == np.inf)
    if not unverified.any() and (idle := idle_states(mdp, values, tied)).any():
        raise endless(layout_of(mdp), idle, profit=True)


def lost_gain(mdp: MDP, solution: Solution, start: int | None = None) -> np.ndarray:
    """Return `[S]`: the gain from the start less each state's, and exactly zero where they differ only by rounding."""
    gain = solution.gain if start is None else solution.gains[start]
    lost, size = gain - solution.gains, abs(gain) + np.abs(solution.gains)
    rounding = 2.0**-50 * size + 1e-12 * np.minimum(size, np.ptp(mdp.rewards[mdp.allowed]))
    return np.where(np.abs(lost) > rounding, lost, 0.0)
