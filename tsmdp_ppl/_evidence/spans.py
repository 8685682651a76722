"""The term of the spans: the chance of each, summed over all that was not seen.

In discrete time that is an entry of P(action) P(later)^(n-1), and in continuous time one of exp(Q t). The latter
is found by uniformisation: the process is a chain that ticks at the times of a Poisson process. So all terms are
positive, and a small chance keeps its digits however much the rates differ.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

from tsmdp_ppl._evidence.records import Spans
from tsmdp_ppl._evidence.routes import Paths

_STRIDE = 4.0  # the mean number of ticks in the time whose matrix is squared
_TERMS = 29  # of its series, beyond the jumps that a span needs. The chance of more ticks is 6e-16
# The sizes of nested loops. Their products are the most squarings, and the most ticks taken one at a time.
_SQUARINGS, _TICKS = (10, 4), (32, 32, 32)


class _Chains(NamedTuple):
    """One tick of each patch's chain."""

    stay: Array  # [P, m] the chance that nothing happens
    move: Array  # [P, m, K]
    pace: Array  # [P] ticks in a unit of time


def log_likelihood(probs: Array, rates: Array | None, spans: Spans) -> Array:
    times = spans.records.times
    return jnp.sum(times * jnp.log(jnp.where(times > 0, chances(probs, rates, spans), 1.0)))


def chances(probs: Array, rates: Array | None, spans: Spans) -> Array:
    """Return `[N]`, given each outcome's whole chance in `probs[S, A, K]`. An exact snapshot's is a density.

    They are NaN where `strain` is over 1.
    """
    routes, probs = jax.tree.map(jnp.asarray, spans.routes), jnp.reshape(probs, (-1, probs.shape[-1]))
    found = [jnp.ones(1), jnp.where(routes.slots, probs[routes.rows], 0.0).sum(axis=-1)]
    if (paths := routes.paths) is not None:
        timed, chains = rates is not None, _chains(probs, rates, paths)
        weights = jnp.ones(paths.lands.shape) if timed else probs[paths.first]
        longer = (_by_squaring if paths.dense else _by_stepping)(paths, chains, weights, timed)
        found.append(jnp.where(strain(rates, spans) <= 1, longer.ravel(), jnp.nan))
    return jnp.concatenate(found)[routes.place]


def strain(rates: Array | None, spans: Spans | None) -> Any:
    """Return the ticks in the longest snapshot, as a share of those that can be followed."""
    if rates is None or spans is None or (paths := spans.routes.paths) is None:
        return 0.0
    ticks = (_pace(rates, paths)[paths.patch, None] * paths.length).max()
    return (
        ticks / 2.0 ** np.prod(_SQUARINGS) if paths.dense else _ticks_needed(ticks, paths) / np.prod(_TICKS)
    )


def _pace(rates: Array, paths: Paths) -> Array:
    """Any pace that no rate exceeds gives the same chances, so it needs no gradient."""
    fastest = jnp.where(paths.rows >= 0, jnp.ravel(rates)[paths.rows], 0.0).max(axis=1)
    return lax.stop_gradient(jnp.maximum(fastest, 1e-9 / jnp.maximum(paths.length.max(), 1e-100)))


def _ticks_needed(mean: Array, paths: Paths) -> Array:
    return mean + 9 * jnp.sqrt(mean) + _TERMS + paths.steps


def _chains(probs: Array, rates: Array | None, paths: Paths) -> _Chains:
    pace = jnp.ones(len(paths.rows)) if rates is None else _pace(rates, paths)
    share = (
        jnp.where(paths.rows >= 0, 1.0 if rates is None else jnp.ravel(rates)[paths.rows], 0.0)
        / pace[:, None]
    )
    return _Chains(
        1 - share, share[..., None] * jnp.where(paths.rows[..., None] >= 0, probs[paths.rows], 0.0), pace
    )


def _gathered(weights: Array, places: Array, size: int) -> Array:
    """Return `[..., size]`: the total of `weights[..., K]` in each place. A place beyond those is dropped."""
    rows = np.indices(places.shape, sparse=True)[:-1]
    return jnp.zeros((*places.shape[:-1], size)).at[*rows, places].add(weights, mode="drop")


