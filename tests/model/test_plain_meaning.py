"""A step means what its text says on plain Python numbers, or it is refused. Python itself is the oracle."""

import itertools
import math
import types

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from numpyro import sample

import tsmdp_ppl as tp


def model_of(step, states, actions=None, **options):
    def model(J=None):
        p = sample("p", dist.Beta(2, 2))
        tp.dynamics(step(p), states=states, actions=actions or {"a": 1}, obs=J, **options)

    return model


def rewards_of(reward, size=5, actions=None):
    """The rewards [x, a] of a step that stays where it is."""
    model = model_of(lambda p: lambda x, a: ({}, reward(x, a)), {"x": size}, actions)
    return tp.ParametricMDP(model).at(p=0.5).rewards


@jax.jit
def jitted_count(x):
    return (x > 0) + (x > 1) + 10 * (x / 10 > 0.3)


def least(bound):
    return next(n for n in itertools.count() if not n / 10 < bound)


LOADS = [0, 1, 2, 3, 4, 10, 49]
ORDINARY = [
    (lambda x: x / 10 > 0.3, None),
    (lambda x: jnp.floor(x / 49), lambda x: math.floor(x / 49)),
    (lambda x: 1 - 0.1 * x == 0, None),
    (lambda x: 2**-x, None),
    (lambda x: 10 ** (5 * (x % 5)), None),
    (lambda x: (x + 1) ** -2, None),
    (lambda x: (x > 0) + (x > 1), None),
    (lambda x: True + (x > 0), None),
    (lambda x: (x > 3) - (x > 1), None),
    (lambda x: (jnp.minimum(x, 3) > 0) + (jnp.abs(x) > 1), lambda x: (x > 0) + (x > 1)),
    (jitted_count, jitted_count.__wrapped__),
    (lambda x: (x - 7) % (x % 3 + 1) + (x - 7) // (-1 - x % 3), None),
    (lambda x: jnp.where(x > 0, 12 // x + 7 % x, -1), lambda x: 12 // x + 7 % x if x else -1),
    (lambda x: lax.fori_loop(0, 6, lambda i, n: n + (i / 10 > x / 10), 0), lambda x: max(5 - x, 0)),
    (lambda x: lax.while_loop(lambda n: n / 10 < 0.3 * x, lambda n: n + 1, 0), lambda x: least(0.3 * x)),
    (lambda x: jnp.take(jnp.array([4, 5]), x, mode="clip"), lambda x: 4 + min(x, 1)),
    (lambda x: jnp.array([4, 5]).at[x].get(mode="fill", fill_value=0), lambda x: (x < 2) * (4 + x)),
    (lambda x: (x > 2).astype(float), lambda x: x > 2),
]


@pytest.mark.slow
def test_ordinary_text_is_right():
    found = rewards_of(
        lambda x, a: jnp.stack([1.0 * text(x) for text, _ in ORDINARY])[a], LOADS, {"a": len(ORDINARY)}
    )
    expected = [[(plain or text)(x) for text, plain in ORDINARY] for x in LOADS]
    np.testing.assert_array_equal(found, np.array(expected, dtype=float))


def test_a_power_still_serves_as_an_index_or_a_mask():
    found = rewards_of(lambda x, a: jnp.arange(20)[x**2] + (5 & 2**x))
    assert found[:, 0].tolist() == [x**2 + (5 & 2**x) for x in range(5)]


def test_a_jitted_function_keeps_its_meaning_outside_a_step():
    either = jax.jit(lambda x: (x > 0) + (x > 1))
    assert rewards_of(lambda x, a: either(x))[:, 0].tolist() == [0, 1, 2, 2, 2]
    with jax.enable_x64(True):
        assert either(np.int64(2)).dtype == (jnp.array(True) + jnp.array(True)).dtype == bool


@pytest.mark.slow
def test_constants_are_exact_in_successors_chances_masks_and_ends():
    def step(p):
        tenth = jnp.array([10.0, 10.0])  # traced, although no parameter changes it

        def one(x, a):
            falls = sample("falls", dist.Bernoulli(p * (1 - 0.1 * x)))
            return {"x": jnp.where(x / 10 > 0.3, 0, x + falls)}, p * (x / tenth[a] > 0.3) + falls

        return one

    model = model_of(step, {"x": 11}, {"a": 2}, allowed=lambda x, a: (a == 0) | (x / 10 > 0.7))
    ends = tp.Episodes(length=3, terminal=lambda x: (x / 10 > 0.6) & (x < 8))
    assert list(tp.ParametricMDP(model, criterion=ends).criterion.terminal) == [7]
    mdp = tp.ParametricMDP(model).at(p=0.5)
    assert mdp.allowed[:, 1].tolist() == [x / 10 > 0.7 for x in range(11)]
    assert mdp.rewards[:, 0] == pytest.approx([(x > 3) / 2 + (1 - 0.1 * x) / 2 for x in range(11)], abs=1e-15)
    assert mdp.rewards[10, 0] == 0.5
    assert mdp.next_states[3, 0].tolist() == [3, 4]

    with jax.enable_x64(True):
        assert numpyros_rewards(model, mdp)[10, 0] == 0.5


def numpyros_rewards(model, mdp):
    def rewards(p):
        given = numpyro.handlers.substitute(model, {"p": p})
        return numpyro.handlers.trace(given).get_trace(np.zeros(mdp.probs.shape, int))["reward"]["value"]

    return jax.jit(rewards)(0.5)


@pytest.mark.slow
def test_events_mean_what_python_says():
    def model(J=None, T=None):
        rate = sample("rate", dist.Gamma(2, 1))

        def events(x):
            return [(rate * 2**-x * ((x > 0) + (x >= 0)), {"x": (x + 1) % 5})], x / 10 > 0.3

        tp.jumps(events, states={"x": 5}, actions={"a": 1}, obs=J, times=T)

    stays = np.array([1 / (2**-x * ((x > 0) + 1)) for x in range(5)])
    assert tp.solve(tp.ParametricMDP(model).at(rate=1.0)).gain == pytest.approx(stays[4] / stays.sum())


TABLE = [3, 1, 4]


def table():
    return jnp.array(TABLE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda x, a: 12 // x, r"\(x=0\).* divides by zero"),
        (lambda x, a: 7 % x, r"\(x=0\).* divides by zero"),
        (lambda x, a: jnp.mod(7, x), r"\(x=0\).* divides by zero"),
        (lambda x, a: x / x > 0.5, r"\(x=0\).* compares a NaN"),
        (lambda x, a: (1 / x).astype(int), r"\(x=0\).* whole number of a NaN or a huge"),
        (lambda x, a: jax.jit(lambda done: ~done)(a), "applies ~ to a whole number"),
        (lambda x, a: jax.jit(lambda a: a == "fast")(a), "compares 'a' with the string 'fast'.* with 1"),
        (lambda x, a: jax.jit(lambda x: table()[x])(x), r"\(x=3\).* entry 3 of an array of length 3"),
        (lambda x, a: lax.fori_loop(0, 4, lambda i, n: n + table()[i], x), "entry 3 of an array"),
        (lambda x, a: lax.fori_loop(0, x, lambda i, n: n + table()[i], 0), r"\(x=4\).* entry 3 of an"),
        (lambda x, a: lax.switch(x, [lambda: 1, lambda: 2]), r"\(x=2\).* branch 2 of a switch with 2"),
        (lambda x, a: table().at[x].set(9).sum(), r"\(x=3\).* entry 3 of an array"),
        (lambda x, a: jnp.take(table(), x), r"\(x=3\).* entry 3 of an array"),
        (lambda x, a: table()[x + 3] - table()[x + 4], r"\(x=0\).* entry 3 of an array"),
    ],
)
def test_what_python_refuses_is_refused(reward, message):
    with pytest.raises(tp.TSMDPError, match=message):
        rewards_of(reward, actions={"a": ["slow", "fast"]})


def looked_up(x):
    try:
        return TABLE[x]
    except Exception:
        return 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reward", "plain", "traced"),
    [
        (lambda x, a: 10 if a is True else 1, 10, 1),
        (lambda x, a: {"x2": 7}.get(f"x{x}", 0), 7, 0),
        (lambda x, a: looked_up(x), 3, 0),
        (lambda x, a: 5 * isinstance(x, int), 5, 0),
        (lambda x, a: (x > 3) * x * 2**62, "1.844674407e\\+19", 0),
    ],
)
def test_text_that_tracing_misreads_is_refused(reward, plain, traced):
    with pytest.raises(tp.TSMDPError, match=f"the reward is {plain} on plain numbers, and {traced} when"):
        rewards_of(reward, actions={"a": [False, True]})


@pytest.mark.slow
def test_both_readings_are_compared_in_every_function_of_the_variables():
    def build(step=lambda p: lambda: ({}, 0), criterion=None, **options):
        tp.ParametricMDP(model_of(step, {"x": 3}, {"a": 2}, **options), criterion=criterion)

    def timed(J=None, T=None):
        tp.jumps(lambda x: ([(1 + looked_up(x), {})], 0), states={"x": 3}, actions={"a": 1}, obs=J, times=T)

    with pytest.raises(tp.TSMDPError, match=r"argument 1 of the noise 'n' is .* on plain"):
        build(lambda p: lambda x: ({}, sample("n", dist.Bernoulli(p / (1 + looked_up(x))))))
    with pytest.raises(tp.TSMDPError, match=r"with the noise 1, the next value of 'x' is 1 on plain"):
        build(lambda p: lambda: ({"x": looked_up(sample("n", dist.Bernoulli(p))) % 3}, 0))
    with pytest.raises(tp.TSMDPError, match="allowed has two readings"):
        build(allowed=lambda x, a: a <= looked_up(x))
    with pytest.raises(tp.TSMDPError, match=r"terminal has two readings: in state \(x=2\)"):
        build(criterion=tp.Episodes(length=2, terminal=lambda x: looked_up(x) == 4))
    with pytest.raises(tp.TSMDPError, match="the rate of event 1 is 4 on plain"):
        tp.ParametricMDP(timed)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["59 59", "17"])
