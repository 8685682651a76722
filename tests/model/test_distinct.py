"""Working out each distinct number once gives what working out all of them does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from operations import CUBE, OPERATIONS
from posteriors import shop

import tsmdp_ppl as tp
from tsmdp_ppl._evidence import terms
from tsmdp_ppl._jax.distinct import without_repeats
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling.density import distinct_laws, quick_density


def assert_same_values_and_slopes(function, example, elsewhere):
    shorter, _ = without_repeats(function, example)

    def outcome(own, x):
        found, pull = jax.vjp(own, x)
        return found, pull(jnp.cos(jnp.arange(found.size)).reshape(found.shape))

    ours, whole = jax.jit(lambda x: [outcome(own, x) for own in (lambda x: shorter(x).whole(), function)])(
        elsewhere
    )
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, 1e-11, 1e-11), ours, whole)


@pytest.mark.slow
@float64
def test_every_operation_on_an_array_full_of_repeats():
    """The example's entries are all equal, so anything that is concluded from its values shows."""
    rng, factors = np.random.default_rng(0), np.round(2 * CUBE[:, :1]) + 1
    for first, second in zip(OPERATIONS, rng.permutation(OPERATIONS), strict=True):

        def function(x, first=first, second=second):
            return second(first(jnp.broadcast_to(x[:, None] * factors, CUBE.shape)))

        assert_same_values_and_slopes(function, np.ones(6), CUBE[0, 0])


@pytest.mark.parametrize("places", [[0, 1, 2], [2, 2, 0], [1, 1, 1], [2, 0, 1, 1, 0]])
@float64
def test_many_groups_that_are_alike(places):
    def function(x):
        return jnp.exp(x.reshape(40, 3)[:, places] + x[0]) * x.reshape(40, 3)[:, :1]

    assert_same_values_and_slopes(function, np.ones(120), CUBE.ravel()[:120])


@pytest.mark.slow
@float64
def test_a_shops_density_takes_each_products_law_once():
    mdp, counts, _ = shop(30)
    family, history = family_of(mdp), tp.History(1.0 * counts, 1.0 * counts.sum(axis=-1))
    point = Point(jnp.linspace(-0.5, 1.5, 32), jnp.zeros(0, int))
    # A product has a chance of each sale below the shelf's 8, and a chance of selling out each shelf.
    assert len(distinct_laws(family)(point)[1].numbers) <= 30 * 20 < counts.size / 10

    def quick(free):
        return quick_density(family, history)(point._replace(free=free), None)[2]

    def whole(free):
        member = family.program.at_point(point._replace(free=free))
        return terms.log_likelihood(terms.laws(family.layout, member), history)

    for found, expected in zip(
        *(jax.jit(jax.value_and_grad(f))(point.free) for f in (quick, whole)), strict=True
    ):
        np.testing.assert_allclose(found, expected, 1e-10)
