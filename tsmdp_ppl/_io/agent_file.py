"""The file that holds a saved agent. docs/formats.md describes it."""

import json
import os
from typing import Any

import jax
import numpy as np

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._io import observed
from tsmdp_ppl._io.agent_schema import UPGRADES, named, stored_history
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.identity import as_stored, changed_option, options_record
from tsmdp_ppl._learners.state import AgentState, first_agent
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.identity import difference, fingerprint, has_same_slots
from tsmdp_ppl._model.tally import with_routes
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._util.errors import TSMDPError, warn
from tsmdp_ppl._util.files import as_path, replacing, require_format
from tsmdp_ppl._util.version import VERSION

AGENT_FORMAT = 6


def write(path: str | os.PathLike[str], learner: Learner, agent: AgentState, reached: int | None) -> None:
    """Save the agent, with the state that its last step `reached`."""
    header = {
        "tsmdp_agent_format": AGENT_FORMAT,
        "written_by": VERSION,
        "learner": _learner_record(learner),
        "model": learner.mdp.name,
        "fingerprint": fingerprint(family_of(learner.mdp)),
        "observed": observed.key_to(family_of(learner.mdp).layout, agent.history),
        "reached": reached,
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)}
    arrays |= named(agent)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read(path: str | os.PathLike[str], learner: Learner) -> tuple[Learner, AgentState, int | None]:
    """What `write` was given. The learner is this one, under the epoch rule that it is to carry on with."""
    header, arrays = _contents(path)
    if part := difference(family_of(learner.mdp), header["fingerprint"]):
        raise TSMDPError(
            f"{path} was saved with another model, {header['model']}, which differs in its {part}; Agent.migrate "
            "carries its observations over"
        )
    saved = header["learner"]
    learner = as_stored(learner, saved.get("epochs") == "guarded")
    ours = _learner_record(learner)
    if option := changed_option(learner, saved, ours):
        then, now = saved.get(option), ours.get(option)
        plain = not any(isinstance(value, dict | list) for value in (then, now))
        how = f"is {then!r}, not {now!r}" if plain else "differs"
        raise TSMDPError(f"{path} was saved with another learner: its {option} {how}")
    blank = first_agent(learner, 0)
    expected = named(blank)
    for upgrade in UPGRADES[header["tsmdp_agent_format"] - 1 :]:
        arrays = upgrade(arrays, blank)
    for name, leaf in expected.items():
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (leaf.shape, leaf.dtype):
            raise TSMDPError(f"{path} is damaged: {name} is missing, or is not what this learner keeps")
    agent = jax.tree.unflatten(jax.tree.structure(blank), [arrays[name] for name in expected])
    spans = with_routes(family_of(learner.mdp), stored_history(arrays, "history").spans)
    return learner, agent._replace(history=agent.history._replace(spans=spans)), header.get("reached")


def read_observations(
    path: str | os.PathLike[str], family: Family, half_life: float | None
) -> tuple[History, History | None]:
    """All that the saved agent has seen, laid out for `family`, and what any `half_life` has left of it."""
    header, arrays = _contents(path)
    if not {"history.counts", "history.visits"} <= arrays.keys():
        raise TSMDPError(f"{path} is damaged: its counts are missing")
    saved, weights = stored_history(arrays, "history"), None
    if half_life is not None and any(table.any() for table in jax.tree.leaves(saved)):
        if (then := header["learner"].get("half_life")) != half_life:
            raise TSMDPError(
                f"{path} was saved with half_life={then}, and does not hold the age of each observation, so their "
                f"weights under half_life={half_life:g} are unknown. Keep the saved half_life. Or, to count them all "
                "as new, take old = tp.Agent.migrate(path, tp.TSMDP(mdp)), and then tp.Agent(learner, "
                "counts=old.history)"
            )
        # Each row was stored as it stood at its own last visit.
        kept = np.exp2((arrays["memory.faded.row_times"] - arrays["memory.faded.time"]) / half_life)
        weights = jax.tree.map(
            lambda table: (table.T * kept.T).T, stored_history(arrays, "memory.faded.history")
        )
    if "observed" not in header and not has_same_slots(family, header["fingerprint"]):
        raise TSMDPError(
            f"{path} does not name what it observed, and this model has other names or successors; load it with "
            f"its own model, {header['model']}, and save it again"
        )
    key = header.get("observed") or observed.key_to(family.layout, saved)
    if saved.spans is not None:
        # The new agent's time starts from 0.
        since = (
            saved.spans.records.since - arrays["memory.faded.time"]
            if weights
            else 0 * saved.spans.records.since
        )
        saved = saved._replace(spans=saved.spans._replace(records=saved.spans.records._replace(since=since)))
    try:
        seen, weights = observed.moved(saved, key, family, weights, half_life)
    except TSMDPError as error:
        raise TSMDPError(f"{path} cannot be migrated: {error}") from None
    if saved.rewards is not None and saved.rewards.any() and seen.rewards is None:
        warn('the saved rewards are left behind, because the new model has no site "R" to learn from them')
    return seen, weights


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
        header["tsmdp_agent_format"], stored_history(arrays, "history")
    # Damage surfaces as whatever zipfile, zlib, NumPy or json trips over first.
    except Exception as error:
        raise TSMDPError(f"{path} is damaged, or is not a saved agent ({type(error).__name__})") from error
    require_format(path, header["tsmdp_agent_format"], AGENT_FORMAT)
    if not {"learner", "model", "fingerprint"} <= header.keys():
        raise TSMDPError(f"{path} is damaged: its header is incomplete")
    return header, arrays


def _learner_record(learner: Learner) -> dict[str, Any]:
    return {"class": type(learner).__name__, **options_record(learner)}
