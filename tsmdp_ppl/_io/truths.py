"""Telling whether two runs were played in the same true MDP."""

import hashlib
import json

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from tsmdp_ppl._layout.criteria import criterion_record
from tsmdp_ppl._model.mdp import MDP, layout_of


def id_of(truth: MDP) -> str:
    """`truth_id`, and any criterion or start probabilities."""
    found, starts = (
        truth_id(truth.probs, truth.next_states, truth.rewards, truth.start_state, truth.rates),
        None,
    )
    if layout_of(truth).start_probs is not None:
        starts = _rounded(truth.start_probs, 1.0).tolist()
    if truth.criterion is None and starts is None:
        return found
    return _digest([found, criterion_record(truth.criterion), starts])


def changing_id(truths: tuple[MDP, ...], starts: tuple[int, ...]) -> str:
    """That of truths which follow one another, from these times on."""
    return id_of(truths[0]) if len(truths) == 1 else _digest([starts, list(map(id_of, truths))])


def _digest(parts: list[object]) -> str:
    return "m" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:15]


def truth_id(
    probs: np.ndarray,
    next_states: np.ndarray,
    rewards: np.ndarray,
    start_state: int,
    rates: np.ndarray | None = None,
) -> str:
    """A digest of what an MDP is, whatever its slots, and whatever rounding went into its last digits."""
    states, actions, slots = probs.shape
    rows = np.repeat(np.arange(states * actions), slots)
    kernel = csr_array((probs.ravel(), (rows, next_states.ravel())), shape=(states * actions, states))
    kernel.data = _rounded(kernel.data, 1.0)
    kernel.eliminate_zeros()
    parts = [
        [start_state],
        kernel.indptr,
        kernel.indices,
        kernel.data,
        _rounded(rewards, np.abs(rewards).max()),
        [] if rates is None else _rounded(rates, 0.0),
    ]
    # The letter keeps a spreadsheet from reading it as a number.
    return (
        "m" + hashlib.sha256(b"".join(np.asarray(part, "<f8").tobytes() for part in parts)).hexdigest()[:15]
    )


def _rounded(numbers: np.ndarray, largest: float) -> np.ndarray:
    fraction, exponent = np.frexp(np.where(np.abs(numbers) > 2.0**-51 * largest, numbers, 0.0))
    return np.ldexp(np.round(fraction * 2.0**36), exponent - 36)


def with_truth_ids(runs: xr.Dataset) -> xr.Dataset:
    """Version 1 runs have none. They can be worked out if the truth's tables are there, and are empty otherwise."""
    if "truth_id" in runs:
        return runs
    found = ""
    if "truth_probs" in runs:
        probs, next_states, rewards = (
            runs[f"truth_{name}"].to_numpy() for name in ("probs", "next_states", "rewards")
        )
        found = truth_id(probs, next_states, rewards, json.loads(runs.attrs["model_options"])["start_state"])
    return runs.assign(truth_id=("seed", [found] * runs.sizes["seed"]))


def same_truths(one: xr.Dataset, other: xr.Dataset) -> bool:
    """On every seed that both have. With no such seed, their descriptions decide."""
    described = all(one.attrs[name] == other.attrs[name] for name in ("model", "truth"))
    if one.attrs.get("criterion") != other.attrs.get("criterion"):
        return False
    seeds = np.intersect1d(one["seed"], other["seed"])
    if not len(seeds):
        fixed = {*one["truth_id"].to_numpy(), *other["truth_id"].to_numpy()}
        return (len(fixed) == 1 and "" not in fixed) or (described and "tables" not in one.attrs["truth"])
    one, other = one.sel(seed=seeds), other.sel(seed=seeds)
    if all(one["truth_id"].to_numpy()) and all(other["truth_id"].to_numpy()):
        return bool((one["truth_id"] == other["truth_id"]).all())
    clues = [
        name for name in one if name in other and (name == "optimal_gain" or str(name).startswith("true_"))
    ]
    return (described or len(clues) > 1) and all(
        one[name].shape == other[name].shape and np.allclose(one[name], other[name], 1e-10, 0)
        for name in clues
    )
