"""The states and actions of a step model."""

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
from tsmdp_ppl._layout.layout import HELD_PER_ROW, HELD_PER_SLOT, checked_mask
from tsmdp_ppl._layout.variables import Variable, Variables, make_variables
from tsmdp_ppl._model.steps.calling import UsersFunction
from tsmdp_ppl._model.steps.constants import constant
from tsmdp_ppl._model.steps.randomness import require_no_own_draws
from tsmdp_ppl._util.checks import first, require_memory
from tsmdp_ppl._util.errors import TSMDPError

Values = dict[str, Array]
OUT_OF_RANGE, UNUSED = -1, -2  # in the place of a successor
HELD_PER_OUTCOME = 14


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    states: Variables
    actions: Variables
    allowed: np.ndarray  # [S, A]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.states.members + self.actions.members

    def label(self, state: int, action: int) -> str:
        parts = ("state", self.states, state), ("action", self.actions, action)
        return ", ".join(f"{kind} ({own.label(at)})" for kind, own, at in parts if own) or "the one state"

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
        return folded(lambda: jax.vmap(in_state, (0, None if everywhere else 0), axis_size=states)(*numbers))

    def constant(self, function: Callable[[Values], Any], what: str, remedy: str) -> Any:
        """Return `map` in NumPy, for a function that may not depend on the parameters."""
        return constant(lambda: self.map(function), what, remedy)

    def table(self, role: str, given: Any) -> np.ndarray:
        """Return the results of a user's function of the variables, as `[S, A]`."""
        function = UsersFunction(role, given, self.variables)
        require_no_own_draws(role, given)
        return np.array(self.constant(function.condition, role, "it must follow from the variables"))

    def successor(self, following: Mapping[str, Array]) -> Array:
        places = [variable.places(following[variable.name], jnp) for variable in self.states.members]
        if not places:
            return jnp.zeros((), "int32")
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
        allowed = rows.table("allowed", allowed)
    if isinstance(allowed, Labelled):
        kinds = {"state": of_state, "action": of_action}.items()
        axes = [Labels(kind, own.size, own.labels(), own) if own else Labels(kind, 1) for kind, own in kinds]
        allowed = aligned("allowed", allowed, axes)
    mask = checked_mask(allowed, rows.allowed.shape)
    if (stuck := ~mask.any(axis=1)).any():
        raise TSMDPError(
            f"no action is allowed in state ({of_state.label(*first(stuck))}); allow at least one"
        )
    return dataclasses.replace(rows, allowed=mask)
