"""`ParametricMDP`: the public face of a `Family` and of its planner."""

import copy
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tsmdp_ppl._layout.criteria import Criterion
from tsmdp_ppl._layout.indices import FIRST
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.family import Family, make_family
from tsmdp_ppl._model.mdp import MDP, HasLayout
from tsmdp_ppl._model.tally import tally
from tsmdp_ppl._planning.at_values import evaluation_at, plan_at, tables_at
from tsmdp_ppl._planning.evaluation import Evaluation
from tsmdp_ppl._planning.graph import Plan
from tsmdp_ppl._planning.traced import ModelTables
from tsmdp_ppl._util.errors import TSMDPError


class ParametricMDP(HasLayout):
    """A family of MDPs with a prior over it: the paper's Theta, m_theta and pi.

    Args:
        model: a NumPyro model `model(J=None)` that calls `dynamics` or `jumps`, or that has a deterministic site
            `"reward"` of shape `[S, A]` and a site `"J"` under `Transitions`. It is traced once, here.
        start_state: where runs start, and where the paper's epochs end: an index, a name or a dict.
        allowed: `[S, A]`, false where an action may not be taken.
        policies: `[C, S]`, the only policies that the planner may choose from (the paper's footnote 6).
        state_names, action_names: used in messages and outputs, and accepted in place of indices.
        name: what outputs call this model. The default is the name of the function, or of the one that
            defines it if it is just called `model`.
        criterion: `Discounted` or `Episodes`. The default is the long-run average reward.
        start_probs: `[S]`, the chance of starting in each state, in the place of `start_state`.
        measures: by name, quantities beside the reward. Each is a function of the variables, a table `[S, A]`, or the
            name of a deterministic site that holds such a table. Without a step, a table may also be `[S, A, K]`,
            by slot, and such a table for `"reward"` tells forecasts how the reward falls on the slots.
        dims: for some sites, the variable along each axis, as in `{"wear": ["site"]}`. A printed posterior and the
            report then name the entries by its values.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        *,
        start_state: int | str | Mapping[str, Any] = FIRST,
        allowed: ArrayLike | None = None,
        policies: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        name: str | None = None,
        criterion: Criterion = None,
        start_probs: ArrayLike | None = None,
        measures: Mapping[str, Any] | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        layout = {"start_state": start_state, "allowed": allowed, "policies": policies}
        names = {"state_names": state_names, "action_names": action_names, "dims": dims}
        ends = {"criterion": criterion, "start_probs": start_probs}
        options = {**layout, **names, **ends, "measures": measures}
        self._family = make_family(model, str(name or _default_name(model)), options)

    @property
    def _layout(self) -> Layout:  # type: ignore[override]
        return self._family.layout

    @property
    def model(self) -> Callable[..., Any]:
        """The NumPyro model, for use with `MCMC`, `Predictive` and the rest of NumPyro."""
        return self._family.model

    @property
    def name(self) -> str:
        """What outputs call this model."""
        return self._family.name

    @property
    def sites(self) -> dict[str, tuple[int, ...]]:
        """The shape of each latent site."""
        return {site.name: site.shape for site in self._family.program.sites}

    @property
    def measures(self) -> list[str]:
        """The names of the measures, which are the quantities beside the reward that can be forecast and limited."""
        return self._family.measures

    @property
    def reward_law(self) -> str | None:
        """It is `"bernoulli"` or `"normal"` if the model learns from observed rewards, and otherwise None."""
        return self._family.program.reward_law

    @property
    def is_finite(self) -> bool:
        """Whether Theta is a finite set, so that the posterior can be enumerated."""
        return self._family.is_finite

    def at(self, /, **values: ArrayLike) -> MDP:
        """The MDP at these values of all the latent sites.

        A deterministic site may be given too, as in a draw from a posterior, if it agrees with them.
        """
        return self._family.at(values)

    def on_grid(self, /, **values: ArrayLike) -> "ParametricMDP":
        """The finite family on the product of these grids, weighted by the prior.

        Ten or more numbers stand for the continuous prior, so each is weighted by the density times the spacing
        around it. Fewer numbers, or whole vectors, are candidates that are weighted by the density alone.
        A vector site takes a list of points, or one list of numbers to be used for each of its entries.
        A discrete site with finite support needs no grid.
        """
        return self._with(self._family.on_grid(values))

    def with_criterion(self, criterion: Criterion) -> "ParametricMDP":
        """The same model under another criterion. None is the long-run average reward."""
        return self._with(self._family.with_criterion(criterion))

    def _with(self, family: Family) -> "ParametricMDP":
        other = copy.copy(self)
        other._family = family
        return other

    def plan(self, values: Mapping[str, Any], *, guess: ArrayLike | None = None) -> Plan:
        """Return the optimal `policy` at these values of the latent sites, its `gain` or `value`, and its `gaps`.

        It can be traced under `jit`, where a plan that would have been an error is not `verified`.

        Args:
            values: by site, as `Sampler.draw` gives them.
            guess: a policy, such as that for the last draw. It saves time, and does not change the gain.
        """
        return plan_at(self._family, values, guess)

    def tables(self, values: Mapping[str, Any]) -> ModelTables:
        """Return the `probs`, `rewards`, `rates`, `reward_sd` and `measures` at these values of the latent sites.

        It can be traced under `jit`, where they are NaN if the model is not valid at these values.
        """
        return tables_at(self._family, values)

    def evaluate(self, values: Mapping[str, Any], policy: Any, *, long_run: bool = False) -> Evaluation:
        """Return what `tp.evaluate` does for the MDP at these values of the latent sites.

        It can be traced under `jit`, where a result that would have been an error is NaN. With `long_run`, a
        discount is left out, so that the occupancy is the share of the time in the long run.
        """
        return evaluation_at(self._family, values, policy, long_run)

    def counts(
        self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike, *, observed: Any = None
    ) -> np.ndarray:
        """The counts J of these transitions, which are three equally long lists of indices, names or dicts.

        A bare number that is both an index and a variable's value for something else is refused. If the model
        names what is observed, `observed` has a list for each name, as in `{"sales": [3, 0]}`.
        """
        return tally(self._family, states, actions, next_states, observed)

    def __repr__(self) -> str:
        sites = ", ".join(f"{name}{list(shape) or ''}" for name, shape in self.sites.items()) or "none"
        grid = f"; on a grid of {len(self._family.finite.log_prior):,}" if self._family.grids else ""
        size = f"{self.num_states} states, {self.num_actions} actions"
        under = f"; {self.criterion}" if self.criterion else ""
        return f"ParametricMDP({self.name}: {size}; parameters {sites}{grid}{under})"

    def __str__(self) -> str:
        layout, (states, actions, slots) = self._layout, self._layout.shape
        names = f" ({textwrap.shorten(', '.join(self.action_names), 60)})" if self.action_names else ""
        variables = [
            f"  {kind} {found}"
            for kind, found in [("state", layout.state_variables), ("action", layout.action_variables)]
            if found
        ]
        variables += [f"  observes {variable.name}: {variable}" for variable in layout.observed]
        kernel = "a dense kernel" if layout.dense else f"{slots} slots a row"
        starts = np.count_nonzero(self.start_probs)
        start = layout.state_label(self.start_state) if starts == 1 else f"one of {starts:,} states"
        lines = [
            self.name,
            f"  {states:,} states, {actions:,} actions{names * (not variables)}, {kernel}; starts in {start}",
            *variables,
        ]
        lines += ["  in continuous time"] * layout.timed + [f"  {self.criterion}"] * bool(self.criterion)
        for site in self._family.program.sites:
            lines.append(f"  {site.name}{list(site.shape) or ''} ~ {site.support}")
        if self.measures:
            lines.append(f"  measures {', '.join(self.measures)}")
        if not self.allowed.all():
            lines.append(f"  {np.sum(~self.allowed):,} of {self.allowed.size:,} rows are masked")
        if self.policies is not None:
            lines.append(f"  restricted to {len(self.policies):,} policies")
        if self._family.program.reward_law:
            lines.append(f"  learns from {self._family.program.reward_law} rewards")
        grid = (
            f"on a grid of {len(self._family.finite.log_prior):,} points" if self._family.grids else "finite"
        )
        return "\n".join([*lines, f"  {grid}: sampled exactly" if self.is_finite else "  sampled by NUTS"])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """What a notebook shows."""
        printer.text(str(self))


def family_of(mdp: ParametricMDP, caller: str = "this") -> Family:
    if not isinstance(mdp, ParametricMDP):
        hint = "; wrap the model in tp.ParametricMDP" if callable(mdp) else ""
        raise TSMDPError(f"{caller} needs a ParametricMDP, not a {type(mdp).__name__}{hint}")
    return mdp._family


def _default_name(model: Any) -> str:
    function = getattr(model, "func", model)
    own, nesting = (
        getattr(function, "__name__", "model"),
        getattr(function, "__qualname__", "").split(".<locals>."),
    )
    return nesting[-2] if own == "model" and len(nesting) > 1 else own
