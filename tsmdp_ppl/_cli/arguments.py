"""The arguments that several commands share, and the objects that they name."""

import argparse
import ast
import importlib.util
import inspect
import math
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tsmdp_ppl import models
from tsmdp_ppl._base.checks import require_memory, whole_number
from tsmdp_ppl._base.errors import TSMDPError, unknown
from tsmdp_ppl._base.mdp import MDP
from tsmdp_ppl._model.family import ParametricMDP


def add_model(parser: argparse.ArgumentParser, *, grid: bool = True) -> None:
    parser.add_argument("model", metavar="MODEL", help="a built-in model's name, or file.py:name")
    add_settings(parser, "--set", "OPTION=VALUE", "an argument of the model's factory, as in capacity=200")
    parser.set_defaults(grid=[])
    if grid:
        add_settings(
            parser, "--grid", "SITE=LOW:HIGH:N", "put a site on N even points, or on a list of values"
        )


def add_settings(parser: argparse.ArgumentParser, flag: str, metavar: str, help: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{help}; repeatable")


def add_truth(parser: argparse.ArgumentParser, otherwise: str = "") -> None:
    add_settings(parser, "--truth", "SITE=VALUE", f"a site's true value, as in up=0.7,0.4{otherwise}")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def number(text: str) -> int | float:
    """For counts, so that 1e5 and 100_000 both pass. The library checks that the result is whole."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def settings(flag: str, pairs: list[str], parse: Callable[[str], Any] | None = None) -> dict[str, Any]:
    """NAME=VALUE pairs. A value is a Python literal, where commas make a list, or else text."""
    found: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (name and equals and text):
            raise TSMDPError(f"{flag} takes NAME=VALUE, not {pair!r}")
        if name in found:
            raise TSMDPError(f"{flag} gives {name!r} twice")
        found[name] = (parse or _literal)(text)
    return found


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return {"true": True, "false": False}.get(text, text)


def _grid(text: str) -> Any:
    if ":" not in text:
        return _literal(text)
    try:
        low, high, points = map(float, text.split(":"))
    except ValueError:
        raise TSMDPError(f"--grid takes LOW:HIGH:N or a list of values, not {text!r}") from None
    size = whole_number("the N of --grid", points, low=2)
    require_memory(size, f"a grid of {size:,} points", "use fewer")
    return np.linspace(low, high, size)


def family(arguments: argparse.Namespace) -> ParametricMDP:
    """The model that MODEL, --set and --grid name."""
    source, options = _find(arguments.model), settings("--set", arguments.set)
    if isinstance(source, ParametricMDP):
        if options:
            raise TSMDPError(f"--set needs a function that builds the model, and {arguments.model} is built")
        mdp = source
    else:
        mdp = _build(arguments.model, source, options)
    grids = settings("--grid", arguments.grid, _grid)
    return mdp.on_grid(**grids) if grids else mdp


def truth(mdp: ParametricMDP, arguments: argparse.Namespace) -> MDP:
    values = settings("--truth", arguments.truth)
    for site, shape in mdp.sites.items():
        value = values.get(site)
        flat = isinstance(value, tuple | list) and all(isinstance(entry, int | float) for entry in value)
        if (flat or isinstance(value, int | float)) and np.size(values[site]) == math.prod(shape):
            values[site] = np.reshape(values[site], shape)
    if missing := [site for site in mdp.sites if site not in values and set(values) <= set(mdp.sites)]:
        raise TSMDPError(f"{missing[0]!r} needs a value: add --truth {missing[0]}=...")
    return mdp.at(**values)


def _find(spec: str) -> Any:
    if spec in models.__all__:
        return getattr(models, spec)
    file, colon, name = spec.rpartition(":")
    if not colon:
        if spec.endswith(".py"):
            raise TSMDPError(f"name the model in the file too, as in {spec}:name")
        raise unknown("model", spec, models.__all__)
    path = Path(file).resolve()
    found = importlib.util.spec_from_file_location("_tsmdp_model_file", path) if path.is_file() else None
    if found is None or found.loader is None:
        raise TSMDPError(f"{file} is not a Python file" if path.exists() else f"there is no file {file}")
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    # As for a script, the file may import its neighbours.
    sys.path.insert(0, str(path.parent))
    _as_users_code(file, found.loader.exec_module, module)
    if not hasattr(module, name):
        candidates = [
            key for key, value in vars(module).items() if isinstance(value, ParametricMDP) or callable(value)
        ]
        raise unknown(f"name in {file}:", name, candidates)
    return getattr(module, name)


def _build(spec: str, factory: Any, options: dict[str, Any]) -> ParametricMDP:
    wanted = f"{spec} must be a ParametricMDP or a function that returns one"
    if not callable(factory):
        raise TSMDPError(f"{wanted}, not a {type(factory).__name__}")
    parameters = inspect.signature(factory).parameters
    if "J" in parameters:
        raise TSMDPError(f"{wanted}; wrap this NumPyro model in tp.ParametricMDP")
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in options.keys() - parameters.keys():
            raise unknown(f"option of {spec}:", name, parameters)
    mdp = _as_users_code(spec, lambda: factory(**options))
    if not isinstance(mdp, ParametricMDP):
        raise TSMDPError(f"{wanted}, but it returned a {type(mdp).__name__}")
    return mdp


def _as_users_code(spec: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call it, and turn what it raises into one line that points into the user's file."""
    try:
        return function(*args)
    except TSMDPError:
        raise
    except Exception as error:
        file = str(Path(spec.partition(".py")[0] + ".py").resolve())
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        where = f", line {lines[-1]}" if lines else ""
        raise TSMDPError(f"{spec}{where}: {type(error).__name__}: {error}") from error
