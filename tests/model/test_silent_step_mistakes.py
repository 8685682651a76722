"""Mistakes in a step at which JAX itself raises nothing, beside the correct steps that look like them."""

import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats
from numpyro import sample

import tsmdp_ppl as tp

CHANCES = [0.1, 0.5, 0.9]
GO = "go"
RNG = np.random.default_rng(0)


def family(make_step, timed=False, criterion=None, **options):
    def model(J=None, T=None):
        chances = sample("chances", dist.Beta(2, 2).expand([3]).to_event(1))
        given = {"states": {"site": [1, 2, 3], "up": 2}, "actions": {"move": ["go", "stop"]}} | options
        if timed:
            tp.jumps(make_step(chances), **given, obs=J, times=T)
        else:
            tp.dynamics(make_step(chances), **given, obs=J)

    return tp.ParametricMDP(model, criterion=criterion)


def stay(chances):
    return lambda: ({}, 0)


def coin(chance):
    return sample("coin", dist.Bernoulli(chance))


BEYOND = {
    "a chance": lambda p: lambda site: ({"up": coin(p[site])}, 0),
    "a reward": lambda p: lambda site: ({}, jnp.array([10, 20, 30])[site]),
    "a successor": lambda p: lambda site: ({"up": jnp.array([0, 0, 1])[site]}, 0),
    "a table with equal ends": lambda p: lambda site: ({}, jnp.array([5, 7, 5])[site]),
    "a second axis": lambda p: lambda site, up: ({}, jnp.arange(6).reshape(2, 3)[up, site]),
    "a list of indices": lambda p: lambda site: ({}, p[jnp.array([site - 1, site])].sum()),
    "a row of chances": lambda p: (
        lambda site: ({"up": sample("x", dist.Categorical(jnp.stack([p, 1 - p], axis=1)[site]))}, 0)
    ),
    "a branch": lambda p: lambda site: ({}, jax.lax.cond(site > 1, lambda: p[site], lambda: 0.0)),
    "an outcome": lambda p: lambda site: ({}, p[site - 1 + coin(0.01)]),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BEYOND)
def test_an_index_beyond_its_array_is_refused(kind):
    with pytest.raises(tp.TSMDPError, match=r"state \(site=3, up=0\).* entry 3 of an array of length 3"):
        family(BEYOND[kind])


@pytest.mark.slow
def test_a_constant_or_negative_index_beyond_its_array_is_refused():
    with pytest.raises(tp.TSMDPError, match=r"site=1.* entry 3 of an array of length 3"):
        family(lambda p: lambda: ({}, p[3]))
    with pytest.raises(tp.TSMDPError, match=r"site=3.* entry -4 of an array of length 3"):
        family(lambda p: lambda site: ({}, p[-1 - site]))


