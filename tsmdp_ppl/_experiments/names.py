"""Models and learners by name, as a command line or an experiment file gives them."""

import dataclasses
import hashlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tsmdp_ppl._layout.criteria import adjusted
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.certainty import CertaintyEquivalence
from tsmdp_ppl._learners.directed import InformationDirected
from tsmdp_ppl._learners.imed import IMEDRL
from tsmdp_ppl._learners.klucrl import KLUCRL
from tsmdp_ppl._learners.known_rewards import KnownRewards
from tsmdp_ppl._learners.policy_ucb import PolicyUCB
from tsmdp_ppl._learners.psrl import PSRL
from tsmdp_ppl._learners.thompson import TSMDP
from tsmdp_ppl._learners.ucrl2 import UCRL2
from tsmdp_ppl._learners.ucrl3 import UCRL3
from tsmdp_ppl._model.finite import require_enumerable
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._model.paid_rewards import fixed_rewards
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._run.scenario import Truth
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import TSMDPError, unknown

LEARNERS: dict[str, type[Learner]] = {
    "tsmdp": TSMDP,
    "information-directed": InformationDirected,
    "ucrl2": UCRL2,
    "psrl": PSRL,
    "certainty-equivalence": CertaintyEquivalence,
    "policy-ucb": PolicyUCB,
    "kl-ucrl": KLUCRL,
    "ucrl3": UCRL3,
    "imed-rl": IMEDRL,
}


def named_family(
    spec: Any, options: dict[str, Any], grids: dict[str, Any], folder: Path = Path()
) -> ParametricMDP:
    """`spec` is a built-in's name, `file.py:name` relative to `folder`, a family, or a function that returns one."""
    source, label = (_find(spec, folder), spec) if isinstance(spec, str) else (spec, spec_label(spec))
    if isinstance(source, ParametricMDP) and options:
        raise TSMDPError(f"options (--set) need a function that builds the model, and {label} is built")
    mdp = source if isinstance(source, ParametricMDP) else _build(label, source, options)
    points = {site: _even_grid(mdp, grid) if isinstance(grid, str) else grid for site, grid in grids.items()}
    return mdp.on_grid(**points) if points else mdp


def truth_family(
    mdp: ParametricMDP, spec: Any, options: dict[str, Any], folder: Path = Path()
) -> ParametricMDP:
    """Another family to take the truths from, under the criterion of the learner's `mdp`."""
    other = named_family(spec, options, {}, folder)
    return other if other.criterion == mdp.criterion else other.with_criterion(mdp.criterion)


def under(mdp: ParametricMDP, discount: Any, episode_length: Any) -> ParametricMDP:
    """The family with these changes to its criterion. None changes nothing."""
    if discount is None and episode_length is None:
        return mdp
    return mdp.with_criterion(adjusted(mdp.criterion, discount, episode_length))


def named_learner(
    spec: Any, mdp: ParametricMDP, truth: Truth, options: dict[str, Any], folder: Path = Path()
) -> Learner:
    """`spec` is a built-in's name, `file.py:Class` or a class. A rival is told the truth's rewards if it needs them."""
    if isinstance(spec, str) and ":" not in spec and spec.lower() not in LEARNERS:
        raise unknown("learner", spec, LEARNERS)
    kind = spec if not isinstance(spec, str) else LEARNERS.get(spec.lower()) or _find(spec, folder)
    if not (isinstance(kind, type) and issubclass(kind, Learner)):
        raise TSMDPError(f"{spec_label(spec)} is not a subclass of tp.Learner")
    known = [field.name for field in dataclasses.fields(kind)[1:]]
    for name in options.keys() - known:
        raise unknown(f"option of {kind.__name__}:", name, known)
    sources = truth.values() if isinstance(truth, Mapping) else [truth]
    foreign = any(one is not None and layout_of(one) is not layout_of(mdp) for one in sources)
    if issubclass(kind, KnownRewards) and (foreign or fixed_rewards(family_of(mdp)) is None):
        options = {"rewards": truth.rewards if isinstance(truth, MDP) else "truth"} | options
    return _as_users_code(spec_label(spec), lambda: kind(mdp, **options))


def spec_label(spec: Any) -> str:
    return (
        spec
        if isinstance(spec, str)
        else getattr(spec, "__name__", None) or getattr(spec, "name", repr(spec))
    )


def _even_grid(mdp: ParametricMDP, text: str) -> Any:
    try:
        low, high, points = map(float, text.split(":"))
    except ValueError:
        raise TSMDPError(f"a grid is LOW:HIGH:N or a list of values, not {text!r}") from None
    size = whole_number("a grid's N", points, low=2)
    require_enumerable(family_of(mdp).layout, size)
    return np.linspace(low, high, size)


def _find(spec: str, folder: Path) -> Any:
    # Late, because the built-in models are written against the finished public API.
    from tsmdp_ppl import models

    if spec in models.__all__:
        return getattr(models, spec)
    file, colon, name = spec.rpartition(":")
    if not colon:
        if spec.endswith(".py"):
            raise TSMDPError(f"name the model in the file too, as in {spec}:name")
        raise unknown("model", spec, models.__all__)
    path = (folder / file).resolve()
    module_name = f"_tsmdp_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    found = importlib.util.spec_from_file_location(module_name, path) if path.is_file() else None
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
        file = Path(spec.partition(".py")[0] + ".py").name
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).name == file
        ]
        where = f", line {lines[-1]}" if lines else ""
        raise TSMDPError(f"{spec}{where}: {type(error).__name__}: {error}") from error