def test_a_large_model_is_checked_at_its_corners_and_at_each_value(key):
    def step(x, y):
        return {}, {key: 1}.get(f"{x} {y}", 0) + {key: 1}.get(f"{y}", 0)

    with pytest.raises(tp.TSMDPError, match="two readings"):
        tp.ParametricMDP(model_of(lambda p: step, {"x": 60, "y": 60}))


ON_PLAIN = types.SimpleNamespace(
    minimum=min, maximum=max, floor=math.floor, where=lambda c, a, b: a if c else b
)
CONSTANTS = st.sampled_from(["0.1", "0.3", "0.7", "1", "2", "3", "10", "49", "-2", "True"])
DIVISORS = st.sampled_from(["0.1", "3", "10", "49", "-7", "(x + 1)", "(y + 5)"])


def compound(parts):
    return st.one_of(
        st.builds("({} {} {})".format, parts, st.sampled_from(["+", "-", "*", ">", "<=", "=="]), parts),
        st.builds("({} {} {})".format, parts, st.sampled_from(["/", "//", "%"]), DIVISORS),
        st.builds("(2 ** {})".format, st.sampled_from(["-x", "x", "y", "(x > y)"])),
        st.builds("xp.{}({}, {})".format, st.sampled_from(["minimum", "maximum"]), parts, parts),
        st.builds("xp.where({} > {}, {}, {})".format, parts, parts, parts, parts),
        st.builds("xp.floor({} / {})".format, parts, DIVISORS),
    )


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "y", "x / 10", "0.1 * x"]) | CONSTANTS, compound, max_leaves=8
)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(compound(EXPRESSIONS), min_size=5, max_size=5))
def test_generated_expressions_come_out_as_in_python(texts):
    functions = [eval(f"lambda x, y, xp: {text}") for text in texts]
    levels = [-3, 7]

    def reward(x, y, a):
        return {}, jnp.stack([1.0 * function(x, y, jnp) for function in functions])[a]

    mdp = tp.ParametricMDP(model_of(lambda p: reward, {"x": [0, 3, 10, 49], "y": levels}, {"a": 5}))
    expected = [[f(x, y, ON_PLAIN) for f in functions] for x in (0, 3, 10, 49) for y in levels]
    np.testing.assert_array_equal(mdp.at(p=0.5).rewards, np.array(expected, dtype=float), str(texts))
