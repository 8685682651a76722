"""`Family`: a traced model with its layout and any grids. It is what stands behind a `ParametricMDP`."""

import concurrent.futures
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.dependence import varying
from tsmdp_ppl._jax.keys import seed_key
from tsmdp_ppl._jax.memo import Owner, memoized
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import to_numpy
from tsmdp_ppl._layout.indices import Index
from tsmdp_ppl._layout.layout import Layout, make_layout, require_kernel_memory
from tsmdp_ppl._model.agreement import require_agreement
from tsmdp_ppl._model.ends import with_ends
from tsmdp_ppl._model.finite import (
    Axis,
    FiniteSet,
    as_given,
    enumerate_set,
    grid_axis,
    outside_support,
    require_enumerable,
    site_value,
    support_axis,
)
from tsmdp_ppl._model.mdp import MDP, Kernel, describe
from tsmdp_ppl._model.measures import by_name, measure_tables
from tsmdp_ppl._model.probe import MOVING_SUCCESSORS, Findings, prior_draws, probe, probes_for, with_stays
from tsmdp_ppl._model.program import Member, Point, Program
from tsmdp_ppl._util.checks import float_array, read_only
from tsmdp_ppl._util.errors import TSMDPError, unknown

_OPTIONS = ("start_state", "allowed", "policies", "state_names", "action_names", "criterion", "start_probs")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Family(Owner):
    """The paper's Theta, m_theta and prior. What is worked out from it is kept with `memoized`."""

    name: str
    model: Callable[..., Any]
    program: Program
    layout: Layout
    prior_values: dict[str, np.ndarray]  # [PRIOR_PROBES, ...] draws from the prior
    prior_points: Point  # the same, in the sampler's coordinates
    findings: Findings  # at the first of those draws, or at all
    bounds: np.ndarray  # [2, N] the range of each discrete entry; infinite where there is none
    grids: dict[str, Axis]
    measure_tables: dict[str, np.ndarray]  # those of the measures that are not part of the program
    dims: dict[str, list[Sequence[Any]]]  # for some sites, the labels along each axis

    def __reduce__(self) -> tuple[Any, ...]:
        """A family is pickled as its definition, and is traced again where it arrives."""
        options = {name: getattr(self.layout, name) for name in _OPTIONS}
        options["start_state"] = Index(self.layout.start_state)
        options["measures"] = {**self.measure_tables, **self.program.measure_sites}
        if self.program.step:
            options |= {"state_names": None, "action_names": None}
        return _rebuilt, (self.model, self.name, options, self.grids, self.dims)

    @property
    def measures(self) -> list[str]:
        return sorted({*self.program.measures, *self.measure_tables} - {"reward"})

    @property
    def infinite_sites(self) -> list[str]:
        return [
            site.name
            for site in self.program.sites
            if site.name not in self.grids
            and not (site.discrete and np.isfinite(self.bounds[:, site.span]).all())
        ]

    @property
    def is_finite(self) -> bool:
        return not self.infinite_sites

    @property
    @memoized
    def finite(self) -> FiniteSet:
        axes = {
            site.name: self.grids[site.name] if site.name in self.grids else support_axis(site, self.bounds)
            for site in self.program.sites
        }
        return enumerate_set(self.program, self.layout, axes, set(self.grids))

    @property
    def draws_by_enumeration(self) -> bool:
        """Whether a draw from the prior must be a pick among the members."""
        return bool(self.grids) or (self.is_finite and not self.program.drawable)

    def latent(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The latent sites' entries of `values`, which may also have deterministic ones."""
        self._require_sites(values.keys() - self.program.derived.keys())
        for site in self.program.sites:
            if site.name not in values:
                raise TSMDPError(f"a value is needed for every latent site, and {site.name!r} has none")
        return {site.name: values[site.name] for site in self.program.sites}

    @float64
    def at(self, values: Mapping[str, Any]) -> MDP:
        chosen = self.latent(values)
        for site in self.program.sites:
            chosen[site.name] = site_value(site, chosen[site.name], self.layout)
            site.require_shape(chosen[site.name].shape)
        member = self.program.evaluate(chosen)
        for site in self.program.sites:
            if not member.supported[site.name]:
                raise outside_support(site, chosen[site.name])
        for name in values.keys() & member.derived.keys():
            given, found = float_array(name, values[name]), member.derived[name]
            if given.shape != found.shape or not np.allclose(given, found, 1e-4, 1e-6, equal_nan=True):
                raise TSMDPError(
                    f"{name!r} is deterministic, and the latent sites give {describe({name: found})}"
                )
        noise = None
        if member.reward_law is not None:
            noise = "bernoulli" if member.reward_law[1] is None else member.reward_law[1]
        measures = member.amounts.including(self.measure_tables).measures()
        try:
            return MDP(
                Kernel(self.layout, with_stays(self.layout, member.probs), chosen, member.rates, measures),
                member.rewards,
                reward_noise=noise,
            )
        except TSMDPError:
            self.program.raise_own_error(chosen, f" at {describe(chosen)}" * bool(chosen))
            raise

    def on_grid(self, values: Mapping[str, Any]) -> "Family":
        self._require_sites(values)
        for grid in values.values():
            require_enumerable(self.layout, np.iterable(grid) and operator.length_hint(grid, 1))
        axes = {
            site.name: grid_axis(site, values[site.name], self.layout)
            for site in self.program.sites
            if site.name in values
        }
        family = dataclasses.replace(self, grids=self.grids | axes)
        if missing := family.infinite_sites:
            raise TSMDPError(
                f"on_grid needs a grid for every site without finite support: add {missing[0]!r}"
            )
        _ = family.finite  # so that a bad grid is refused here
        return family

    def with_criterion(self, criterion: Any) -> "Family":
        return dataclasses.replace(self, layout=with_ends(self.layout, criterion, None))

    def example(self) -> MDP:
        """Some member."""
        values, index = (
            (self.finite.values, 0) if self.grids else (self.prior_values, self.findings.log_prior.argmax())
        )
        return self.at(row(values, index))

    @float64
    def from_prior(self, seed: int, stream: int) -> MDP:
        key = seed_key(seed, stream)
        if self.draws_by_enumeration:
            return self.at(row(self.finite.values, int(jax.random.categorical(key, self.finite.log_prior))))
        if not self.program.drawable:
            raise TSMDPError(
                "a truth cannot be drawn from a prior that is improper, scaled or masked, or has a factor or "
                "another observed site; give one with mdp.at(...), or put the model on a grid"
            )
        return self.at(to_numpy(_prior_draw(self.program, key)))

    def varies(self, part: Callable[[Member], Any]) -> np.ndarray:
        """Which entries of a part of the model may change with the parameters; one False if none can."""

        def mask(values: dict[str, Any]) -> Any:
            return varying(lambda at: part(self.program.at_values(at)), values)

        some = row(self.prior_values, 0)
        if jax.eval_shape(mask, some) is None:
            return np.zeros((1, 1), dtype=bool)
        return np.array(Compiled(mask)(some, brief=self.program.is_small))

    def _require_sites(self, names: Iterable[str]) -> None:
        known = [site.name for site in self.program.sites]
        for name in names:
            if name not in known:
                raise unknown("latent site", name, known)


@Compiled
def _prior_draw(program: Program, key: Any) -> Any:
    return program.draw(key)[0]


@float64
def make_family(model: Callable[..., Any], name: str, options: dict[str, Any]) -> Family:
    """Trace the model, and check it at draws from its prior. `options` are those of `ParametricMDP`."""
    given, dims = by_name(options.pop("measures")), options.pop("dims", None)
    program = Program(model, {name: site for name, site in given.items() if isinstance(site, str)})
    require_kernel_memory(program.shape)
    values, points = prior_draws(program)
    successors, slots = program.next_states(row(values, 0)), program.step and program.step.slots
    ends = options.pop("criterion"), options.pop("start_probs")
    layout = make_layout(program.shape, successors, slots=slots, timed=program.timed, **options)
    layout = with_ends(_with_dead_states(layout, program, values), *ends)
    if twice := given.keys() & program.measures - program.measure_sites.keys():
        raise TSMDPError(f"the measure {min(twice)!r} is both in measures= and in the step; rename one")
    given = {name: table for name, table in given.items() if name not in program.measure_sites}
    tables = measure_tables(layout, given, slots.rows if slots else None, by_slot=not slots)
    dims = _checked_dims(program, layout, {} if dims is None else dims)
    with concurrent.futures.ThreadPoolExecutor(1) as helper:
        # A small model's checks are mostly compiling, so they go side by side. A large one's would add up in memory.
        agree: Any = functools.partial(float64(require_agreement), program, layout, values, points)
        agree = helper.submit(agree).result if program.is_small else agree
        found = probe(layout, program, row(values, slice(probes := probes_for(program))), probes)
        if program.step:
            program.ask("meaning", row(values, found.log_prior.argmax()))
        agree()
    family = Family(name, model, program, layout, values, points, found, found.bounds[0], {}, tables, dims)
    if not (layout.dense or program.step) and family.varies(lambda member: member.next_states).any():
        raise TSMDPError(MOVING_SUCCESSORS)
    # A range that moves with another parameter may go beyond what was probed.
    moving = family.varies(lambda member: member.bounds).any(axis=0) if program.discrete_size else False
    return dataclasses.replace(
        family, bounds=np.where(moving, np.array([[-np.inf], [np.inf]]), family.bounds)
    )


def _checked_dims(program: Program, layout: Layout, dims: Any) -> dict[str, list[Sequence[Any]]]:
    """Return the labels along each axis of the sites in a user's `dims=`."""
    if not isinstance(dims, Mapping):
        raise TSMDPError(f'dims must be a dict by site, such as {{"wear": ["site"]}}, not {dims!r:.60}')
    shapes = {site.name: site.shape for site in program.sites} | program.derived
    levels: dict[str, Sequence[Any]] = {axis.kind: axis.names or range(axis.size) for axis in layout.axes}
    levels |= {v.name: v.levels for axis in layout.axes if axis.variables for v in axis.variables.members}
    found = {}
    for site, given in dims.items():
        names = given if isinstance(given, list | tuple) else [given]
        if site not in shapes:
            raise unknown("site in dims=", site, shapes)
        if strange := [name for name in names if not (isinstance(name, str) and name in levels)]:
            raise unknown("variable in dims=", strange[0], levels)
        found[site] = [levels[name] for name in names]
        if (sizes := tuple(map(len, found[site]))) != shapes[site]:
            raise TSMDPError(
                f"the site {site!r} has shape {shapes[site]}, and its dims have the sizes {sizes}"
            )
    return found


def unlike_draws(values: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Return the first of these draws, and a few more among which every entry of every site takes another value."""
    others = (np.argmax(column != column[:1], axis=0).ravel() for column in values.values())
    return [row(values, at) for at in np.unique(np.concatenate([[0], *others]))]


def _with_dead_states(layout: Layout, program: Program, values: Mapping[str, np.ndarray]) -> Layout:
    """Find the states in which nothing can happen, and let them lead to themselves. Later checks hold them to it."""
    dead = np.full(layout.shape[0], program.timed)
    for at in unlike_draws(values) if program.timed else ():
        dead &= ~((program.ask("outcomes", at).factors[0] != 0) & layout.allowed[..., None]).any(axis=(1, 2))
        if not dead.any():
            break
    if not dead.any():
        return layout
    next_states = np.where(dead[:, None, None], np.arange(len(dead))[:, None, None], layout.next_states)
    return dataclasses.replace(layout, next_states=read_only(next_states), ends=read_only(dead))


def row(values: Mapping[str, Any], index: Any) -> dict[str, Any]:
    """One entry, or several, of each site's column of values."""
    return {site: column[index] for site, column in values.items()}


def _rebuilt(
    model: Callable[..., Any], name: str, options: dict[str, Any], grids: dict[str, Axis], dims: Any
) -> Family:
    family = dataclasses.replace(make_family(model, name, options), dims=dims)
    return family.on_grid({site: as_given(axis) for site, axis in grids.items()}) if grids else family
