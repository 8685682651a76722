"""`Sampler`: step 1 of Algorithm 1."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.keys import hashed
from tsmdp_ppl._jax.precision import float64, require_float64
from tsmdp_ppl._jax.trees import Static, is_traced, to_numpy
from tsmdp_ppl._model.data import checked_history, empty_history
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.visibility import require_learnable
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._sampling.base import BaseSampler, SamplerState
from tsmdp_ppl._sampling.enumeration import enumeration
from tsmdp_ppl._sampling.nuts import ACCEPTANCE, Nuts
from tsmdp_ppl._util.checks import chance, require_memory, whole_number
from tsmdp_ppl._util.errors import Fault, TSMDPError, unknown

SAMPLERS = ("auto", "exact", "nuts")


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
        self._sampler = sampler_for(self._family, sampler, sweeps, target_accept_prob)

    @property
    def name(self) -> str:
        """It is `"exact"` or `"nuts"`."""
        return "nuts" if isinstance(self._sampler, Nuts) else "exact"

    def start(self) -> SamplerState:
        """Return the state before the first draw, which is a pytree of arrays."""
        return self._sampler.start()

    def draw(
        self, state: SamplerState, history: History, key: Array, *, draws: int | None = None
    ) -> tuple[SamplerState, dict[str, Array]]:
        """Return the next state, and values by site from the posterior given `history`, which holds all the data.

        With `draws`, each site has a first axis for that many draws. Enumeration's are independent, and a chain's
        are `sweeps` sweeps apart.

        If no value explains the data, or the draws cannot be made right, that is an error.
        Under `jit` the values are NaN or -1 instead, and `simulate` and `Agent` raise the error when they find this
        state in a learner's.
        """
        if not (isinstance(state, SamplerState) and isinstance(history, History)):
            raise TSMDPError("draw needs the state from start() or from the last draw, and then a tp.History")
        if not (
            isinstance(key, Array) and (key.shape == (2,) or jnp.issubdtype(key.dtype, jax.dtypes.prng_key))
        ):
            raise TSMDPError(f"draw needs a key such as jax.random.key(0), not {key!r:.60}")
        if draws is not None:
            draws = whole_number("draws", draws, low=1)
            size = 4 * (1 + self._family.program.free_size + self._family.program.discrete_size)
            require_memory(draws * size, f"a stack of {draws:,} draws", "take fewer at a time")
        if not is_traced((state, history, key)):
            require_learnable(self._family)
            checked = checked_history(self._family, history.counts, *history[2:])
            return self._draw_now(state, checked, key, Static(draws))
        given, wanted = (
            jax.tree.map(np.shape, one._asdict())
            for one in (history.without_spans(), empty_history(self._family))
        )
        if given != wanted:
            raise TSMDPError(f"the history must have the model's shapes: {wanted}")
        require_float64("draw")
        return _draw(self._sampler, state, history, key, Static(draws))

    def values(self, state: SamplerState) -> dict[str, Array]:
        """Return the last draw's values by site. Before the first draw, only their shapes and types mean anything."""
        if is_traced(state):
            return _last_values(self._sampler, state)
        return to_numpy(_compiled_values(self._sampler, state, brief=True))

    def observe(self, state: SamplerState, step: Step) -> SamplerState:
        """Return the state after a step. It is optional, and saves a large enumeration from reading all the counts."""
        if not (self._sampler.observes and is_traced((state, step))):
            return state
        require_float64("observe")
        return state._replace(kept=self._sampler.observe(state.kept, step))

    @float64
    def _draw_now(self, before: SamplerState, history: History, key: Array, draws: Static) -> Any:
        before = jax.tree.map(lambda leaf, like: np.asarray(leaf, like.dtype), before, self.start())
        state, values = to_numpy(_compiled_draw(self._sampler, before, history, key, draws))
        if state.info.fault:
            raise TSMDPError(Fault(state.info.fault).message)
        return state, values


def sampler_for(family: Family, name: str, sweeps: Any, acceptance: Any) -> BaseSampler:
    """Check a user's options, and return the sampler that they name."""
    name, sweeps = resolve_sampler(family, name), whole_number("sweeps", sweeps, low=1)
    acceptance = chance("target_accept_prob", acceptance)
    return enumeration(family) if name == "exact" else to_numpy(Nuts(family, sweeps, acceptance))


def resolve_sampler(family: Family, sampler: str) -> str:
    """Check the name of a sampler, and return `"exact"` or `"nuts"`."""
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


def _draw(sampler: BaseSampler, state: SamplerState, history: History, key: Array, draws: Static) -> Any:
    state, history = jax.tree.map(jnp.asarray, (state, history))
    if draws.value is None:
        state = sampler.advance(state, history, hashed(key))
        return state, _last_values(sampler, state)
    state, drawn = sampler.advance_by(state, history, jax.random.split(hashed(key), draws.value))
    return state, _unless_failed(state, jax.lax.map(sampler.values, drawn))


def _last_values(sampler: BaseSampler, state: SamplerState) -> dict[str, Array]:
    return _unless_failed(state, sampler.values(state.last))


def _unless_failed(state: SamplerState, values: dict[str, Array]) -> dict[str, Array]:
    """Hide a failed draw, so that it cannot pass for one. A discrete site has no NaN."""
    return {
        site: jnp.where(state.info.fault > 0, jnp.nan if value.dtype.kind == "f" else -1, value)
        for site, value in values.items()
    }


_compiled_draw, _compiled_values = Compiled(_draw), Compiled(_last_values)
