"""What an MDP is apart from its numbers: successors, masks, names, the start, the criterion and the policy class."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csgraph, csr_array

from tsmdp_ppl._jax.memo import Owner
from tsmdp_ppl._layout.alignment import aligned
from tsmdp_ppl._layout.criteria import Criterion, Episodes
from tsmdp_ppl._layout.labels import Labels
from tsmdp_ppl._layout.policy_tables import action_indices
from tsmdp_ppl._layout.variables import Variable, Variables
from tsmdp_ppl._util.checks import first, float_array, index_array, read_only, require_memory
from tsmdp_ppl._util.errors import TSMDPError

# Wide enough for constants that were rounded to float32 before they reached us.
ROW_TOLERANCE = 1e-6
# How many numbers are held at the peak, as benchmarks/model_memory.py measures it.
HELD_PER_ROW, HELD_PER_SLOT = 48, 10
_MASK_IT = "; to forbid an action, mark it false in allowed=, and to end in a state, let it lead to itself"


@dataclasses.dataclass(frozen=True, eq=False)
class Layout(Owner):
    """S states and A actions. Each row (s, a) has K slots. A slot's *outcome* is a successor and observed values."""

    next_states: np.ndarray  # [S, A, K]; in a dense layout slot k names state k
    dense: bool
    allowed: np.ndarray  # [S, A]
    start_state: int
    policies: np.ndarray | None  # [C, S], or None for every stationary policy
    state_names: tuple[str, ...] | None
    action_names: tuple[str, ...] | None
    stepwise: bool = False  # from a step or from events, so that each outcome's whole chance is in one slot
    state_variables: Variables | None = None  # their labels are then the names
    action_variables: Variables | None = None
    observed: tuple[Variable, ...] = ()  # the V things that a step shows besides its successor
    shown: Any = None  # [S, A, K, V] each slot's level of those, if there are any
    timed: bool = False  # in continuous time, where a step is a jump
    ends: Any = None  # [S] in continuous time, the states in which nothing can happen, if there are any
    criterion: Criterion = None  # any terminal states are a tuple of indices
    start_probs: np.ndarray | None = (
        None  # [S], if there are several starts. `start_state` is then the likeliest
    )

    @property
    def episodic(self) -> bool:
        return isinstance(self.criterion, Episodes)

    @property
    def discount(self) -> float:
        return self.criterion.discount if self.criterion else 1.0

    @property
    def length(self) -> int | None:
        """An episode's, if it has a limit."""
        return self.criterion.length if isinstance(self.criterion, Episodes) else None

    @property
    def open_ended(self) -> bool:
        """Whether only a terminal state bounds the sum of the rewards."""
        return self.episodic and self.length is None and self.discount == 1

    @property
    def ticks(self) -> bool:
        """Whether it is planned as a uniformised chain. Episodes in continuous time are planned jump by jump."""
        return self.timed and not self.episodic

    @property
    def policy_shape(self) -> tuple[int, ...]:
        return (self.length, self.shape[0]) if self.length else self.shape[:1]

    @functools.cached_property
    def terminal(self) -> np.ndarray:
        """[S]: the states whose entry ends an episode."""
        return read_only(np.isin(np.arange(self.shape[0]), getattr(self.criterion, "terminal", None) or ()))

    @functools.cached_property
    def start_weights(self) -> np.ndarray:
        """[S]: the chance of starting in each state."""
        only = 1.0 * (np.arange(self.shape[0]) == self.start_state)
        return read_only(only) if self.start_probs is None else self.start_probs

    @property
    def shape(self) -> tuple[int, int, int]:
        states, actions, slots = self.next_states.shape
        return states, actions, slots

    @functools.cached_property
    def first_slot(self) -> np.ndarray:
        """[S, A, K]: the first slot of the row that names the same outcome."""
        if self.stepwise:  # where only the spare slots repeat an outcome, which is the first
            differs = self.next_states != self.next_states[..., :1]
            if self.observed:
                differs |= (self.shown != self.shown[:, :, :1]).any(axis=-1)
            return differs * np.arange(self.shape[2])
        return self.next_states if self.dense else first_slots(self.next_states)

    @property
    def shared_slots(self) -> np.ndarray | None:
        """`first_slot`, or None if no successor's chance can be spread over several slots."""
        return None if self.dense or self.stepwise else self.first_slot

    def merged(self, table: np.ndarray) -> np.ndarray:
        """Return `table[S, A, K]` with each outcome's total in its first slot, and zero in its other slots."""
        if self.dense:
            return table
        total = np.zeros_like(table)
        states, actions, _ = np.indices(self.shape, sparse=True)
        np.add.at(total, (states, actions, self.first_slot), table)
        return total

    def slots(self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        """Return the first slot that names each transition's successor, or -1 where its row has none."""
        if self.dense:
            return next_states
        found = np.full(np.shape(states), -1)
        for slot in reversed(range(self.shape[2])):
            found[self.next_states[states, actions, slot] == next_states] = slot
        return found

    def graph(self, moves: np.ndarray) -> csr_array:
        """Return `[S, S]`: the edges that the true slots of `moves[S, A, K]` make."""
        edges = np.nonzero(moves)[0], self.next_states[moves]
        return csr_array((np.ones(len(edges[0]), dtype=bool), edges), shape=(self.shape[0],) * 2)

    def reachable(self, moves: np.ndarray, also_from: np.ndarray | bool = False) -> np.ndarray:
        """Return `[S]`: the states that those edges lead to from the start, itself included, before an episode ends."""
        graph = self.graph(moves & ~self.terminal[:, None, None])
        starts = np.flatnonzero((self.start_weights > 0) | also_from)
        return np.isfinite(csgraph.dijkstra(graph, indices=starts, min_only=True, unweighted=True))

    def outcome(self, state: Any, action: Any, slot: Any) -> tuple[Any, Any]:
        """Return the successor of some slots, and their levels `[..., V]` of what is observed."""
        successor = self.next_states[state, action, slot]
        return successor, self.shown[state, action, slot] if self.observed else np.zeros(
            (*successor.shape, 0), int
        )

    @functools.cached_property
    def states(self) -> Labels:
        return Labels("state", self.shape[0], self.state_names, self.state_variables)

    @functools.cached_property
    def actions(self) -> Labels:
        return Labels("action", self.shape[1], self.action_names, self.action_variables)

    @property
    def axes(self) -> list[Labels]:
        """The labels along each axis of a table `[S, A]`."""
        return [self.states, self.actions]

    def state_label(self, state: int) -> str:
        return self.states.label(state)

    def states_label(self, marked: np.ndarray) -> str:
        """Return the first few of the states that are true in `marked[S]`."""
        states = np.flatnonzero(marked)
        return ", ".join(map(self.state_label, states[:4])) + f" and {len(states) - 4:,} more" * (
            len(states) > 4
        )

    def action_label(self, action: int) -> str:
        return self.actions.label(action)

    def row_label(self, state: int, action: int) -> str:
        return f"{self.state_label(state)}, {self.action_label(action)}"

    def outcome_label(self, next_state: int, seen: Any = ()) -> str:
        """A successor or a level that is not known is -1."""
        values = [f"{v.name}={v.text(at)}" for v, at in zip(self.observed, seen, strict=False) if at >= 0]
        named = next_state >= 0 and (self.shape[0] > 1 or not values)
        return " with ".join(filter(None, [self.state_label(next_state) * bool(named), ", ".join(values)]))

    def transition_label(self, state: int, action: int, next_state: int, seen: Any = ()) -> str:
        return f"{self.row_label(state, action)} -> {self.outcome_label(next_state, seen)}"

    def slot_label(self, state: int, action: int, slot: int) -> str:
        return self.transition_label(state, action, *self.outcome(state, action, slot))

    def policy_text(self, policy: np.ndarray) -> str:
        """Return one line for each run of states with the same action, along the variable that needs the fewest."""
        taken = list(self.action_names or (f"action {action}" for action in range(self.shape[1])))
        if policy.dtype.kind == "f":
            chances, policy = policy, policy.argmax(axis=1)
            for state in np.flatnonzero(np.count_nonzero(chances, axis=1) > 1):
                ways = (
                    f"{taken[at]} with chance {chances[state, at]:.4g}"
                    for at in np.flatnonzero(chances[state])
                )
                policy[state] = len(taken)
                taken.append(" or ".join(ways))
        if policy.ndim > 1:
            return f"at the first of {len(policy):,} stages:\n{self.policy_text(policy[0])}"
        variables, actions = self.state_variables, np.where(self.terminal, -1, policy)
        grid = np.arange(len(policy)).reshape(variables.shape if variables else -1)
        runs = {axis: _runs(np.moveaxis(grid, axis, -1), actions) for axis in reversed(range(grid.ndim))}
        axis = min(runs, key=lambda axis: len(runs[axis]))
        names, lines = self.state_names or range(len(policy)), []
        for start, end in runs[axis][:40]:
            if len(policy) == 1 and not self.state_names:
                span = "always"
            elif variables:
                span = variables.label(start, until=(axis, end) if end > start else None)
            else:
                span = f"state {names[start]}" if start == end else f"states {names[start]} to {names[end]}"
            lines.append(f"{span}: {'terminal' if actions[start] < 0 else taken[actions[start]]}")
        more = len(runs[axis]) - 39
        return "\n".join(lines if more <= 1 else [*lines[:39], f"... and {more} more lines"])

    def in_order(self, name: str, table: Any, fill: Any = None) -> Any:
        """Return a user's table `[S, A]`, with its rows and columns in order if pandas or xarray labels them."""
        return aligned(name, table, self.axes, fill)

    def require_order_of(self, other: "Layout", what: str) -> None:
        """Refuse a second MDP, called `what`, that has the same states or actions in another order."""
        self.states.require_order_of(other.states, what)
        self.actions.require_order_of(other.actions, what)

    def checked_policies(self, name: str, value: Any, ndim: int) -> np.ndarray:
        """Check one policy `[S]` (`ndim` 1) or several `[C, S]` (`ndim` 2), whose actions must be allowed.

        Where episodes have a length, one policy is [length, S].
        """
        stages = Labels("stage", self.length) if self.length else None
        policies = action_indices(name, value, self.states, self.actions, stages if ndim == 1 else "policy")
        states = self.shape[0]
        staged = ndim == 1 and self.length and policies.shape in ((states,), self.policy_shape)
        if staged:
            policies = np.broadcast_to(policies, self.policy_shape)
        elif policies.ndim != ndim or policies.shape[-1] != states or not policies.size:
            wanted = f"{list(self.policy_shape)}" if ndim == 1 else f"[C, {states}] with C >= 1"
            raise TSMDPError(f"{name} must have shape {wanted}, an action a state, not {policies.shape}")
        masked = ~self.allowed[np.arange(states), policies]
        if masked.any():
            at = first(masked)
            row = self.row_label(at[-1], policies[at])
            raise TSMDPError(f"{name}{list(at[:-1]) or ''} takes an action that is not allowed: {row}")
        return self.actions.marked(read_only(policies))

    def check_numbers(self, probs: np.ndarray, rewards: np.ndarray, where: str = "") -> None:
        """Raise an error unless every allowed row is a distribution with a finite reward."""
        if fault := row_fault(probs, self.allowed):
            (state, action), what = fault
            remedy = "" if probs[state, action].any() else _MASK_IT
            raise TSMDPError(f"the probabilities of {self.row_label(state, action)} {what}{where}{remedy}")
        bad = self.allowed & ~np.isfinite(rewards)
        if bad.any():
            at = first(bad)
            remedy = _MASK_IT if rewards[at] == -np.inf else ""
            raise TSMDPError(f"the reward of {self.row_label(*at)} is {rewards[at]}{where}{remedy}")


def kernel_axes(states: Labels, actions: Labels, slots: int | None) -> list[Labels]:
    """Return the axes of a kernel with this many slots in a row, or of a dense one."""
    last = dataclasses.replace(states, kind="next_state") if slots is None else Labels("slot", slots)
    return [states, actions, last]


def first_slots(next_states: np.ndarray) -> np.ndarray:
    """Return `[S, A, K]`: the first slot of each row that names the same successor."""
    order = np.argsort(next_states, axis=-1, kind="stable")
    ordered = np.take_along_axis(next_states, order, axis=-1)
    starts = np.where(np.diff(ordered, axis=-1, prepend=-1) != 0, np.arange(order.shape[-1]), 0)
    leaders = np.take_along_axis(order, np.maximum.accumulate(starts, axis=-1), axis=-1)
    result = np.empty_like(order)
    np.put_along_axis(result, order, leaders, axis=-1)
    return result


def row_fault(probs: np.ndarray, checked: Any) -> tuple[tuple[int, ...], str] | None:
    """Return the first of the `checked` rows that is not a distribution, and what is wrong with it."""
    with np.errstate(invalid="ignore"):
        totals = probs.sum(axis=-1)
    if (bad := checked & np.isnan(probs).any(axis=-1)).any():
        return first(bad), "include NaN"
    if (bad := checked & (probs < -ROW_TOLERANCE).any(axis=-1)).any():
        return first(bad), f"include {probs[first(bad)].min():.7g}, which is negative"
    if (bad := checked & ~(np.abs(totals - 1) <= ROW_TOLERANCE)).any():
        return first(bad), f"sum to {totals[first(bad)]:.8g}, not 1"
    return None


def checked_successors(shape: tuple[int, ...], next_states: Any) -> np.ndarray | None:
    """Check the shape of `probs` against `next_states`, and return the latter as integers."""
    if len(shape) != 3 or 0 in shape:
        raise TSMDPError(f"probs must have shape [S, A, S], or [S, A, K] with next_states, not {shape}")
    if next_states is None:
        if shape[0] != shape[2]:
            raise TSMDPError(f"probs must have shape [S, A, S] when there is no next_states, not {shape}")
        return None
    successors = index_array("next_states", next_states, shape[0])
    if successors.shape != shape:
        raise TSMDPError(f"next_states must have the shape of probs, {shape}, not {successors.shape}")
    return successors


def require_kernel_memory(shape: tuple[int, ...]) -> None:
    require_memory(
        HELD_PER_ROW * math.prod(shape[:2]) + HELD_PER_SLOT * math.prod(shape),
        f"a kernel of shape {shape}",
        "give only each row's possible successors, with next_states, or use fewer states",
    )


def make_layout(
    shape: tuple[int, ...],
    next_states: Any,
    *,
    allowed: Any,
    start_state: Any,
    policies: Any,
    state_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    slots: Any = None,
    timed: bool = False,
) -> Layout:
    """Validate a user's arguments. `shape` is that of `probs`, and `slots` are a step model's `Slots`."""
    rows = slots and slots.rows
    if rows and not (state_names is None and action_names is None):
        raise TSMDPError(
            "this model's variables name its states and actions; leave out state_names and action_names"
        )
    successors = checked_successors(shape, next_states)
    states, actions, _ = shape
    require_kernel_memory(shape)
    of_state, of_action = (rows.states or None, rows.actions or None) if rows else (None, None)
    layout = Layout(
        next_states=np.broadcast_to(np.arange(states), shape)
        if successors is None
        else read_only(successors),
        dense=successors is None,
        allowed=rows.allowed if rows else np.ones((states, actions), dtype=bool),
        start_state=0,
        policies=None,
        state_names=of_state.labels() if of_state else checked_names("state_names", state_names, states),
        action_names=of_action.labels()
        if of_action
        else checked_names("action_names", action_names, actions),
        stepwise=bool(slots),
        state_variables=of_state,
        action_variables=of_action,
        observed=slots.observed if slots else (),
        shown=slots and slots.shown,
        timed=timed,
    )
    mask = checked_mask(layout.in_order("allowed", allowed), (states, actions))
    layout = dataclasses.replace(layout, allowed=read_only(mask & layout.allowed))
    if (stuck := ~layout.allowed.any(axis=1)).any():
        raise TSMDPError(f"every action is masked in {layout.state_label(*first(stuck))}; allow at least one")
    if isinstance(start_state, bool):
        raise TSMDPError(f"start_state must be a whole number, a name or a dict, not {start_state}")
    return dataclasses.replace(
        layout,
        start_state=layout.states.index("start_state", start_state),
        policies=None if policies is None else layout.checked_policies("policies", policies, ndim=2),
    )


def checked_mask(allowed: Any, shape: tuple[int, int]) -> np.ndarray:
    if allowed is None:
        return np.ones(shape, dtype=bool)
    mask = float_array("allowed", allowed)
    if mask.shape != shape:
        raise TSMDPError(f"allowed must have shape [S, A] = {shape}, not {mask.shape}")
    return index_array("allowed", mask, 2).astype(bool)


def checked_names(what: str, names: Sequence[str] | None, size: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != size:
        raise TSMDPError(f"{what} must be a list of {size} names, not {names!r:.80}")
    texts = tuple(str(name) for name in names)
    seen: set[str] = set()
    for text in texts:
        if text in seen:
            raise TSMDPError(f"{what} has {text!r} twice")
        seen.add(text)
    return texts


def _runs(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return `[runs, 2]`: the first and last state of each stretch of one action, along the last axis of `states`."""
    begins = np.diff(actions[states], prepend=-2) != 0
    return np.stack([states[begins], states[np.roll(begins, -1, axis=-1)]], axis=1)
