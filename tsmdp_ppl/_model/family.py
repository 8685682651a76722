"""`ParametricMDP`: the family of MDPs that a NumPyro model defines."""

import functools
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from tsmdp_ppl._base.checks import first, float_array
from tsmdp_ppl._base.compiler import jit
from tsmdp_ppl._base.errors import TSMDPError, unknown
from tsmdp_ppl._base.layout import make_layout, require_kernel_memory
from tsmdp_ppl._base.mdp import MDP, HasLayout
from tsmdp_ppl._base.precision import float64, seed_key, to_numpy
from tsmdp_ppl._model import finite
from tsmdp_ppl._model.probe import PRIOR_PROBES, prior_draws, probe
from tsmdp_ppl._model.program import Program
from tsmdp_ppl._model.rewards import checked_statistics


class ParametricMDP(HasLayout):
    """A family of MDPs with a prior over it: the paper's Theta, m_theta and pi.

    Args:
        model: a NumPyro model `model(J=None)` with a deterministic site `"reward"` of shape `[S, A]`, and a
            site `"J"` that observes the counts under `Transitions`. It is traced once, here.
        start_state: where runs start, and the state whose visits end an epoch.
        allowed: `[S, A]`, false where an action may not be taken.
        policies: `[C, S]`, the only policies that the planner may choose from (the paper's footnote 6).
        state_names, action_names: used in messages and outputs, and accepted in place of indices.
        name: what outputs call this model. The default is the name of the function, or of the one that
            defines it if it is just called `model`.
    """

    @float64
    def __init__(
        self,
        model: Callable[..., Any],
        *,
        start_state: int | str = 0,
        allowed: ArrayLike | None = None,
        policies: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        name: str | None = None,
    ) -> None:
        self._model = model
        self._name = str(name or _default_name(model))
        self._program = program = Program(model)
        require_kernel_memory(program.shape)
        draws = prior_draws(program)
        self._at_values = jit(program.at_values)
        self._layout = make_layout(
            program.shape,
            self._at_values({site: column[0] for site, column in draws.items()}).next_states,
            allowed=allowed,
            start_state=start_state,
            policies=policies,
            state_names=state_names,
            action_names=action_names,
        )
        self._probed = draws
        self._findings = found = probe(self._layout, program.at_values, draws, PRIOR_PROBES)
        # [2, N]. A range that moves with another parameter may go beyond what was probed.
        fixed = (found.bounds == found.bounds[0]).all(axis=0)
        self._bounds = np.where(fixed, found.bounds[0], np.array([[-np.inf], [np.inf]]))
        self._grids: dict[str, finite.Axis] = {}
        # Compiled functions and tables, which other layers keep here so that they live as long as the model.
        self._cache: dict[Any, Any] = {}

    @property
    def model(self) -> Callable[..., Any]:
        """The NumPyro model, for use with `MCMC`, `Predictive` and the rest of NumPyro."""
        return self._model

    @property
    def name(self) -> str:
        return self._name

    @property
    def sites(self) -> dict[str, tuple[int, ...]]:
        """The shape of each latent site."""
        return {site.name: site.shape for site in self._program.sites}

    @property
    def is_finite(self) -> bool:
        """Whether Theta is a finite set, so that the posterior can be enumerated."""
        return not self._infinite_sites()

    @float64
    def at(self, /, **values: ArrayLike) -> MDP:
        """The MDP at these values of all the latent sites."""
        self._check_names(values)
        chosen = {}
        for site in self._program.sites:
            if site.name not in values:
                raise TSMDPError(f"a value is needed for every latent site, and {site.name!r} has none")
            chosen[site.name] = value = finite.site_value(site, values[site.name])
            if value.shape != site.shape:
                raise TSMDPError(f"{site.name!r} must have shape {site.shape}, not {value.shape}")
        member = to_numpy(self._at_values(chosen))
        for site in self._program.sites:
            if not member.supported[site.name]:
                raise finite.outside_support(site, chosen[site.name])
        noise = None
        if member.reward_law is not None:
            noise = "bernoulli" if member.reward_law[1] is None else member.reward_law[1]
        return MDP._member(self._layout, member.probs, member.rewards, noise, chosen)

    def on_grid(self, /, **values: ArrayLike) -> "ParametricMDP":
        """The finite family on the product of these grids, weighted by the prior's density.

        A vector site takes a list of points, or one list of numbers to be used for each of its entries.
        A discrete site with finite support needs no grid.
        """
        self._check_names(values)
        family = object.__new__(type(self))
        vars(family).update(vars(self))
        vars(family).pop("_finite", None)
        family._cache = {}
        family._grids = self._grids | {
            site.name: finite.grid_axis(site, values[site.name])
            for site in self._program.sites
            if site.name in values
        }
        if missing := family._infinite_sites():
            raise TSMDPError(
                f"on_grid needs a grid for every site without finite support: add {missing[0]!r}"
            )
        _ = family._finite  # so that a bad grid is refused here
        return family

    def counts(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> np.ndarray:
        """The counts J of these transitions, which are three equally long lists of indices or names."""
        layout = self._layout
        columns = [
            np.atleast_1d(layout.state_indices("states", states)),
            np.atleast_1d(layout.action_indices("actions", actions)),
            np.atleast_1d(layout.state_indices("next_states", next_states)),
        ]
        if len({column.shape for column in columns}) > 1:
            shapes = ", ".join(str(column.shape) for column in columns)
            raise TSMDPError(f"states, actions and next_states must have the same length, not {shapes}")
        state, action, successor = (column.ravel() for column in columns)
        slot = self._possible_slots(state, action, successor)
        if (slot < 0).any():
            (at,) = first(slot < 0)
            raise TSMDPError(f"transition {at}: {self._impossible(state[at], action[at], successor[at])}")
        table = np.zeros(layout.shape, dtype=np.int64)
        np.add.at(table, (state, action, slot), 1)
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        """A family is pickled as its definition, and is traced again where it arrives."""
        names = ("start_state", "allowed", "policies", "state_names", "action_names", "name")
        return _rebuilt, (self._model, {name: getattr(self, name) for name in names}, self._grids)

    def __repr__(self) -> str:
        sites = ", ".join(f"{name}{list(shape) or ''}" for name, shape in self.sites.items()) or "none"
        grid = f"; on a grid of {len(self._finite.log_prior):,}" if self._grids else ""
        size = f"{self.num_states} states, {self.num_actions} actions"
        return f"ParametricMDP({self.name}: {size}; parameters {sites}{grid})"

    def __str__(self) -> str:
        layout, (states, actions, slots) = self._layout, self._layout.shape
        names = f" ({textwrap.shorten(', '.join(self.action_names), 60)})" if self.action_names else ""
        kernel = "a dense kernel" if layout.dense else f"{slots} slots a row"
        start = layout.state_label(self.start_state)
        lines = [self.name, f"  {states:,} states, {actions:,} actions{names}, {kernel}; starts in {start}"]
        for site in self._program.sites:
            lines.append(f"  {site.name}{list(site.shape) or ''} ~ {site.support}")
        if not self.allowed.all():
            lines.append(f"  {np.sum(~self.allowed):,} of {self.allowed.size:,} rows are masked")
        if self.policies is not None:
            lines.append(f"  restricted to {len(self.policies):,} policies")
        if self._program.reward_law:
            lines.append(f"  learns from {self._program.reward_law} rewards")
        grid = f"on a grid of {len(self._finite.log_prior):,} points" if self._grids else "finite"
        return "\n".join([*lines, f"  {grid}: sampled exactly" if self.is_finite else "  sampled by NUTS"])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """What a notebook shows."""
        printer.text(str(self))

    def _check_names(self, values: Mapping[str, Any]) -> None:
        for name in values:
            if name not in self.sites:
                raise unknown("latent site", name, self.sites)

    def _infinite_sites(self) -> list[str]:
        return [
            site.name
            for site in self._program.sites
            if site.name not in self._grids
            and not (site.discrete and np.isfinite(self._bounds[:, site.span]).all())
        ]

    @functools.cached_property
    @float64
    def _finite(self) -> finite.FiniteSet:
        axes = {
            site.name: self._grids[site.name]
            if site.name in self._grids
            else finite.support_axis(site, self._bounds)
            for site in self._program.sites
        }
        return finite.enumerate_set(self._program, self._layout, axes, set(self._grids))

    def _outcomes(self, kind: str = "possible") -> np.ndarray:
        """[S, A, K]: the first slot of each successor that is "possible" at some value, or "assured" at all."""
        if kind not in self._cache:
            few = np.prod(np.ptp(self._bounds, axis=0) + 1) <= PRIOR_PROBES**2
            findings = self._finite if self.is_finite and (self._grids or few) else self._findings
            self._cache[kind] = self._layout.merged(getattr(findings, kind))
        return self._cache[kind]

    def _possible_slots(self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        """The slot that counts each transition, or -1 where the model rules it out."""
        slots = self._layout.slots(states, actions, next_states)
        return np.where(self._outcomes()[states, actions, slots], slots, -1)

    def _impossible(self, state: int, action: int, next_state: int) -> str:
        if not self._layout.allowed[state, action]:
            return f"{self._layout.row_label(state, action)} is not allowed"
        return f"{self._layout.transition_label(state, action, next_state)} is impossible under the model"

    def _checked_counts(self, counts: Any) -> np.ndarray:
        """A user's J, with each successor's count in its first slot."""
        if isinstance(counts, str | os.PathLike) or hasattr(counts, "columns"):
            raise TSMDPError(
                "the counts must be an array; tp.read_log(log, mdp) makes one from a file or a table"
            )
        table = float_array("the counts", counts)
        if table.shape != self._layout.shape:
            raise TSMDPError(
                f"the counts must have the shape of the kernel, {self._layout.shape}, not {table.shape}; "
                "mdp.counts builds them"
            )
        if (bad := ~((table >= 0) & (table <= 2**53) & (table == np.floor(table)))).any():
            label = self._layout.transition_label(*self._layout.first_transition(bad))
            raise TSMDPError(
                f"the count of {label} is {table[first(bad)]:g}, not a whole number from 0 to 2^53"
            )
        merged = self._layout.merged(table.astype(np.int64))
        if (bad := (merged > 0) & ~self._outcomes()).any():
            reason = self._impossible(*self._layout.first_transition(bad))
            raise TSMDPError(f"{reason}, yet its count is {merged[first(bad)]}")
        return merged

    def _checked_rewards(self, statistics: Any) -> np.ndarray | None:
        return checked_statistics(self._layout, self._program.reward_law, statistics)

    @float64
    def _from_prior(self, seed: int, stream: int) -> MDP:
        key = seed_key(seed, stream)
        if self._grids or (self.is_finite and not self._program.drawable):
            index = int(jax.random.categorical(key, self._finite.log_prior))
            return self.at(**{site: column[index] for site, column in self._finite.values.items()})
        if not self._program.drawable:
            raise TSMDPError(
                "a truth cannot be drawn from a prior that is improper or has a factor or another "
                "observed site; give one with mdp.at(...)"
            )
        if "draw" not in self._cache:
            self._cache["draw"] = jit(self._program.draw)
        return self.at(**to_numpy(self._cache["draw"](key)[0]))


def _default_name(model: Any) -> str:
    function = getattr(model, "func", model)
    own, nesting = (
        getattr(function, "__name__", "model"),
        getattr(function, "__qualname__", "").split(".<locals>."),
    )
    return nesting[-2] if own == "model" and len(nesting) > 1 else own


def _rebuilt(
    model: Callable[..., Any], options: dict[str, Any], grids: dict[str, finite.Axis]
) -> ParametricMDP:
    family = ParametricMDP(model, **options)
    return (
        family.on_grid(**{site: finite.as_given(axis) for site, axis in grids.items()}) if grids else family
    )


def require_family(caller: str, mdp: object) -> None:
    if not isinstance(mdp, ParametricMDP):
        hint = "; wrap the model in tp.ParametricMDP" if callable(mdp) else ""
        raise TSMDPError(f"{caller} needs a ParametricMDP, not a {type(mdp).__name__}{hint}")
