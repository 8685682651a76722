"""`solve`: the planner for one known MDP."""

import dataclasses
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from tsmdp_ppl._jax.blocks import block_of, unpack
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import picked, to_numpy
from tsmdp_ppl._layout.criteria import measure
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._planning import factorised
from tsmdp_ppl._planning.criteria import Average, Planner
from tsmdp_ppl._planning.dead_ends import endless, idle_states, misfit
from tsmdp_ppl._planning.graph import Tables, no_plan, planned
from tsmdp_ppl._planning.planner import TOO_WIDE, plan, planner_for, starting_afresh, usual_lanes
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.text import variable_names

T = TypeVar("T")
_with_head_start = Compiled(Average.plan)


class UndefinedError(TSMDPError, AttributeError):
    """An attribute that this result does not have. The message says why, and `hasattr` gives False."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """An optimal policy and its values. In continuous time, gains and their gaps are per unit of time.

    Where episodes have a length, `policy`, `gaps` and `optimal_actions` have a first axis for the stage.

    Attributes:
        policy: `[S]`. Ties go to the lowest action, or to the first policy of a restricted class.
        value: what the criterion maximises, from the start. For the long-run average, that is the gain.
        values: `[S]`, the same from each state, at an episode's first stage.
        gaps: `[S, A]`, what each action loses against the policy's own; infinite where it is masked.
        optimal_actions: `[S, A]`, true for the policy's actions and those tied with them.
    """

    policy: np.ndarray
    gaps: np.ndarray
    optimal_actions: np.ndarray
    value: float
    values: np.ndarray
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
        return self._of_the_average("bias", self._bias)

    def _of_the_average(self, name: str, value: T | None) -> T:
        if value is None or self._mdp.criterion:
            raise UndefinedError(
                f"{name} is defined only for the long-run average reward, and this MDP has {self._mdp.criterion}; "
                "use value or values"
            )
        return value

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each state, and for any stages: its variables, its action's, and its values."""
        values = {"value": self._by_stage} if self._mdp.criterion else {"gain": self.gains, "bias": self.bias}
        return policy_frame(layout_of(self._mdp), self.policy, values)

    def __repr__(self) -> str:
        return f"{measure(self._mdp.criterion)} {self.value:.10g}\n{layout_of(self._mdp).policy_text(self.policy)}"


def policy_frame(layout: Layout, policy: np.ndarray, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return a row for each entry of a policy: any stage, the state's and action's variables, and the `columns`."""
    stage, state = np.divmod(np.arange(policy.size), layout.shape[0])
    parts = layout.states.frame().iloc[state], layout.actions.frame().iloc[policy.ravel()]
    frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    if layout.terminal.any():
        columns = columns | {"terminal": layout.terminal[state]}
    names = variable_names([*columns, "stage"], frame.columns)
    if policy.ndim > 1:
        frame.insert(0, names["stage"], stage)
    return frame.assign(**{names[name]: column.ravel() for name, column in columns.items()})


def values_by_stage(solution: Solution) -> np.ndarray:
    return solution._by_stage


def mdp_of(solution: Solution) -> MDP:
    return solution._mdp


def solve(mdp: MDP) -> Solution:
    """Return the policy that is best from every state under the MDP's criterion, verified, or an error."""
    solution = solve_quietly(mdp)
    # In a process that ends, the bias still ranks the actions by what they earn on the way. But the members of a
    # policy class are ranked by their gains alone.
    if (mdp.criterion or mdp.policies is not None) and (fault := misfit(mdp)):
        raise TSMDPError(fault)
    return solution


@float64
def solve_quietly(mdp: MDP) -> Solution:
    """Do what `solve` does, without asking whether the criterion suits the MDP."""
    if not isinstance(mdp, MDP):
        raise TSMDPError(f"solve needs an MDP, such as family.at(...), not a {type(mdp).__name__}")
    layout, probs = _without_zeros(mdp)
    planner = planner_for(layout, probs > 0)
    result = _optimum(layout, planner, planned(layout, probs, mdp.rewards, mdp.rates))
    graph, values, value_function, unverified = (
        planner.graph,
        result.values,
        result.value_function,
        result.unverified,
    )
    if layout.open_ended:
        _require_ending(mdp, values, result.optimal, unverified)
    if unverified.any() and graph.wide and graph.ordering is None:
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
        _mdp=mdp,
        _by_stage=value_function if mdp.criterion else values,
        _bias=None if mdp.criterion else (value_function - value_function[mdp.start_state]) / tick_rate,
    )


def _optimum(layout: Layout, planner: Planner, tables: Tables) -> Any:
    graph, lanes = planner.graph, usual_lanes(layout)
    if isinstance(planner, Average) and planner.thin and (start := factorised.head_start(graph, *tables)):
        # Elimination is now unlikely to be needed, and compiling it would take most of the time.
        iterating = dataclasses.replace(planner, graph=dataclasses.replace(graph, ordering=None))
        found = to_numpy(_with_head_start(iterating, tables, *start))
        if graph.ordering is None or not found.unverified.any():
            return found
    blocks = block_of([tables], lanes.width), block_of([no_plan(layout)], lanes.width)
    _, optima = plan(starting_afresh(planner), lanes, np.arange(lanes.width) == 0, *blocks)
    return to_numpy(picked(unpack(optima), 0))


def _require_ending(mdp: MDP, values: np.ndarray, tied: np.ndarray, unverified: np.ndarray) -> None:
    if np.isinf(values).any():
        raise endless(layout_of(mdp), np.isinf(values), profit=values.max() == np.inf)
    if not unverified.any() and (idle := idle_states(mdp, values, tied)).any():
        raise endless(layout_of(mdp), idle, profit=True)


def _without_zeros(mdp: MDP) -> tuple[Layout, np.ndarray]:
    """Return the layout and probabilities, in fewer slots if the kernel is large and nearly all zero."""
    if mdp.probs.shape[2] <= 64:
        return layout_of(mdp), mdp.probs
    taken = mdp.probs > 0
    lengths = taken.sum(axis=-1, keepdims=True)
    # A power of two, so that similar MDPs share a compilation.
    slots = 2 ** int(lengths.max() - 1).bit_length()
    if 4 * slots > taken.shape[2]:
        return layout_of(mdp), mdp.probs
    filled, where = np.arange(slots) < lengths, np.unravel_index(np.flatnonzero(taken), taken.shape)
    probs, successors = np.zeros(filled.shape), np.zeros(filled.shape, dtype=int)
    probs[filled], successors[filled] = mdp.probs[where], mdp.next_states[where]
    return dataclasses.replace(layout_of(mdp), next_states=successors, dense=False), probs


def lost_gain(mdp: MDP, solution: Solution, start: int | None = None) -> np.ndarray:
    """Return `[S]`: the gain from the start less each state's, and exactly zero where they differ only by rounding."""
    gain = solution.gain if start is None else solution.gains[start]
    lost, size = gain - solution.gains, abs(gain) + np.abs(solution.gains)
    rounding = 2.0**-50 * size + 1e-12 * np.minimum(size, np.ptp(mdp.rewards[mdp.allowed]))
    return np.where(np.abs(lost) > rounding, lost, 0.0)
