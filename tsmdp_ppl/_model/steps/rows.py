"""The states and actions of a step model, and the slots into which each row's outcomes are merged."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.folding import folded
from tsmdp_ppl._layout.alignment import Labelled, aligned
from tsmdp_ppl._layout.labels import Labels
from tsmdp_ppl._layout.layout import HELD_PER_ROW, HELD_PER_SLOT, checked_mask, named_row
from tsmdp_ppl._layout.variables import Variable, Variables, make_variables
from tsmdp_ppl._model.steps.calling import UsersFunction
from tsmdp_ppl._model.steps.constants import constant
from tsmdp_ppl._model.steps.randomness import require_no_own_draws
from tsmdp_ppl._util.checks import first, require_memory
from tsmdp_ppl._util.errors import TSMDPError

Values = dict[str, Array]
OUT_OF_RANGE, UNUSED = -1, -2  # in the place of a successor
HELD_PER_OUTCOME = 14
# Up to this many slots, a masked sum for each is faster than a scatter.
_FEW_SLOTS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    states: Variables
    actions: Variables
    allowed: np.ndarray  # [S, A]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.states.members + self.actions.members

    def label(self, state: int, action: int) -> str:
        if not self.actions.members:
            return f"state ({self.states.label(state)})"
        return named_row(self.states, self.actions, state, action)

    def values(self, state: int, action: int) -> Values:
        return jax.tree.map(jnp.asarray, self.states.numbers(state) | self.actions.numbers(action))

    def map(self, function: Callable[[Values], Any]) -> Any:
        """[S, A, ...]: `function` of the variables in each row.

        A masked row repeats an allowed one, so that its nonsense cannot put NaN into a gradient.
        """
        (states, actions), everywhere = self.allowed.shape, self.allowed.all()
        taken = np.arange(actions)
        if not everywhere:
            taken = np.where(self.allowed, taken, self.allowed.argmax(axis=1)[:, None])
        # Nested, so that JAX works out only once what depends on the state alone, or on the action alone.
        in_state = jax.vmap(lambda state, action: function(state | action), (None, 0), axis_size=actions)
        numbers = self.states.numbers(np.arange(states)), self.actions.numbers(taken)
        return folded(lambda: jax.vmap(in_state, (0, None if everywhere else 0))(*numbers))

    def constant(self, function: Callable[[Values], Any], what: str, remedy: str) -> Any:
        """Return `map` in NumPy, for a function that may not depend on the parameters."""
        return constant(lambda: self.map(function), what, remedy)

    def mask(self, role: str, condition: Any) -> np.ndarray:
        """Return where a user's function of the variables is true, as `[S, A]`."""
        function = UsersFunction(role, condition, self.variables)
        require_no_own_draws(role, condition)
        return np.array(self.constant(function.condition, role, "it must follow from the variables"))

    def successor(self, following: Mapping[str, Array]) -> Array:
        places = [variable.places(following[variable.name], jnp) for variable in self.states.members]
        return jnp.where(jnp.stack(places).min(axis=0) < 0, OUT_OF_RANGE, self.states.index(places)).astype(
            "int32"
        )

    def stray(self, following: Mapping[str, Any]) -> str:
        """What is wrong with a successor that is out of range."""
        variable = next(v for v in self.states.members if v.places(np.asarray(following[v.name])) < 0)
        return f"{variable.name}={float(following[variable.name]):.10g}, but its values are {variable}"


def require_room(states: int, actions: int, outcomes: int) -> None:
    """Refuse a model that would not fit in memory. A row has at most one slot for each outcome, or for each state."""
    held = HELD_PER_ROW + HELD_PER_SLOT * min(outcomes, states) + HELD_PER_OUTCOME * outcomes
    each = f"{outcomes:,}" if outcomes < 10**15 else f"about 1e{len(str(outcomes)) - 1}"
    require_memory(
        min(states * actions * held, 10**300),
        f"a model of {states:,} states and {actions:,} actions, with {each} outcomes for each,",
        "use fewer values for a variable or a noise, or one Binomial in the place of many Bernoullis",
    )


def make_rows(states: Any, actions: Any, allowed: Any) -> Rows:
    of_state, of_action = make_variables("states", states), make_variables("actions", actions)
    if both := set(of_state.names) & set(of_action.names):
        raise TSMDPError(f"{min(both)!r} is among both the states and the actions; rename one")
    require_room(of_state.size, of_action.size, 1)
    rows = Rows(of_state, of_action, np.ones((of_state.size, of_action.size), dtype=bool))
    if callable(allowed):
        allowed = rows.mask("allowed", allowed)
    if isinstance(allowed, Labelled):
        by_state = Labels("state", of_state.size, of_state.labels(), of_state)
        by_action = Labels("action", of_action.size, of_action.labels(), of_action)
        allowed = aligned("allowed", allowed, [by_state, by_action])
    mask = checked_mask(allowed, rows.allowed.shape)
    if (stuck := ~mask.any(axis=1)).any():
        raise TSMDPError(
            f"no action is allowed in state ({of_state.label(*first(stuck))}); allow at least one"
        )
    return dataclasses.replace(rows, allowed=mask)


class Slots:
    """Each row's distinct successors, in ascending order. Spare slots repeat the first, and get no weight.

    Args:
        successors: `[S, A, O]`, for each of the O outcomes.
    """

    def __init__(self, rows: Rows, successors: np.ndarray) -> None:
        self.rows, successors = rows, np.where(rows.allowed[..., None], successors, UNUSED)
        self.strays = successors == OUT_OF_RANGE  # [S, A, O]
        order = np.argsort(successors, axis=-1)
        ascending = np.take_along_axis(successors, order, axis=-1)
        leads = (np.diff(ascending, axis=-1, prepend=UNUSED) > 0) & (ascending >= 0)
        rank = np.cumsum(leads, axis=-1, dtype=np.int32) - 1
        width = max(1, int(rank.max()) + 1)
        self._slot = np.empty_like(rank)  # [S, A, O]; `width` for an outcome that has none
        np.put_along_axis(self._slot, order, np.where(rank < 0, width, rank), axis=-1)
        found = np.full((*rows.allowed.shape, width), -1)
        found[np.arange(width) <= rank[..., -1:]] = ascending[leads]
        spare = np.where(found[..., :1] < 0, np.arange(len(found))[:, None, None], found[..., :1])
        self.next_states = np.where(found < 0, spare, found)  # [S, A, K]

    def merged(self, weights: Array) -> Array:
        """[S, A, K]: the total of `weights[S, A, O]` in each slot."""
        width = self.next_states.shape[-1]
        if width <= _FEW_SLOTS:
            belongs = jnp.asarray(self._slot)[..., None, :] == jnp.arange(width)[:, None]
            return jnp.where(belongs, weights[..., None, :], 0.0).sum(axis=-1)

        def of_row(weights: Array, slots: Array) -> Array:
            return jax.ops.segment_sum(weights, slots, width)

        return jax.vmap(jax.vmap(of_row))(weights, jnp.asarray(self._slot))

    def leaks(self, weights: Array, scale: Any = 1.0) -> Any:
        """[S, A, O]: the outcomes that lead out of range, with more weight than the rounding of `scale`."""
        if not self.strays.any():
            # XLA would reduce a full table of False while it compiles, at great cost in time and memory.
            return np.zeros((*self.rows.allowed.shape, 1), dtype=bool)
        return self.strays & (weights > 16 * jnp.finfo(weights.dtype).eps * scale)
