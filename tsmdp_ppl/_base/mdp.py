"""One known MDP."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tsmdp_ppl._base.checks import float_array, read_only
from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._base.layout import Layout, make_layout


class HasLayout:
    """The read-only attributes that `MDP` and `ParametricMDP` share."""

    _layout: Layout

    @property
    def num_states(self) -> int:
        return self._layout.shape[0]

    @property
    def num_actions(self) -> int:
        return self._layout.shape[1]

    @property
    def next_states(self) -> np.ndarray:
        """[S, A, K]: the successor that each slot names. For a dense kernel, slot k names state k."""
        return self._layout.next_states

    @property
    def allowed(self) -> np.ndarray:
        """[S, A]: the actions that may be taken."""
        return self._layout.allowed

    @property
    def start_state(self) -> int:
        return self._layout.start_state

    @property
    def policies(self) -> np.ndarray | None:
        """[C, S]: the policy class, or None if every stationary policy is in it."""
        return self._layout.policies

    @property
    def state_names(self) -> tuple[str, ...] | None:
        return self._layout.state_names

    @property
    def action_names(self) -> tuple[str, ...] | None:
        return self._layout.action_names


class MDP(HasLayout):
    """A finite MDP whose numbers are known.

    Args:
        probs: dense `[S, A, S]`, or sparse `[S, A, K]` with `next_states`. Rows must sum to 1 within 1e-6,
            and are rescaled to sum to 1.
        rewards: `[S, A]`, to be maximised.
        next_states: `[S, A, K]`, the successor that each slot of `probs` names.
        reward_noise: how an observed reward scatters around `rewards`: `"bernoulli"` for 0 or 1, or the
            standard deviation of a normal, as a number or `[S, A]`.
        allowed: `[S, A]`, false where an action may not be taken. Masked rows are ignored.
        start_state: where a run starts, and where `solve` measures the gain.
        policies: `[C, S]`, the only policies that `solve` may choose from.
        state_names, action_names: used in messages and outputs.
    """

    def __init__(
        self,
        probs: ArrayLike,
        rewards: ArrayLike,
        *,
        next_states: ArrayLike | None = None,
        reward_noise: ArrayLike | str | None = None,
        allowed: ArrayLike | None = None,
        start_state: int | str = 0,
        policies: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        kernel = float_array("probs", probs)
        layout = make_layout(
            kernel.shape,
            next_states,
            allowed=allowed,
            start_state=start_state,
            policies=policies,
            state_names=state_names,
            action_names=action_names,
        )
        self._fill(layout, kernel, float_array("rewards", rewards), reward_noise, None)

    @classmethod
    def _member(
        cls,
        layout: Layout,
        probs: np.ndarray,
        rewards: np.ndarray,
        noise: Any,
        parameters: dict[str, np.ndarray],
    ) -> "MDP":
        """A family's member at `parameters`."""
        member = cls.__new__(cls)
        member._fill(layout, probs, rewards, noise, parameters)
        return member

    def _fill(
        self,
        layout: Layout,
        probs: np.ndarray,
        rewards: np.ndarray,
        noise: Any,
        parameters: dict[str, np.ndarray] | None,
    ) -> None:
        if rewards.shape != layout.shape[:2]:
            raise TSMDPError(f"rewards must have shape [S, A] = {layout.shape[:2]}, not {rewards.shape}")
        layout.check_numbers(probs, rewards, f" at {describe(parameters)}" if parameters else "")
        probs = np.where(layout.allowed[..., None], np.maximum(probs, 0), 0.0)
        totals = probs.sum(axis=-1, keepdims=True)
        self._layout = layout
        self._probs = read_only(probs / np.where(totals > 0, totals, 1))
        self._rewards = read_only(np.where(layout.allowed, rewards, 0.0))
        self._reward_noise, self._parameters = _checked_noise(layout, self._rewards, noise), parameters

    @property
    def reward_noise(self) -> np.ndarray | str:
        """`"bernoulli"`, or standard deviations `[S, A]`, which are zero for exact rewards."""
        return self._reward_noise

    @property
    def probs(self) -> np.ndarray:
        """[S, A, K]; zero in masked rows."""
        return self._probs

    @property
    def rewards(self) -> np.ndarray:
        """[S, A]; zero in masked rows."""
        return self._rewards

    @property
    def parameters(self) -> dict[str, np.ndarray] | None:
        """The values given to `ParametricMDP.at`, or None for an MDP built from tables."""
        if self._parameters is None:
            return None
        return {site: value.copy() for site, value in self._parameters.items()}

    def __repr__(self) -> str:
        at = f", at {describe(self._parameters)}" if self._parameters else ""
        return f"MDP({self.num_states} states, {self.num_actions} actions{at})"


def _checked_noise(layout: Layout, rewards: np.ndarray, noise: Any) -> np.ndarray | str:
    if isinstance(noise, str):
        if noise != "bernoulli" or rewards.min() < 0 or rewards.max() > 1:
            raise TSMDPError(
                'reward_noise must be standard deviations, or "bernoulli" with rewards from 0 to 1'
            )
        return noise
    sd = float_array("reward_noise", 0 if noise is None else noise)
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
