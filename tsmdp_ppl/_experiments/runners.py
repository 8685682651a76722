"""Run a sweep's pieces here, or on a Dask cluster. A piece is one cell and a few seeds."""

import functools
import importlib.metadata
import os
import pickle
import site
import sys
import sysconfig
import threading
from collections.abc import Generator
from typing import Any

import cloudpickle
import xarray as xr

from tsmdp_ppl._experiments import truths
from tsmdp_ppl._experiments.design import Cell
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.identity import difference, fingerprint
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run.simulation import simulate_quietly
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.users_code import is_library

Piece = tuple[Cell, list[int]]
Result = tuple[xr.Dataset, list[str]]
Finished = Generator[tuple[Piece, Result | BaseException], None, None]
_OPENING = threading.Lock()


def locally(pieces: list[Piece], workers: int | None) -> Finished:
    for piece in pieces:
        result: Result | Exception
        try:
            result = _run(*piece, workers)
        # A user's own learner can raise anything, and that must not cost the other pieces.
        except Exception as error:
            result = error
        yield piece, result


def on_cluster(pieces: list[Piece], scheduler: str) -> Finished:
    """Results come back to this process, so the workers need no shared disk."""
    try:
        import distributed
    except ModuleNotFoundError:
        raise TSMDPError("a scheduler needs Dask: pip install distributed") from None
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TSMDPError(f"no Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        own = _own_modules()
        parcels = {
            title: _parcel(cell, own) for title, cell in {cell.title: cell for cell, _ in pieces}.items()
        }
        waiting = {
            client.submit(_run_parcel, parcels[cell.title], seeds, pure=False): (cell, seeds)
            for cell, seeds in pieces
        }
        for future in distributed.as_completed(list(waiting), loop=client.loop):
            result: Result | BaseException
            try:
                result = future.result()
            except (Exception, distributed.CancelledError) as error:
                result = error
            yield waiting.pop(future), result


def _run(cell: Cell, seeds: list[int], workers: int | None) -> Result:
    truth = truths.built(cell.truth_model or cell.learner.mdp, cell.truth)
    return simulate_quietly(cell.learner, truth, cell.horizon, seeds, delay=cell.delay, workers=workers)


def _own_modules() -> list[Any]:
    """Those that a worker cannot be expected to import."""
    installed = (*sysconfig.get_paths().values(), *site.getsitepackages(), site.getusersitepackages())
    installed = (*(path for path in installed if path != sys.prefix), *_installed_elsewhere())
    already = cloudpickle.list_registry_pickle_by_value()
    return [
        module
        for name, module in list(sys.modules.items())
        if str(file := vars(module).get("__file__") if hasattr(module, "__dict__") else None).endswith(".py")
        and not str(file).startswith(installed)
        and name == module.__name__
        and not is_library(name.partition(".")[0])
        and name.partition(".")[0] not in already
    ]


def _parcel(cell: Cell, own: list[Any]) -> bytes:
    """The cell, with any code that it needs from the user's `own` modules."""
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps((cell, list(map(fingerprint, _families(cell)))))
    except (pickle.PicklingError, TypeError) as error:
        raise TSMDPError(f"{cell.title} cannot be sent to the workers: {error}") from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _families(cell: Cell) -> list[Family]:
    return [family_of(mdp) for mdp in (cell.learner.mdp, cell.truth_model) if mdp]


def _installed_elsewhere() -> list[str]:
    """The folders and files of packages that pip put anywhere on the path, as on PYTHONPATH."""
    return [
        str(package.locate_file(top + slash)) + os.sep * bool(slash)
        for package in importlib.metadata.distributions()
        for top, slash in {
            line.split(",")[0].partition("/")[:2] for line in (package.read_text("RECORD") or "").splitlines()
        }
        if top != ".."
    ]


@functools.lru_cache(8)
def _opened(parcel: bytes) -> Any:
    """Kept, so that a worker compiles each cell once."""
    cell, expected = pickle.loads(parcel)
    for part in filter(None, map(difference, _families(cell), expected)):
        raise TSMDPError(
            f"on the worker the model has other {part}; did a global change after the family was made?"
        )
    return cell


def _run_parcel(parcel: bytes, seeds: list[int]) -> Result:
    with _OPENING:
        cell = _opened(parcel)
    return _run(cell, seeds, workers=1)
