"""The file that holds a saved agent. docs/formats.md describes it."""

import json
import os
from typing import Any

import jax
import numpy as np

from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._base.files import replacing
from tsmdp_ppl._base.version import VERSION
from tsmdp_ppl._drivers.progress import Progress, start
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._model.identity import difference, fingerprint

AGENT_FORMAT = 1


def write(path: str | os.PathLike[str], learner: Learner, progress: Progress) -> None:
    header = {
        "tsmdp_agent_format": AGENT_FORMAT,
        "written_by": VERSION,
        "learner": _learner_record(learner),
        "model": learner.mdp.name,
        "fingerprint": fingerprint(learner.mdp),
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)}
    arrays |= _named(progress)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read(path: str | os.PathLike[str], learner: Learner) -> Progress:
    header, arrays = _contents(path)
    if header["tsmdp_agent_format"] > AGENT_FORMAT:
        raise TSMDPError(
            f"{path} was saved by a newer tsmdp_ppl ({header['written_by']}); upgrade to load it"
        )
    if part := difference(learner.mdp, header["fingerprint"]):
        raise TSMDPError(
            f"{path} was saved with another model, {header['model']}, which differs in its {part}"
        )
    # An option that a later release adds is not in the file, and has the default that keeps old behaviour.
    ours = _learner_record(learner)
    for option, saved in header["learner"].items():
        if ours.get(option) != saved:
            raise TSMDPError(
                f"{path} was saved with another learner: its {option} is {saved!r}, not {ours.get(option)!r}"
            )
    blank = start(learner, 0)
    expected = _named(blank)
    for name, leaf in expected.items():
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (leaf.shape, leaf.dtype):
            raise TSMDPError(f"{path} is damaged: {name} is missing, or is not what this learner keeps")
    return jax.tree.unflatten(jax.tree.structure(blank), [arrays[name] for name in expected])


def _contents(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise TSMDPError(f"{path} cannot be opened: {error.strerror}") from error
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            if archive.zip.testzip():
                raise ValueError("a checksum does not match")
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        int(header["tsmdp_agent_format"])
    # Damage surfaces as whatever zipfile, zlib, NumPy or json trips over first.
    except Exception as error:
        raise TSMDPError(f"{path} is damaged, or is not a saved agent ({type(error).__name__})") from error
    return header, arrays


def _learner_record(learner: Learner) -> dict[str, Any]:
    return json.loads(json.dumps({"class": type(learner).__name__, **learner._settings()}, default=repr))


def _named(progress: Progress) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(progress)
    }
