"""The file that holds a saved agent. docs/formats.md describes it."""

import json
import os
from typing import Any

import jax
import numpy as np

from tsmdp_ppl._io import observed
from tsmdp_ppl._io.agent_schema import from_version_1, named
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.identity import changed_option, options_record
from tsmdp_ppl._learners.state import AgentState, start
from tsmdp_ppl._model.data import History
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.identity import difference, fingerprint, has_same_slots
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.files import as_path, replacing, require_format
from tsmdp_ppl._util.version import VERSION

AGENT_FORMAT = 2


def write(path: str | os.PathLike[str], learner: Learner, agent: AgentState) -> None:
    header = {
        "tsmdp_agent_format": AGENT_FORMAT,
        "written_by": VERSION,
        "learner": _learner_record(learner),
        "model": learner.mdp.name,
        "fingerprint": fingerprint(family_of(learner.mdp)),
        "observed": observed.key_to(family_of(learner.mdp).layout, agent.history),
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)}
    arrays |= named(agent)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read(path: str | os.PathLike[str], learner: Learner) -> AgentState:
    header, arrays = _contents(path)
    if part := difference(family_of(learner.mdp), header["fingerprint"]):
        raise TSMDPError(
            f"{path} was saved with another model, {header['model']}, which differs in its {part}; Agent.migrate "
            "carries its observations over"
        )
    saved, ours = header["learner"], _learner_record(learner)
    if option := changed_option(learner, saved, ours):
        then, now = saved.get(option), ours.get(option)
        plain = not any(isinstance(value, dict | list) for value in (then, now))
        how = f"is {then!r}, not {now!r}" if plain else "differs"
        raise TSMDPError(f"{path} was saved with another learner: its {option} {how}")
    blank = start(learner, 0)
    expected = named(blank)
    if header["tsmdp_agent_format"] == 1:
        arrays = from_version_1(arrays, blank)
    for name, leaf in expected.items():
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (leaf.shape, leaf.dtype):
            raise TSMDPError(f"{path} is damaged: {name} is missing, or is not what this learner keeps")
    return jax.tree.unflatten(jax.tree.structure(blank), [arrays[name] for name in expected])


def read_observations(path: str | os.PathLike[str], family: Family) -> History:
    """All that the saved agent has seen, laid out for `family`."""
    header, arrays = _contents(path)
    if not {"history.counts", "history.visits"} <= arrays.keys():
        raise TSMDPError(f"{path} is damaged: its counts are missing")
    parts: Any = [arrays.get(f"history.{name}") for name in ("counts", "visits", "rewards", "times")]
    saved = History(*parts)
    if "observed" not in header and not has_same_slots(family, header["fingerprint"]):
        raise TSMDPError(
            f"{path} does not name what it observed, and this model has other names or successors; load it with "
            f"its own model, {header['model']}, and save it again"
        )
    try:
        return observed.moved(saved, header.get("observed") or observed.key_to(family.layout, saved), family)
    except TSMDPError as error:
        raise TSMDPError(f"{path} cannot be migrated: {error}") from None


def _contents(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        file = open(as_path(path), "rb")  # noqa: SIM115
    except OSError as error:
        raise TSMDPError(f"{path} cannot be opened: {error.strerror}") from error
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            if archive.zip.testzip():
                raise ValueError("a checksum does not match")
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        header["tsmdp_agent_format"]
    # Damage surfaces as whatever zipfile, zlib, NumPy or json trips over first.
    except Exception as error:
        raise TSMDPError(f"{path} is damaged, or is not a saved agent ({type(error).__name__})") from error
    require_format(path, header["tsmdp_agent_format"], AGENT_FORMAT)
    if not {"learner", "model", "fingerprint"} <= header.keys():
        raise TSMDPError(f"{path} is damaged: its header is incomplete")
    return header, arrays


def _learner_record(learner: Learner) -> dict[str, Any]:
    return {"class": type(learner).__name__, **options_record(learner)}
