"""A sweep's folder. docs/formats.md describes it."""

import contextlib
import hashlib
import inspect
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import xarray as xr

from tsmdp_ppl._experiments.design import Cell
from tsmdp_ppl._io import sealed
from tsmdp_ppl._learners.identity import changed_option, code_record, options_record
from tsmdp_ppl._model.identity import difference, fingerprint
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._results.settings import joined
from tsmdp_ppl._results.tables import read_runs, tidy
from tsmdp_ppl._util.errors import TSMDPError, warn
from tsmdp_ppl._util.files import as_path, replacing
from tsmdp_ppl._util.users_code import is_library

_MANIFEST = "sweep.json"
# What a file manager leaves in a folder that was only looked at.
_LITTER = (".sweep.", ".DS_Store", "._", ".directory", ".ipynb_checkpoints", "Thumbs.db", "desktop.ini")


@contextlib.contextmanager
def locked(out: Path) -> Iterator[None]:
    """Make the folder this process's alone. The system releases the lock however the process ends."""
    in_use = out.exists() and not (out.is_dir() and all(name.startswith(_LITTER) for name in os.listdir(out)))
    if in_use and not (out / _MANIFEST).exists():
        raise TSMDPError(f"{out} already exists and is not a sweep; choose another folder")
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(out / ".sweep.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise TSMDPError(
            f"another sweep is running in {out}; wait for it, or choose another folder"
        ) from None
    with held:
        yield


def guarded_by_default(out: Path) -> list[str]:
    """The classes of the learners that run under `"guarded"` in this folder, if the experiment names no rule.

    It holds for the whole folder, so that a task that is added later runs under the same rule as the others. A
    manifest that lacks the list dates from when that rule was the default, and then its cells tell.
    """
    if not (out / _MANIFEST).exists():
        return []
    if (listed := _manifest(out).get("guarded_by_default")) is not None:
        return list(listed)
    stored = [_record(path.parent)["settings"] for path in out.glob("*/cell.json")]
    return sorted({settings["learner"] for settings in stored if settings.get("epochs") == "guarded"})


def prepare(out: Path, cells: list[Cell], seeds: list[int]) -> list[list[int]]:
    """Check the folder against the experiment, record the experiment in it, and list each cell's missing seeds."""
    guarded, missing, records = guarded_by_default(out), [], {}
    for cell in cells:
        folder = out / _name(cell)
        pieces, settings = _pieces(folder), _settings(cell)
        old = _record(folder) if pieces else {}
        if pieces and (change := _change(cell, old, settings)):
            raise TSMDPError(
                f"{out} holds results for {cell.title}, but its {change} has changed since; use another folder "
                f"or label, or delete {folder}"
            )
        if old.get("tsmdp_sweep_format") != sealed.SWEEP_FORMAT:
            unsealed = {path.name: sealed.checksum(path.read_bytes()) for path in pieces}
            witnessed = old.get("fingerprint") or fingerprint(family_of(cell.learner.mdp))
            records[folder] = {"settings": settings, "fingerprint": witnessed, "unsealed": unsealed}
            if cell.truth_model:
                records[folder]["truth_fingerprint"] = fingerprint(family_of(cell.truth_model))
        finished = {int(seed) for piece in pieces.values() for seed in piece["seed"]}
        missing.append([seed for seed in seeds if seed not in finished])
    earlier = _manifest(out) if (out / _MANIFEST).exists() else {}
    labels = {_name(cell): cell.labels for cell in cells}
    sealed.write_json(
        out / _MANIFEST,
        {"seeds": seeds, "cells": labels, "guarded_by_default": guarded, "failed": earlier.get("failed", {})},
    )
    for folder, record in records.items():
        folder.mkdir(exist_ok=True)
        sealed.write_json(folder / "cell.json", record)
    return missing


def save_piece(out: Path, cell: Cell, runs: xr.Dataset, concerns: list[str]) -> None:
    folder = out / _name(cell)
    piece = runs.assign_attrs(warnings=json.dumps(concerns), checksum=sealed.BLANK_SEAL)
    # In memory, since HDF5 crashes the process if one of its own writes fails.
    content = sealed.with_seal(bytes(piece.to_netcdf(engine="h5netcdf")), folder)
    with replacing(folder / f"seeds-{int(runs['seed'][0])}.nc") as path:
        path.write_bytes(content)


def note_failure(out: Path, cell: Cell, seeds: list[int]) -> None:
    """Record that the piece with these seeds raised an error."""
    manifest = _manifest(out)
    manifest["failed"][_name(cell)] = sorted({*manifest["failed"].get(_name(cell), []), *seeds})
    sealed.write_json(out / _MANIFEST, manifest)


