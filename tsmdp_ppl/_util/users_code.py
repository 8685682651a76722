"""Telling a user's code from a library's, and what a function refers to."""

import sys
import types
from collections.abc import Iterator
from typing import Any

_LIBRARIES = sys.stdlib_module_names | {
    *("jax", "jaxlib", "ml_dtypes", "numpy", "numpyro", "opt_einsum", "pandas", "scipy", "xarray"),
    "tsmdp_ppl",
}


def is_library(module: str | None) -> bool:
    """The built-in models count as a user's code, since they are written as such."""
    name = str(module)
    return name != "__main__" and name.partition(".")[0] in _LIBRARIES and ".models." not in name


def mentioned_names(code: types.CodeType) -> Iterator[str]:
    """The globals and attributes that `code` and its inner functions name."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from mentioned_names(constant)


def closure_values(function: types.FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # the variable is not assigned yet
            values.append(None)
    return values


def own_attributes(kind: type) -> dict[str, Any]:
    """A class's methods and constants, as far as a user wrote them."""
    bases = [base for base in reversed(kind.__mro__) if not is_library(base.__module__)]
    return {name: value for base in bases for name, value in vars(base).items()}
