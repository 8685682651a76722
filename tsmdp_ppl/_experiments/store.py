"""A sweep's folder. docs/formats.md describes it."""

import hashlib
import inspect
import json
import os
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from tsmdp_ppl._base.errors import TSMDPError, warn
from tsmdp_ppl._base.files import replacing
from tsmdp_ppl._experiments.design import Cell
from tsmdp_ppl._model.identity import difference, fingerprint
from tsmdp_ppl._reports.tables import tidy

SWEEP_FORMAT = 1
_MANIFEST = "sweep.json"


def prepare(out: Path, cells: list[Cell], seeds: list[int]) -> list[list[int]]:
    """Check the folder against the experiment, record the experiment in it, and list each cell's missing seeds."""
    if (out / _MANIFEST).exists():
        _manifest(out)
    elif out.exists() and (
        not out.is_dir() or any(not name.startswith(".sweep.") for name in os.listdir(out))
    ):
        raise TSMDPError(f"{out} already exists and is not a sweep; choose another folder")
    done = [{int(seed) for piece in _pieces(out / _name(cell)) for seed in piece["seed"]} for cell in cells]
    for cell, finished in zip(cells, done, strict=True):
        if finished and (change := _change(cell, _read_json(out / _name(cell) / "cell.json"))):
            raise TSMDPError(
                f"{out} holds results for {cell.title}, but its {change} has changed since; use another folder "
                f"or label, or delete {out / _name(cell)}"
            )
    out.mkdir(parents=True, exist_ok=True)
    listed = {_name(cell): cell.labels for cell in cells}
    _write_json(out / _MANIFEST, {"tsmdp_sweep_format": SWEEP_FORMAT, "seeds": seeds, "cells": listed})
    for cell, finished in zip(cells, done, strict=True):
        if not finished:
            (out / _name(cell)).mkdir(exist_ok=True)
            record = {"settings": _settings(cell), "fingerprint": fingerprint(cell.learner.mdp)}
            _write_json(out / _name(cell) / "cell.json", record)
    return [[seed for seed in seeds if seed not in finished] for finished in done]


def save_piece(out: Path, cell: Cell, runs: xr.Dataset, concerns: list[str]) -> None:
    with replacing(out / _name(cell) / f"seeds-{int(runs['seed'][0])}.nc") as path:
        runs.assign_attrs(warnings=json.dumps(concerns)).to_netcdf(path, engine="h5netcdf")


def load_sweep(out: str | os.PathLike[str]) -> pd.DataFrame:
    """The results in a sweep's folder, with one row for each task, learner, seed and checkpoint.

    It repeats the runs' warnings, and warns if some seeds have no result yet.
    """
    manifest, frames, lacking = _manifest(Path(out)), [], []
    for name, labels in manifest["cells"].items():
        pieces, title = _pieces(Path(out) / name), f"{labels['learner']} on {labels['task']}"
        concerns = [concern for piece in pieces for concern in json.loads(piece.attrs["warnings"])]
        if concerns:
            warn(
                f"{title}: {concerns[0]}" + f" (and {len(concerns) - 1} more warnings)" * (len(concerns) > 1)
            )
        if not set(manifest["seeds"]) <= {int(seed) for piece in pieces for seed in piece["seed"]}:
            lacking.append(title)
        if pieces:
            rows = (
                pd.concat(map(tidy, pieces)).drop_duplicates(["seed", "time"]).sort_values(["seed", "time"])
            )
            rows = rows[rows["seed"].isin(manifest["seeds"])].assign(**labels)
            frames.append(rows[list(dict.fromkeys([*labels, *rows]))])
    if lacking:
        warn(f"the sweep is unfinished: {len(lacking)} of its cells lack seeds, such as {lacking[0]}")
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _name(cell: Cell) -> str:
    return hashlib.sha256(cell.title.encode()).hexdigest()[:16]


def _pieces(folder: Path) -> list[xr.Dataset]:
    pieces = []
    for path in sorted(folder.glob("seeds-*.nc")):
        try:
            pieces.append(xr.load_dataset(path, engine="h5netcdf"))
        except (OSError, ValueError, KeyError) as error:
            raise TSMDPError(f"{path} is damaged; delete it and run the sweep again") from error
    return pieces


def _settings(cell: Cell) -> dict[str, Any]:
    settings = {"horizon": cell.horizon, "truth": cell.truth, "learner": type(cell.learner).__name__}
    for part in (type(cell.learner), type(cell.learner._rule)):
        if not part.__module__.startswith("tsmdp_ppl."):
            settings[f"code of {part.__name__}"] = _code(part)
    return json.loads(json.dumps(settings | cell.learner._settings(), default=repr))


def _code(kind: type) -> str:
    """A digest of a user's class: the source of its methods, where Python has it."""
    sources = []
    for _, method in inspect.getmembers(kind, inspect.isfunction):
        if not method.__module__.startswith("tsmdp_ppl.") and not method.__name__.startswith("__"):
            try:
                sources.append(inspect.getsource(method))
            except OSError:
                sources.append(method.__code__.co_code.hex())
    return hashlib.sha256("".join(sources).encode()).hexdigest()


def _change(cell: Cell, record: dict[str, Any]) -> str | None:
    settings = _settings(cell)
    for name, value in record["settings"].items():
        if settings.get(name) != value:
            return name
    part = difference(cell.learner.mdp, record["fingerprint"])
    return part and f"model (the {part})"


def _manifest(out: Path) -> dict[str, Any]:
    manifest = _read_json(out / _MANIFEST)
    if manifest.get("tsmdp_sweep_format") not in range(1, SWEEP_FORMAT + 1):
        raise TSMDPError(f"{out} is not a sweep, or was written by a newer tsmdp_ppl")
    return manifest


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, TypeError, ValueError) as error:
        raise TSMDPError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value), encoding="utf-8")
