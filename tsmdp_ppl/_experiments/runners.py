"""Run a sweep's pieces here, or on a Dask cluster. A piece is one cell and a few seeds."""

import functools
import pickle
import site
import sys
import sysconfig
from collections.abc import Generator
from typing import Any

import cloudpickle
import xarray as xr

from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._drivers.simulation import simulate_quietly
from tsmdp_ppl._experiments.design import Cell
from tsmdp_ppl._model.identity import difference, fingerprint

Piece = tuple[Cell, list[int]]
Result = tuple[xr.Dataset, list[str]]
Finished = Generator[tuple[Piece, Result | BaseException], None, None]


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
        parcels = {title: _parcel(cell) for title, cell in {cell.title: cell for cell, _ in pieces}.items()}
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
    truth = None if cell.truth is None else cell.learner.mdp.at(**cell.truth)
    return simulate_quietly(cell.learner, truth, cell.horizon, seeds, workers=workers)


def _parcel(cell: Cell) -> bytes:
    """The cell, with any code of the user's that it needs, since a worker cannot import a notebook or a file."""
    installed = (*sysconfig.get_paths().values(), *site.getsitepackages(), site.getusersitepackages())
    installed = tuple(path for path in installed if path != sys.prefix)
    already = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if str(file := vars(module).get("__file__") if hasattr(module, "__dict__") else None).endswith(".py")
        and not str(file).startswith(installed)
        and name == module.__name__
        and name.partition(".")[0] not in ("tsmdp_ppl", *already)
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps((cell, fingerprint(cell.learner.mdp)))
    except (pickle.PicklingError, TypeError) as error:
        raise TSMDPError(f"{cell.title} cannot be sent to the workers: {error}") from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


@functools.lru_cache(8)
def _opened(parcel: bytes) -> Any:
    """Kept, so that a worker compiles each cell once."""
    cell, expected = pickle.loads(parcel)
    if part := difference(cell.learner.mdp, expected):
        raise TSMDPError(
            f"on the worker the model has other {part}; did a global change after the family was made?"
        )
    return cell


def _run_parcel(parcel: bytes, seeds: list[int]) -> Result:
    return _run(_opened(parcel), seeds, workers=1)