def _by_squaring(paths: Paths, chains: _Chains, weights: Array, timed: bool) -> Array:
    """Return `[G, Q]`. A patch's matrix is squared again and again, and each span's law is multiplied by it wherever
    the span's length has a 1 in binary. In continuous time, a series first covers what is left over of a stride.
    """
    size, patch, strides = paths.rows.shape[1], paths.patch, paths.length
    matrix = _gathered(chains.move, paths.to, size) + chains.stay[..., None] * np.eye(size)
    if timed:
        strides, left = jnp.divmod(paths.length * chains.pace[patch, None], _STRIDE)
        powers, orders = (
            jnp.broadcast_to(np.eye(size), matrix.shape)[:, None],
            np.arange(_TERMS + paths.steps),
        )
        while powers.shape[1] < len(orders):
            powers = jnp.concatenate([powers, powers @ matrix[:, None]], axis=1)[:, : len(orders)]
            matrix = matrix @ matrix
        matrix = jnp.einsum("k,pkij->pij", _poisson(orders, _STRIDE), powers)
        laws = _poisson(orders, left[..., None]) @ powers[patch, :, paths.lands[:, 0, 0]]
    else:
        laws = jnp.broadcast_to(_gathered(weights, paths.lands, size), (*strides.shape, size))

    def square(level: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (laws, matrix), odd = carry, jnp.right_shift(strides.astype(int), level) & 1 == 1
        return jnp.where(odd[..., None], laws @ matrix[patch], laws), matrix @ matrix

    sizes = _SQUARINGS if timed else (paths.steps.bit_length(),)
    laws, _ = _loop(square, sizes, jnp.log2(strides.max() + 0.5), (laws, matrix))
    if paths.enters is not None:
        flows = _gathered(chains.move * chains.pace[:, None, None], paths.enters, size)[paths.patch]
        laws = jnp.where(paths.exact[..., None], laws @ flows, laws)
    is_end = (paths.end[..., None] == np.arange(size)) | (paths.end[..., None] == size)
    return jnp.where(is_end, laws, 0.0).sum(axis=-1)


def _poisson(number: Any, mean: Any) -> Array:
    return jnp.exp(number * jnp.log(jnp.maximum(mean, 1e-300)) - mean - gammaln(number + 1.0))


def _by_stepping(paths: Paths, chains: _Chains, weights: Array, timed: bool) -> Array:
    """Return `[G, Q]`. The laws `[m, B]` of a bundle's sources advance by one tick at a time, and make no matrix."""
    size = paths.rows.shape[1]

    def of_bundle(at: Array) -> Array:
        patch, source, end = paths.patch[at], paths.source[at], paths.end[at]
        stay, move, pace = (table[patch] for table in chains)
        ticks = pace * paths.length[at]

        def moved(laws: Array, places: Array) -> Array:
            return jnp.zeros_like(laws).at[places].add(move[..., None] * laws[:, None], mode="drop")

        def read(laws: Array) -> Array:
            return jnp.where(
                end == size, laws.sum(axis=0)[source], laws.at[end, source].get(mode="fill", fill_value=0)
            )

        def tick(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            laws, total = carry
            found = read(laws)
            if paths.enters is not None:
                found = jnp.where(paths.exact[at], pace * read(moved(laws, paths.enters[patch])), found)
            share = _poisson(number, ticks) if timed else ticks == number
            return stay[:, None] * laws + moved(laws, paths.to[patch]), total + share * found

        few = paths.steps < _TICKS[0]
        sizes = _TICKS if timed else (paths.steps + 1,) if few else (paths.steps // _TICKS[0] + 1, _TICKS[0])
        last = _ticks_needed(ticks.max(), paths) if timed else ticks.max()
        return _loop(
            tick, sizes, last, (_gathered(weights[at], paths.lands[at], size).T, jnp.zeros(len(end)))
        )[1]

    return lax.map(
        jax.checkpoint(of_bundle) if len(paths.patch) > 1 else of_bundle, np.arange(len(paths.patch))
    )


def _loop(
    change: Callable[[Array, Any], Any], sizes: tuple[int, ...], last: Array, value: Any, first: Any = 0
) -> Any:
    """Apply `change(number, value)` for the numbers from `first` to `last` or a little beyond.

    JAX cannot run a loop of unknown length backwards. So this is a nest of loops with fixed `sizes`, which skip
    their inner loops once `last` is passed. Those are worked out again for the gradient, and not stored.
    """

    def visit(value: Any, number: Array) -> tuple[Any, None]:
        if len(sizes) == 1:
            return change(number, value), None
        inner = functools.partial(_loop, change, sizes[1:], last, first=number)
        return jax.checkpoint(lambda value: lax.cond(number <= last, inner, lambda same: same, value))(
            value
        ), None

    return lax.scan(visit, value, first + np.arange(sizes[0]) * int(np.prod(sizes[1:])))[0]
