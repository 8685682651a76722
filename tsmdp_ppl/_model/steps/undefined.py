"""Operations that Python refuses, and for which JAX makes up a result, such as an index beyond the end of an array.

One is harmless if its result is thrown away, as in `jnp.where(stock > 0, 12 // stock, 0)`. So the function is
evaluated again with other results in its place, and it is refused only where that changes the model.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.folding import Evaluation
from tsmdp_ppl._jax.stand_ins import TRIALS, StandIns
from tsmdp_ppl._model.steps.rows import Rows, Values
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError


def signature(weights: Array, successors: Array, rewards: Array) -> Array:
    """Return one number for a row's outcomes, whatever their order, that changes with any of their consequences."""
    return jnp.where(weights > 0, weights * (jnp.cos(successors * 1.0) + jnp.arcsinh(rewards)), 0.0).sum()


def digest(measures: Mapping[str, Any]) -> Any:
    """Return one number that changes with any of these. One that is not finite does not hide the others."""
    return sum(jnp.nan_to_num(jnp.arcsinh(value), posinf=1e3, neginf=-1e3) for value in measures.values())


def require_defined(role: str, rows: Rows, function: Callable[[Values], Any]) -> None:
    """Refuse a function of the variables whose result, one number, depends on an undefined one in an allowed row."""
    evaluation, watcher = Evaluation(lambda: rows.map(function)), StandIns(None)
    usual = evaluation.results(rule=watcher) * 1.0
    for trial in range(TRIALS if watcher.seen else 0):
        other = evaluation.results(rule=StandIns(trial)) * 1.0
        if (changed := rows.allowed & ~np.isclose(other, usual, 1e-9, 1e-10, equal_nan=True)).any():
            row, in_row = first(changed), StandIns(None)
            Evaluation(lambda row=row: function(rows.values(*row))).results(rule=in_row)  # type: ignore[misc]
            causes = in_row.seen or watcher.seen
            raise TSMDPError(
                f"in {rows.label(*row)}, {role} {', and '.join(list(causes)[:3])}. Python would raise an error, "
                f"and JAX would make up a result. {'. '.join(dict.fromkeys(causes.values()))}"
            )
