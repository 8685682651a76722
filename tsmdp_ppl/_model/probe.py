"""Run a model at many parameter values, to validate it and to learn which transitions it allows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence.transitions import pooled
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.keys import as_key, seed_words
from tsmdp_ppl._jax.trees import Static, to_numpy
from tsmdp_ppl._layout.layout import ROW_TOLERANCE, Layout
from tsmdp_ppl._model.mdp import describe
from tsmdp_ppl._model.program import Member, Point, Program
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError

PRIOR_PROBES = 512
_FEW_NUMBERS = 20_000
_PROBED_OUTCOMES, _FEWEST_PROBES = 2**25, 8
MOVING_SUCCESSORS = "next_states changes with the parameters; list every possible successor in it instead"


class Findings(NamedTuple):
    possible: np.ndarray  # [S, A, K] has positive probability at some value
    assured: np.ndarray  # [S, A, K] has positive probability at every value
    log_prior: np.ndarray  # [M] -inf outside the support
    supported: dict[str, np.ndarray]  # [M] for each site
    bounds: np.ndarray  # [M, 2, N]


def is_valid(layout: Layout, member: Member) -> Array:
    """`Layout.check_numbers` for compiled code."""
    probs = with_stays(layout, member.probs)
    rows = jnp.all(probs >= -ROW_TOLERANCE, axis=-1)
    rows &= (jnp.abs(probs.sum(axis=-1) - 1) <= ROW_TOLERANCE) & jnp.isfinite(member.rewards)
    if member.reward_law is not None:
        mean, sd = member.reward_law
        rows &= jnp.isclose(mean, member.rewards, 1e-6, 1e-9) & (
            (mean >= 0) & (mean <= 1) if sd is None else sd > 0
        )
    return jnp.all(rows | ~layout.allowed)


def with_stays(layout: Layout, probs: Any) -> Any:
    """Give each state in which nothing can happen the certainty of staying, so that its rows are distributions."""
    return (
        probs
        if layout.ends is None
        else probs + layout.ends[:, None, None] * (np.arange(layout.shape[2]) == 0)
    )


def tables(layout: Layout, member: Member) -> tuple[Array, Array]:
    """A member's probabilities and rewards, with zeros in the masked rows."""
    probs = jnp.where(layout.allowed[..., None], jnp.maximum(with_stays(layout, member.probs), 0.0), 0.0)
    return probs, jnp.where(layout.allowed, member.rewards, 0.0)


def successor_probs(layout: Layout, probs: Array) -> Array:
    """[S, A, K]: the probability of each slot's successor, over all the slots that name it."""
    return pooled(probs, layout.shared_slots)


def in_support(member: Member) -> Array:
    return jnp.all(jnp.array([True, *member.supported.values()]))


def prior_draws(program: Program, size: int = PRIOR_PROBES, seed: int = 0) -> tuple[dict[str, Any], Point]:
    brief = size * program.free_size <= _FEW_NUMBERS
    return to_numpy(_prior_draws(program, Static(size), seed_words(seed), brief=brief))


@Compiled
def _prior_draws(program: Program, size: Static, words: Array) -> Any:
    return lax.map(program.draw, jax.random.split(as_key(words), size.value))


def probes_for(program: Program) -> int:
    """How many prior draws to check: fewer for a model so large that checking would take longer than planning."""
    return min(PRIOR_PROBES, max(_FEWEST_PROBES, _PROBED_OUTCOMES // program.outcomes))


def probe(layout: Layout, program: Program, values: dict[str, np.ndarray], size: int) -> Findings:
    """Check the model at each of `size` values that the prior supports, one at a time."""

    brief = program.is_small and size <= 8 * PRIOR_PROBES
    slots, (log_prior, supported, bounds, invalid, moved) = to_numpy(
        _probe(layout, program, Static(size), values, brief=brief)
    )
    if moved.any():
        raise TSMDPError(MOVING_SUCCESSORS)
    for faulty in (invalid, np.isnan(log_prior)):
        if faulty.any():
            at = {site: column[np.argmax(faulty)] for site, column in values.items()}
            member = program.evaluate(at)
            program.raise_own_error(at, f" at {describe(at)}" * bool(at))
            if (
                layout.timed
                and (
                    odd := layout.allowed
                    & ((member.rates > 0) == (layout.ends is not None and layout.ends[:, None]))
                ).any()
            ):
                raise TSMDPError(
                    f"whether anything can happen in {layout.row_label(*first(odd))} depends on the parameters, as at "
                    f"{describe(at)}; keep its total rate above 0, or at 0, under the whole prior"
                )
            layout.check_numbers(
                with_stays(layout, member.probs), np.asarray(member.rewards), f" at {describe(at)}"
            )
            if faulty is invalid:
                raise TSMDPError(
                    f'the site "R" must be a distribution whose mean is "reward", at {describe(at)}'
                )
            raise TSMDPError(f"the prior's density is NaN at {describe(at)}; check its arguments")
    return Findings(np.asarray(slots[0]), np.asarray(slots[1]), log_prior, supported, bounds)


@Compiled
def _probe(layout: Layout, program: Program, size: Static, values: Any) -> Any:
    def visit(slots: tuple[Array, Array], at: Any) -> tuple[Any, Any]:
        member = program.at_values(at)
        log_prior = jnp.where(in_support(member), member.log_prior, -jnp.inf)
        counted = log_prior != -jnp.inf
        moved = False if member.next_states is None else jnp.any(member.next_states != layout.next_states)
        positive = tables(layout, member)[0] > 0
        slots = slots[0] | (counted & positive), slots[1] & (~counted | positive)
        faults = counted & ~is_valid(layout, member), counted & moved
        return slots, (log_prior, member.supported, member.bounds, *faults)

    nowhere = np.zeros(layout.shape, dtype=bool)
    return lax.scan(visit, (nowhere, ~nowhere), values, length=size.value)
