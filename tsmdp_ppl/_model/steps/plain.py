"""Check that a user's function of the variables, as it is traced, means what it says on plain Python numbers.

Tracing hides a number from `is`, from a format string, from `isinstance` and from a lookup inside `try`, and whole
numbers wrap round at 2**63. Whatever the cause, the function's two readings then differ in some row.
"""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._jax.folding import Evaluation
from tsmdp_ppl._jax.numpyro_parts import Messenger
from tsmdp_ppl._model.steps.calling import Call, UsersFunction, scalar
from tsmdp_ppl._model.steps.noise import arguments
from tsmdp_ppl._model.steps.rows import Rows, Values
from tsmdp_ppl._model.steps.undefined import require_defined
from tsmdp_ppl._util.errors import TSMDPError

# The most calls on plain numbers. A model with no more allowed rows than this is checked in every one.
CALLS = 512
# A function with long loops gets fewer calls, so that together they make about this many operations of JAX's.
_OPERATIONS, _FEWEST_CALLS = 100_000, 16
# A constant that was made with jax.numpy outside the model has only the precision of float32.
_ROUNDING = 1e-6
# It names the numbers in a function's call, given the variables too.
_Reader = Callable[[Values, Call], dict[str, Any]]


def checked_rows(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Choose the states and actions to check: all, or the corners, some with each variable's values, and a sample."""
    chosen = np.flatnonzero(rows.allowed)
    if len(chosen) > CALLS:
        chosen = np.random.default_rng(0).permutation(chosen)
        places = np.unravel_index(chosen, rows.states.shape + rows.actions.shape)
        inner = sum((place > place.min()) & (place < place.max()) for place in places)
        wanted = [np.argsort(inner, kind="stable")[: CALLS // 4]]
        for place in places:
            each = np.unique(place, return_index=True)[1]
            wanted.append(each[np.linspace(0, len(each) - 1, max(2, CALLS // 2 // len(places))).astype(int)])
        taken = np.unique(np.concatenate(wanted))
        sample = np.setdiff1d(np.arange(CALLS), taken)[: max(CALLS - len(taken), 0)]
        chosen = np.sort(chosen[np.concatenate([taken, sample])])
    return np.divmod(chosen, rows.actions.size)


def require_plain_condition(role: str, condition: Any, rows: Rows) -> None:
    """Check a function of the variables that gives true or false, in every row whether it is allowed or not."""
    require_plain_function(role, condition, Rows(rows.states, rows.actions, np.ones_like(rows.allowed)))


def require_plain_function(role: str, given: Any, rows: Rows) -> None:
    """Check a function of the variables that gives one number, in the allowed rows."""
    function = UsersFunction(role, given, rows.variables)
    require_defined(role, rows, function.condition)
    require_plain_meaning(
        function, lambda _, call: {"the result": scalar(role, call.result)}, rows, *checked_rows(rows)
    )


def require_plain_meaning(
    function: UsersFunction,
    read: _Reader,
    rows: Rows,
    states: np.ndarray,
    actions: np.ndarray,
    noise: Sequence[np.ndarray] = (),
) -> None:
    """Compare the two readings in N cases. A case is a state, an action and a value `[N, ...]` of each noise."""

    def reading(values: Values, noise: Sequence[Any]) -> tuple[dict[str, Any], bool]:
        call = function(values, functools.partial(_Given, noise))
        return call.noise.arguments | read(values, call), call.inverts_a_condition

    numbers = rows.states.numbers(states) | rows.actions.numbers(actions)
    evaluation = Evaluation(
        lambda: jax.vmap(lambda *case: reading(*case)[0], axis_size=len(states))(numbers, noise)
    )
    operations = itertools.count(1)

    def counted(equation: Any, operands: list[Any], _: str, apply: Any) -> Any:
        next(operations)
        return apply(equation, operands)

    traced = evaluation.results(rule=counted)
    calls = min(len(states), max(_FEWEST_CALLS, _OPERATIONS // next(operations)))
    slack = {name: _slack(column) for name, column in traced.items()}

    def difference(case: int, found: dict[str, Any]) -> str | None:
        for name in [*found, *traced]:
            if name not in found or name not in traced:
                return f"{name} exists in only one of them"
            ours, theirs = traced[name][case], np.asarray(found[name], dtype=complex)
            same = (ours == theirs) | (abs(ours - theirs) <= _ROUNDING * abs(theirs) + slack[name])
            if not np.all(same | (np.isnan(ours) & np.isnan(theirs))):
                return f"{name} is {_text(theirs.real)} on plain numbers, and {_text(ours)} when it is traced"
        return None

    def fault(case: int) -> str | None:
        values = _plain(rows, states[case], actions[case])
        drawn = [column[case] if column.ndim > 1 else column[case].item() for column in noise]
        found = None
        with contextlib.suppress(Exception):
            if (found := difference(case, reading(values, drawn)[0])) is None:
                return None
        # A plain number lacks an array's methods, raises an error in a branch that jnp.where throws away, and
        # does not take ~ for "not". Only then may JAX's scalars answer for it.
        arrays = jax.tree.map(lambda number: jnp.asarray(number * 1), (values, drawn))
        on_arrays, inverts_a_condition = reading(*arrays)
        return difference(case, on_arrays) if found is None or inverts_a_condition else found

    with jax.disable_jit(), warnings.catch_warnings(action="ignore"):
        for case in np.linspace(0, len(states) - 1, calls).round().astype(int):
            if cause := fault(case):
                outcome = ", ".join(_text(column[case]) for column in noise)
                raise TSMDPError(
                    f"{function.role} has two readings: in {rows.label(states[case], actions[case])}"
                    f"{f', with the noise {outcome}' * bool(noise)}, {cause}. A traced number is hidden from is, "
                    "isinstance, try and format strings, so use ==, jnp.where and jnp.array(table)[index]. "
                    "Multiply by 1.0 to count conditions, or to go beyond 2**63"
                )


class _Given(Messenger):
    """Gives the noise sites their values in turn, and keeps the arguments of their laws by name."""

    def __init__(self, values: Sequence[Any]) -> None:
        super().__init__()
        self._values = list(values)
        self.arguments: dict[str, Any] = {}
        self.values: dict[str, Any] = {}  # as in an `Outcome`
        self.derived: dict[str, Any] = {}

    def process_message(self, site: dict[str, Any]) -> None:
        site["stop"] = True
        if site["type"] == "sample":
            site["value"] = self._values.pop(0) if self._values else 0
            for at, leaf in enumerate(arguments(site["fn"]), 1):
                self.arguments[f"argument {at} of the noise {site['name']!r}"] = leaf
        if site["type"] == "deterministic":
            self.derived[site["name"]] = site["value"]
        if site["type"] in ("sample", "deterministic"):
            self.values[site["name"]] = site["value"]


def _plain(rows: Rows, state: int, action: int) -> dict[str, Any]:
    """Return each variable's value as the user listed it, or the index of a string."""
    places = rows.states.places(int(state)) + rows.actions.places(int(action))
    return {v.name: at if v.is_text else v.levels[at] for v, at in zip(rows.variables, places, strict=True)}


def _slack(column: np.ndarray) -> float:
    """Return how far rounding may move a number that is the difference of larger ones."""
    sizes = abs(column[np.isfinite(column) & (column != 0)] * 1.0)
    return _ROUNDING * float(np.quantile(sizes, 0.1)) if sizes.size else 0.0


def _text(numbers: Any) -> str:
    return np.array2string(np.asarray(numbers) * 1.0, formatter={"all": "{:.10g}".format}, threshold=8)
