"""`Sampler`: step 1 of Algorithm 1."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._model.data import History, Step, checked_history, empty_history
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.probe import is_valid
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._planning.members import member_values, voided
from tsmdp_ppl._sampling import health, mixture, nuts
from tsmdp_ppl._sampling.draws import hashed
from tsmdp_ppl._sampling.exact import draw_index
from tsmdp_ppl._sampling.target import ACCEPTANCE, Target
from tsmdp_ppl._sampling.weights import weights_for
from tsmdp_ppl._util.checks import chance, whole_number
from tsmdp_ppl._util.compiler import Compiled, is_traced
from tsmdp_ppl._util.errors import Fault, TSMDPError, unknown, warn
from tsmdp_ppl._util.memo import memoized
from tsmdp_ppl._util.precision import float64, require_float64, to_numpy

SAMPLERS = ("auto", "exact", "nuts")


class SamplerState(NamedTuple):
    """What a sampler carries from one draw to the next."""

    kept: Any  # log weights, or a chain
    last: Any  # the last draw: a member's index, or a `Point`
    fault: Any  # [] the first `Fault` of any draw


class Sampler:
    """Draws from the posterior, by enumeration or by a NUTS chain that follows the data as they grow.

    It is immutable, and its methods can be traced under `jit` in 64-bit mode. The options are those of `TSMDP`.
    """

    def __init__(
        self,
        mdp: ParametricMDP,
        *,
        sampler: str = "auto",
        sweeps: int = 2,
        target_accept_prob: float = ACCEPTANCE,
    ) -> None:
        self._family = family_of(mdp, "Sampler")
        self._options = (
            resolve_sampler(self._family, sampler) == "exact",
            whole_number("sweeps", sweeps, low=1),
            chance("target_accept_prob", target_accept_prob),
        )

    def start(self) -> SamplerState:
        """The state before the first draw, which is a pytree of arrays."""
        if self._options[0]:
            return SamplerState(weights_for(self._family).start(), np.array(0), np.array(0))
        chain = nuts.start_chain(Target(self._family))
        return SamplerState(chain, chain.point, np.array(0))

    def draw(
        self, state: SamplerState, history: History, key: Array
    ) -> tuple[SamplerState, dict[str, Array]]:
        """The next state, and values by site from the posterior given `history`, which holds all the data.

        If no value explains the data, that is an error. Under `jit` the values are NaN or -1 instead, and `simulate`
        and `Agent` raise the error when they find this state in a learner's.
        """
        if not (isinstance(state, SamplerState) and isinstance(history, History)):
            raise TSMDPError("draw needs the state from start() or from the last draw, and then a tp.History")
        if not (
            isinstance(key, Array) and (key.shape == (2,) or jnp.issubdtype(key.dtype, jax.dtypes.prng_key))
        ):
            raise TSMDPError(f"draw needs a key such as jax.random.key(0), not {key!r:.60}")
        if not is_traced((state, history, key)):
            checked = checked_history(self._family, history.counts, history.rewards, history.times)
            return self._draw_now(state, checked, key)
        given, wanted = (
            jax.tree.map(np.shape, one._asdict()) for one in (history, empty_history(self._family))
        )
        if given != wanted:
            raise TSMDPError(f"the history must have the model's shapes: {wanted}")
        require_float64("draw")
        return _draw(self._family, self._options, state, history, key)

    def observe(self, state: SamplerState, step: Step) -> SamplerState:
        """Optional: it saves the exact sampler on a large model from reading all the counts at each draw."""
        if not (self._options[0] and is_traced((state, step))):
            return state
        require_float64("observe")
        return state._replace(kept=weights_for(self._family).add_step(state.kept, step))

    @float64
    def _draw_now(self, before: SamplerState, history: History, key: Array) -> Any:
        before = jax.tree.map(lambda leaf, like: np.asarray(leaf, like.dtype), before, self.start())
        state, values = to_numpy(_compiled_draw(self._family, self._options)(before, history, key))
        if state.fault:
            raise TSMDPError(Fault(state.fault).message)
        known = self._concerns(before)
        for concern in self._concerns(state):
            if concern not in known:
                warn(concern)
        return state, values

    def _concerns(self, state: SamplerState) -> list[str]:
        exactly, sweeps, _ = self._options
        return (
            []
            if exactly
            else health.concerns(health.summary(state.kept), state.kept.health.transitions // sweeps)
        )


def aged(state: SamplerState, kept: Any) -> SamplerState:
    """Tell a chain that the system changes, and that its observations have the share `kept` of their weight left."""
    if not isinstance(state.kept, nuts.Chain):
        return state
    return state._replace(kept=state.kept._replace(mixture=mixture.aged(state.kept.mixture, kept)))


def resolve_sampler(family: Family, sampler: str) -> str:
    """`"exact"` or `"nuts"`."""
    if sampler not in SAMPLERS:
        raise unknown("sampler", sampler, SAMPLERS)
    if sampler == "exact" and not family.is_finite:
        raise TSMDPError(
            f"the exact sampler needs a finite family, and {family.infinite_sites[0]!r} has infinitely many "
            "values; put it on a grid, or use NUTS"
        )
    if sampler == "nuts" and family.grids:
        raise TSMDPError(
            "NUTS cannot sample a family on a grid; leave out the grid, or use the exact sampler"
        )
    return "exact" if family.is_finite and sampler != "nuts" else "nuts"


def _draw(
    family: Family, options: tuple[bool, int, float], state: SamplerState, history: History, key: Array
) -> Any:
    (exactly, sweeps, acceptance), (state, history) = options, jax.tree.map(jnp.asarray, (state, history))
    if exactly:
        kept, log_weights = weights_for(family).current(state.kept, history)
        return picked(family, state, kept, log_weights, key)
    target = Target(family, acceptance)
    chain = nuts.advance(target, state.kept, target.data(history), hashed(key), sweeps)
    return reached(family, state, chain, chain.point, nuts.has_mass(chain))


@memoized
def _compiled_draw(family: Family, options: tuple[bool, int, float]) -> Compiled:
    return Compiled(lambda *given: _draw(family, options, *given))


def picked(family: Family, state: SamplerState, kept: Any, log_weights: Array, key: Array) -> Any:
    """The next state and its values, for a member that is drawn by these weights."""
    index, fault = (
        draw_index(hashed(key), log_weights),
        ~jnp.isfinite(log_weights.max()) * Fault.NO_POSTERIOR.value,
    )
    state = SamplerState(kept, index, jnp.where(state.fault > 0, state.fault, fault))
    return state, member_values(family, index, state.fault > 0)


def reached(family: Family, state: SamplerState, kept: Any, point: Point, has_mass: Array) -> Any:
    """The next state and its values, for a point that a chain or a search has reached."""
    member = Target(family).member(point)
    fault = jnp.where(
        has_mass, ~is_valid(family.layout, member) * Fault.BAD_DRAW.value, Fault.NO_POSTERIOR.value
    )
    state = SamplerState(kept, point, jnp.where(state.fault > 0, state.fault, fault))
    return state, {site: voided(value, state.fault > 0) for site, value in member.values.items()}


@float64
def last_values(family: Family, state: SamplerState) -> dict[str, np.ndarray]:
    """The last draw, by site."""
    if isinstance(state.last, Point):
        return to_numpy(_values_at(family)(state.last))
    return to_numpy(row(family.finite.values, int(state.last)))


def values_of(family: Family, draws: Point | np.ndarray) -> dict[str, np.ndarray]:
    """A stack of states' last draws, by site."""
    if not isinstance(draws, Point):
        return row(family.finite.values, draws)
    size = len(draws.free)
    # In blocks of one size, which are compiled once.
    blocks = np.resize(np.arange(size), (-(-size // 256), 256))
    found = [_values_at_each(family)(Point(draws.free[at], draws.discrete[at])) for at in blocks]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:size], *found)


@memoized
def _values_at_each(family: Family) -> Compiled:
    return Compiled(lambda points: jax.lax.map(lambda point: Target(family).member(point).values, points))


@memoized
def _values_at(family: Family) -> Compiled:
    return Compiled(lambda point: Target(family).member(point).values, brief=True)