def load_sweep(out: str | os.PathLike[str]) -> pd.DataFrame:
    """The results in a sweep's folder, with one row for each task, learner, seed and checkpoint.

    It repeats the runs' warnings, and warns if some seeds have no result yet. Where a piece has failed, that
    task and learner has no rows until the piece succeeds, because the seeds that did not fail are no fair sample.
    """
    manifest, frames = _manifest(as_path(out)), []
    lacking: list[str] = []
    for name, labels in manifest["cells"].items():
        pieces, title = _pieces(as_path(out) / name).values(), f"{labels['learner']} on {labels['task']}"
        concerns = [concern for piece in pieces for concern in json.loads(piece.attrs["warnings"])]
        if concerns:
            warn(
                f"{title}: {concerns[0]}" + f" (and {len(concerns) - 1} more warnings)" * (len(concerns) > 1)
            )
        missing = set(manifest["seeds"]) - {int(seed) for piece in pieces for seed in piece["seed"]}
        failed = not missing.isdisjoint(manifest.get("failed", {}).get(name, []))
        if failed:
            lacking.insert(0, f"{title}, which has no rows because a piece of it failed")
        elif missing:
            lacking.append(title)
        if pieces and not failed:
            rows = (
                pd.concat(map(tidy, pieces)).drop_duplicates(["seed", "time"]).sort_values(["seed", "time"])
            )
            rows = rows[rows["seed"].isin(manifest["seeds"])].assign(**labels)
            frames.append((rows[list(dict.fromkeys([*labels, *rows]))], next(iter(pieces))))
    if lacking:
        warn(f"the sweep is unfinished: {len(lacking)} of its cells lack seeds, such as {lacking[0]}")
    return joined(frames) if frames else pd.DataFrame()


def _name(cell: Cell) -> str:
    return hashlib.sha256(cell.title.encode()).hexdigest()[:16]


def _manifest(out: Path) -> dict[str, Any]:
    manifest = sealed.read_json(out / _MANIFEST, seeds=list, cells=dict)
    if not all(
        isinstance(cell, dict) and {"task", "learner"} <= set(cell) for cell in manifest["cells"].values()
    ):
        raise TSMDPError(f"{out / _MANIFEST} is damaged: a cell lacks its labels")
    return manifest


def _record(folder: Path) -> dict[str, Any]:
    return sealed.read_json(folder / "cell.json", settings=dict, fingerprint=dict)


def _pieces(folder: Path) -> dict[Path, xr.Dataset]:
    paths, pieces = sorted(folder.glob("seeds-*.nc")), {}
    record = _record(folder) if paths else {}
    for path in paths:
        # From memory, since HDF5 cannot open a file that another program holds.
        content, remedy = (
            path.read_bytes(),
            "is damaged, or is not this cell's; delete it and run the sweep again",
        )
        if "unsealed" in record and not (
            sealed.is_sealed(content, folder) or record["unsealed"].get(path.name) == sealed.checksum(content)
        ):
            raise TSMDPError(f"{path} {remedy}")
        pieces[path] = piece = read_runs(io.BytesIO(content), path, remedy)
        if "warnings" not in piece.attrs or any(
            piece.attrs.get(name) != record["settings"].get(name) for name in ("horizon", "learner")
        ):
            raise TSMDPError(f"{path} {remedy}")
    return pieces


def _settings(cell: Cell) -> dict[str, Any]:
    settings = {"horizon": cell.horizon, "truth": cell.truth, "learner": type(cell.learner).__name__}
    return options_record(cell.learner) | code_record(cell.learner) | settings


def _change(cell: Cell, record: dict[str, Any], settings: dict[str, Any]) -> str | None:
    if record["tsmdp_sweep_format"] == 1:
        for kind in (type(cell.learner), type(cell.learner.epochs)):
            name = f"code of {kind.__name__}"
            if not is_library(kind.__module__) and record["settings"].get(name) in _version_1_codes(kind):
                settings = settings | {name: record["settings"][name]}
    if option := changed_option(cell.learner, record["settings"], settings):
        return option
    if cell.truth_model and (part := difference(family_of(cell.truth_model), record["truth_fingerprint"])):
        return f"truth_model (the {part})"
    part = difference(family_of(cell.learner.mdp), record["fingerprint"])
    return part and f"model (the {part})"


def _version_1_codes(kind: type) -> set[str]:
    """Version 1 knew a user's class by its methods' source, which from Python 3.13 takes in a dataclass's own."""
    sources = {}
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if not method.__module__.startswith("tsmdp_ppl.") and not method.__name__.startswith("__"):
            try:
                sources[name] = inspect.getsource(method)
            except OSError:
                sources[name] = method.__code__.co_code.hex()
    users = [source for name, source in sources.items() if name != "__replace__"]
    return {sealed.checksum("".join(parts).encode()) for parts in (sources.values(), users)}