@pytest.mark.slow
def test_indices_are_checked_in_every_function_of_the_variables():
    marks = np.array([0, 0, 1])
    with pytest.raises(tp.TSMDPError, match="the events function uses entry 3"):
        family(lambda p: lambda site, up: ([(p[site], {"up": 1 - up})], 0), timed=True)
    with pytest.raises(tp.TSMDPError, match=r"move=stop\), allowed uses entry 3"):
        family(stay, allowed=lambda site, move: move <= jnp.array(marks)[site])
    with pytest.raises(tp.TSMDPError, match=r"site=3.*terminal uses entry 3"):
        family(stay, criterion=tp.Episodes(length=2, terminal=lambda site: jnp.array(marks)[site]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_step", "rewards"),
    [
        (lambda p: lambda site: ({}, jnp.where(site < 3, p[site], 0)), [0.5, 0.9, 0]),
        (lambda p: lambda site: ({}, coin(p[site]) * (site < 3)), [0.5, 0.9, 0]),
        (lambda p: lambda site: ({}, p[site - 1 + coin(0.5 * (site < 3))]), [0.3, 0.7, 0.9]),
        (lambda p: lambda site: ({}, p[jnp.clip(site, 0, 2)]), [0.5, 0.9, 0.9]),
        (lambda p: lambda site: ({}, p[-site]), [0.9, 0.5, 0.1]),
        (lambda p: lambda site: ({}, jnp.interp(site, jnp.array([0.0, 1, 2]), p)), [0.5, 0.9, 0.9]),
        (lambda p: lambda site: ({}, site & ~(1 << site % 2)), [1, 2, 1]),
        (lambda p: lambda site: ({}, ~(site == 2)), [1, 0, 1]),
    ],
)
def test_a_step_that_only_looks_like_a_mistake_is_taken(make_step, rewards):
    assert family(make_step).at(chances=CHANCES).rewards[::2, 0] == pytest.approx(rewards)


def test_an_index_beyond_its_array_is_harmless_where_the_action_is_forbidden():
    mdp = family(
        lambda p: lambda site, move: ({}, p[site - move]), allowed=lambda site, move: site - move < 3
    )
    assert mdp.at(chances=CHANCES).rewards[-1, 1] == 0.9


def goes(word):
    return jnp.where(word == "go", 1, 0)


@pytest.mark.parametrize(
    "step",
    [
        lambda move: ({}, jnp.where(move == GO, 1, 0)),
        lambda move: ({}, jnp.where("go" != move, 1, 0)),  # noqa: SIM300
        lambda move: ({}, 1 if move in ("go", "stop") else 0),
        lambda move: ({}, goes(move)),
        lambda **values: ({}, goes(values["move"])),
        lambda move, up: ({}, (move == up).astype(float) + (move > 0).astype(float) / move + goes(move)),
    ],
)
def test_a_comparison_with_a_string_is_refused_however_it_is_written(step):
    with pytest.raises(tp.TSMDPError, match="compares 'move' with the string 'go'"):
        family(lambda p: step)


def test_a_comparison_of_other_strings_is_taken():
    mdp = family(lambda p: lambda move: ({}, move * goes(GO)))
    assert mdp.at(chances=CHANCES).rewards[0].tolist() == [0, 1]


def breakdown():
    return int(np.random.rand() < 1e-9)


class Simulator:
    def __init__(self):
        self.rng = np.random.default_rng(1)

    def __call__(self):
        return {"up": self.fails()}, 0

    def fails(self):
        return self.rng.binomial(1, 1e-9)


@pytest.mark.parametrize(
    "step",
    [
        lambda: ({"up": breakdown()}, 0),
        lambda: ({"up": RNG.binomial(1, 1e-9)}, 0),
        lambda: ({"up": int(random.random() < 1e-9)}, 0),
        lambda: ({"up": scipy.stats.bernoulli.rvs(1e-9)}, 0),
        lambda: ({"up": dist.Bernoulli(0.5).sample(jax.random.key(0))}, 0),
        functools.partial(lambda draw: ({"up": int(draw() < 1e-9)}, 0), random.random),
        Simulator(),
    ],
)
def test_a_step_that_draws_its_own_random_numbers_is_refused(step):
    with pytest.raises(tp.TSMDPError, match=r"draws random numbers of its own.*numpyro\.sample"):
        family(lambda p: step)


def test_a_random_table_that_is_made_outside_the_step_is_taken():
    def make_step(chances):
        table = np.random.default_rng(0).random(4)
        return lambda site: ({}, jnp.array(table)[site])

    rewards = family(make_step).at(chances=CHANCES).rewards
    assert rewards[::2, 0].tolist() == np.random.default_rng(0).random(4)[1:].tolist()


@pytest.mark.parametrize(
    "step",
    [
        lambda: ({}, ~coin(0.5)),
        lambda up: ({}, jnp.where(~up, 1, 0)),
        lambda up: ({}, 5 * (~up & ~coin(0.5))),
    ],
)
def test_inverting_a_number_is_refused(step):
    with pytest.raises(tp.TSMDPError, match="applies ~ to a whole number"):
        family(lambda p: step)


def test_strings_and_dicts_that_jax_cannot_take_get_a_remedy():
    with pytest.raises(tp.TSMDPError, match="gives a string to jax.numpy"):
        family(lambda p: lambda up: ({}, jnp.where(up, "go", "stop")))
    with pytest.raises(tp.TSMDPError, match=r"in a dict or a set; use a table.*line \d+"):
        family(lambda p: lambda move: ({}, {"go": 1, "stop": 0}[move]))
