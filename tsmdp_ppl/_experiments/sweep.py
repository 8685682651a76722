"""`sweep`."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tsmdp_ppl._experiments import runners, store
from tsmdp_ppl._experiments.design import Cell, expand
from tsmdp_ppl._jax import flow
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import warn
from tsmdp_ppl._util.files import as_path
from tsmdp_ppl._util.machine import cores
from tsmdp_ppl._util.progress_bar import progress_bar

# In seeds. An accelerator runs a whole piece as one batch.
_PIECE, _ACCELERATED_PIECE = 8, 512


def sweep(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Run what is missing of an experiment, keep it in the folder `out`, and return `load_sweep(out)`.

    A piece that fails brings a warning and is listed in the table's `attrs["failures"]`. The others go on, but
    the table leaves out that task and learner until all its failed pieces succeed.

    Args:
        experiment: a TOML file, or the same as a dict, in which models and learners may be Python objects.
        workers: local threads. The default is one for each core.
        scheduler: the address of a Dask scheduler, to run there instead.
        progress: as for `simulate`.
    """
    threads = cores() if workers is None else whole_number("workers", workers, low=1)
    folder = as_path(out)
    cells, seeds = expand(experiment, store.guarded_by_default(folder))
    with store.locked(folder):
        failures = _run_missing(folder, cells, seeds, threads, scheduler, progress)
        for failure in failures:
            warn(f"a piece failed, and will be tried again on the next run: {failure}")
        results = store.load_sweep(folder)
    results.attrs["failures"] = failures
    return results


def _run_missing(
    out: Path, cells: list[Cell], seeds: list[int], threads: int, scheduler: str | None, progress: bool | None
) -> list[str]:
    missing = store.prepare(out, cells, seeds)
    size = _PIECE if scheduler else max(_PIECE, threads) if flow.on_cpu() else _ACCELERATED_PIECE
    pieces = [
        (cell, todo[at : at + size])
        for cell, todo in zip(cells, missing, strict=True)
        for at in range(0, len(todo), size)
    ]

    finished = (
        runners.on_cluster(pieces, scheduler) if scheduler and pieces else runners.locally(pieces, threads)
    )
    failures = []
    with (
        contextlib.closing(finished),
        progress_bar(sum(cell.horizon * len(part) for cell, part in pieces), progress) as bar,
    ):
        for (cell, part), result in finished:
            if isinstance(result, BaseException):
                store.note_failure(out, cell, part)
                failures.append(
                    f"{cell.title}, seeds {part[0]} to {part[-1]}: {type(result).__name__}: {result}"
                )
            else:
                store.save_piece(out, cell, *result)
            bar.update(cell.horizon * len(part))
    return failures
