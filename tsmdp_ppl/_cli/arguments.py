"""The arguments that several commands share, and the objects that they name."""

import argparse
import ast
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tsmdp_ppl._experiments.names import named_family, under
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._model.measures import checked_limits
from tsmdp_ppl._parametric import ParametricMDP
from tsmdp_ppl._sampling.nuts import ACCEPTANCE
from tsmdp_ppl._sampling.sampler import SAMPLERS
from tsmdp_ppl._util.errors import TSMDPError


def add_model(parser: argparse.ArgumentParser, *, grid: bool = True) -> None:
    parser.add_argument("model", metavar="MODEL", help="a built-in model's name, or file.py:name")
    add_settings(parser, "--set", "OPTION=VALUE", "an argument of the model's factory, as in capacity=200")
    parser.add_argument(
        "--discount", type=float, help="maximise the discounted sum (default: the model's criterion)"
    )
    parser.add_argument(
        "--episode-length", type=number, metavar="N", help="maximise the sum over episodes of N steps"
    )
    parser.set_defaults(grid=[])
    if grid:
        add_settings(
            parser, "--grid", "SITE=LOW:HIGH:N", "put a site on N even points, or on a list of values"
        )


def add_settings(parser: argparse.ArgumentParser, flag: str, metavar: str, help: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{help}; repeatable")


def add_truth(parser: argparse.ArgumentParser, otherwise: str = "") -> None:
    add_settings(parser, "--truth", "SITE=VALUE", f"a site's true value, as in up=0.7,0.4{otherwise}")


def add_sampler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sampler", default="auto", choices=SAMPLERS, help="(default: exact if finite)")
    about = f"NUTS's, which a chain that diverges raises by itself (default: {ACCEPTANCE})"
    parser.add_argument("--target-accept-prob", type=float, default=ACCEPTANCE, metavar="P", help=about)


def sampler(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments that `add_sampler`'s flags stand for."""
    return {"sampler": arguments.sampler, "target_accept_prob": arguments.target_accept_prob}


def add_limits(parser: argparse.ArgumentParser, about: str) -> None:
    add_settings(parser, "--limit", "MEASURE=AMOUNT", about)


def limits(mdp: ParametricMDP, arguments: argparse.Namespace) -> dict[str, float]:
    return checked_limits(layout_of(mdp), settings("--limit", arguments.limit), mdp.measures)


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
    return text if ":" in text else _literal(text)


def family(arguments: argparse.Namespace) -> ParametricMDP:
    """The model that MODEL and the flags of `add_model` name."""
    mdp = named_family(
        arguments.model, settings("--set", arguments.set), settings("--grid", arguments.grid, _grid)
    )
    return under(mdp, arguments.discount, arguments.episode_length)


def site_values(mdp: ParametricMDP, flag: str, pairs: list[str]) -> dict[str, Any]:
    """SITE=VALUE pairs. A flat list is given the site's shape."""
    values = settings(flag, pairs)
    for site, shape in mdp.sites.items():
        value = values.get(site)
        flat = isinstance(value, tuple | list) and all(isinstance(entry, int | float) for entry in value)
        if (flat or isinstance(value, int | float)) and np.size(values[site]) == math.prod(shape):
            values[site] = np.reshape(values[site], shape)
    return values


def truth(mdp: ParametricMDP, arguments: argparse.Namespace) -> MDP:
    values = site_values(mdp, "--truth", arguments.truth)
    if missing := [site for site in mdp.sites if site not in values and set(values) <= set(mdp.sites)]:
        raise TSMDPError(f"{missing[0]!r} needs a value: add --truth {missing[0]}=...")
    return mdp.at(**values)
