"""One known MDP."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from tsmdp_ppl._layout.alignment import aligned
from tsmdp_ppl._layout.criteria import Criterion
from tsmdp_ppl._layout.indices import FIRST
from tsmdp_ppl._layout.labels import Labels
from tsmdp_ppl._layout.layout import Layout, checked_names, kernel_axes, make_layout, require_kernel_memory
from tsmdp_ppl._layout.outcomes import values_of
from tsmdp_ppl._layout.sparse import in_slots
from tsmdp_ppl._model.ends import with_ends
from tsmdp_ppl._model.measures import by_name, measure_tables
from tsmdp_ppl._util.checks import float_array, read_only
from tsmdp_ppl._util.errors import TSMDPError


class HasLayout:
    """The read-only attributes that `MDP` and `ParametricMDP` share."""

    _layout: Layout

    @property
    def num_states(self) -> int:
        """The number of states, S."""
        return self._layout.shape[0]

    @property
    def num_actions(self) -> int:
        """The number of actions, A."""
        return self._layout.shape[1]

    @property
    def next_states(self) -> np.ndarray:
        """[S, A, K]: the successor that each slot names. For a dense kernel, slot k names state k."""
        return self._layout.states.marked(self._layout.next_states)

    @property
    def observed(self) -> dict[str, np.ndarray]:
        """[S, A, K] by name: each slot's value of what a step shows besides its successor."""
        return values_of(self._layout, self._layout.shown)

    @property
    def allowed(self) -> np.ndarray:
        """[S, A]: the actions that may be taken."""
        return self._layout.allowed

    @property
    def start_state(self) -> int:
        """Where the process starts. If `start_probs` gives several states a chance, it is the likeliest."""
        return self._layout.states.marked(self._layout.start_state)

    @property
    def start_probs(self) -> np.ndarray:
        """[S]: the chance of starting in each state."""
        return self._layout.start_weights

    @property
    def criterion(self) -> Criterion:
        """What is maximised, with any terminal states as a tuple of indices. None is the long-run average."""
        return self._layout.criterion

    @property
    def policies(self) -> np.ndarray | None:
        """[C, S]: the policy class, or None if every stationary policy is in it."""
        return self._layout.policies

    @property
    def state_names(self) -> tuple[str, ...] | None:
        """What outputs call each state, or None if they go by their indices."""
        return self._layout.state_names

    @property
    def action_names(self) -> tuple[str, ...] | None:
        """What outputs call each action, or None if they go by their indices."""
        return self._layout.action_names

    @property
    def states(self) -> pd.DataFrame:
        """A row for each state, in order, and a column for each of its variables."""
        return self._layout.states.frame()

    @property
    def actions(self) -> pd.DataFrame:
        """A row for each action, in order, and a column for each of its variables."""
        return self._layout.actions.frame()


def layout_of(mdp: HasLayout) -> Layout:
    return mdp._layout


class Kernel(NamedTuple):
    """The transitions of a family's member. `MDP` takes one in the place of `probs`."""

    layout: Layout
    probs: np.ndarray
    parameters: dict[str, np.ndarray]
    rates: np.ndarray | None
    measures: dict[str, np.ndarray]


class MDP(HasLayout):
    """A finite MDP whose numbers are known.

    Args:
        probs: dense `[S, A, S]`, or sparse `[S, A, K]` with `next_states`. Rows must sum to 1 within 1e-6,
            and are rescaled to sum to 1. It may also be a list of one SciPy sparse `[S, S]` for each action.
        rewards: `[S, A]`, to be maximised.
        next_states: `[S, A, K]`, the successor that each slot of `probs` names.
        reward_noise: how an observed reward scatters around `rewards`: `"bernoulli"` for 0 or 1, or the
            standard deviation of a normal, as a number or `[S, A]`.
        allowed: `[S, A]`, false where an action may not be taken. Masked rows are ignored.
        start_state: where a run starts, and where `solve` measures the gain.
        policies: `[C, S]`, the only policies that `solve` may choose from.
        state_names, action_names: used in messages and outputs, and to match the labels of pandas and xarray tables.
            By default they are those of `probs`, if that is an xarray with names.
        criterion: `Discounted` or `Episodes`. The default is the long-run average reward.
        start_probs: `[S]`, the chance of starting in each state, in the place of `start_state`.
        measures: by name, quantities beside the reward, as tables `[S, A]` or functions of `state` and `action`.
    """

    def __init__(
        self,
        probs: Any,
        rewards: ArrayLike,
        *,
        next_states: ArrayLike | None = None,
        reward_noise: ArrayLike | str | None = None,
        allowed: ArrayLike | None = None,
        start_state: int | str = FIRST,
        policies: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        criterion: Criterion = None,
        start_probs: ArrayLike | None = None,
        measures: Mapping[str, Any] | None = None,
    ) -> None:
        parameters = rates = None
        if isinstance(probs, Kernel):
            layout, probs, parameters, rates, measures = probs
        else:
            state_names = _own_names(probs, "state") if state_names is None else state_names
            action_names = _own_names(probs, "action") if action_names is None else action_names
            probs, next_states = in_slots(*_kernel_in_order(probs, next_states, state_names, action_names))
            require_kernel_memory(getattr(probs, "shape", ()))
            probs = float_array("probs", probs)
            layout = make_layout(
                probs.shape,
                next_states,
                allowed=allowed,
                start_state=start_state,
                policies=policies,
                state_names=state_names,
                action_names=action_names,
            )
            layout = with_ends(layout, criterion, start_probs)
            measures = measure_tables(layout, by_name(measures))
        rewards = float_array("rewards", layout.in_order("rewards", rewards))
        if rewards.shape != layout.shape[:2]:
            raise TSMDPError(f"rewards must have shape [S, A] = {layout.shape[:2]}, not {rewards.shape}")
        layout.check_numbers(probs, rewards, f" at {describe(parameters)}" if parameters else "")
        probs = np.where(layout.allowed[..., None], np.maximum(probs, 0), 0.0)
        if parameters is not None and layout.shared_slots is not None:
            # Where the family counts each successor, so that the sum of J log(probs) is its likelihood.
            probs = layout.merged(probs)
        totals = probs.sum(axis=-1, keepdims=True)
        self._layout = layout
        self._rates = None if rates is None else read_only(np.where(layout.allowed, rates, 0.0))
        self._probs = read_only(probs / np.where(totals > 0, totals, 1))
        self._rewards = read_only(np.where(layout.allowed, rewards, 0.0))
        self._measures = {
            name: read_only(np.where(layout.allowed, own, 0.0)) for name, own in measures.items()
        }
        self._reward_noise, self._parameters = _checked_noise(layout, self._rewards, reward_noise), parameters

    @property
    def reward_noise(self) -> np.ndarray | str:
        """`"bernoulli"`, or standard deviations `[S, A]`, which are zero for exact rewards."""
        return self._reward_noise

    @property
    def probs(self) -> np.ndarray:
        """[S, A, K]; zero in masked rows. A family's member has each successor's whole chance in its first slot."""
        return self._probs

    @property
    def rates(self) -> np.ndarray | None:
        """[S, A]: in continuous time, the rate of jumps, of which `probs` says where they lead. Otherwise None."""
        return self._rates

    @property
    def rewards(self) -> np.ndarray:
        """[S, A]; zero in masked rows. In continuous time they are per unit of time, lump rewards included."""
        return self._rewards

    @property
    def measures(self) -> dict[str, np.ndarray]:
        """[S, A] by name: each measure's mean amount in a step, or in a unit of time; zero in masked rows."""
        return dict(self._measures)

    @property
    def parameters(self) -> dict[str, np.ndarray] | None:
        """The values given to `ParametricMDP.at`, or None for an MDP built from tables."""
        if self._parameters is None:
            return None
        return {site: value.copy() for site, value in self._parameters.items()}

    def __repr__(self) -> str:
        at = f", at {describe(self._parameters)}" if self._parameters else ""
        under = f"; {self.criterion}" if self.criterion else ""
        return f"MDP({self.num_states} states, {self.num_actions} actions{at}{under})"


def _own_names(probs: Any, dim: str) -> list[str] | None:
    """Return the names that an xarray kernel has along this dimension, if it has any."""
    labels = probs.indexes.get(dim) if isinstance(probs, xr.DataArray) else None
    return labels.tolist() if labels is not None and labels.inferred_type == "string" else None


def _kernel_in_order(probs: Any, next_states: Any, state_names: Any, action_names: Any) -> list[Any]:
    """Return `probs` and `next_states`, in the order of the names if they are labelled."""
    tables = {"probs": probs, "next_states": next_states}
    for name, table in tables.items():
        if isinstance(table, xr.DataArray) and table.ndim == 3:
            size, count = (
                table.sizes.get(dim, table.shape[at]) for at, dim in enumerate(["state", "action"])
            )
            states = Labels("state", size, checked_names("state_names", state_names, size))
            actions = Labels("action", count, checked_names("action_names", action_names, count))
            slots = None if next_states is None else table.size // max(size * count, 1)
            tables[name] = aligned(name, table, kernel_axes(states, actions, slots))
    return list(tables.values())


def _checked_noise(layout: Layout, rewards: np.ndarray, noise: Any) -> np.ndarray | str:
    if isinstance(noise, str):
        if noise != "bernoulli" or rewards.min() < 0 or rewards.max() > 1:
            raise TSMDPError(
                'reward_noise must be standard deviations, or "bernoulli" with rewards from 0 to 1'
            )
        return noise
    sd = float_array("reward_noise", 0 if noise is None else layout.in_order("reward_noise", noise))
    if sd.shape not in ((), rewards.shape) or not np.all(((sd >= 0) & (sd < np.inf)) | ~layout.allowed):
        raise TSMDPError(
            f"reward_noise must be finite and at least 0: one number, or [S, A] = {rewards.shape}"
        )
    return read_only(np.where(layout.allowed, sd, 0.0))


def describe(values: Mapping[str, Any]) -> str:
    """Parameter values on one line, as in `up=[0.7, 0.4], rate=2`."""

    def text(value: Any) -> str:
        entries = [f"{entry:.6g}" for entry in np.ravel(value)[:8]] + ["..."] * (np.size(value) > 8)
        return f"[{', '.join(entries)}]" if np.ndim(value) else entries[0]

    return ", ".join(f"{site}={text(value)}" for site, value in values.items())


def require_discrete_time(caller: str, *mdps: HasLayout) -> None:
    if any(layout_of(mdp).timed for mdp in mdps):
        raise TSMDPError(
            f"{caller} is for discrete time, where all steps last alike, and this model uses tp.jumps"
        )


def require_average(caller: str, *mdps: HasLayout) -> None:
    if criterion := next(filter(None, (mdp.criterion for mdp in mdps)), None):
        raise TSMDPError(
            f"{caller} is defined only for the long-run average reward, and this model has {criterion}"
        )


def require_papers_setting(caller: str, *mdps: HasLayout) -> None:
    require_discrete_time(caller, *mdps)
    require_average(caller, *mdps)
    if any(layout_of(mdp).start_probs is not None for mdp in mdps):
        raise TSMDPError(f"{caller} needs one start state, and this model has start_probs")
