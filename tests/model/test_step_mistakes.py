"""Each usual mistake in a step model is an error in the user's own terms."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import sample

import tsmdp_ppl as tp

TABLE = np.array([0, 1, 2])


def family(make_step, timed=False, **given):
    def model(J=None, T=None):
        theta = sample("theta", dist.Uniform(0, 1))
        options = {
            "states": {"stock": 3, "mode": ["on", "off"]},
            "actions": {"order": [0, 2]},
            "obs": J,
        } | given
        if timed:
            tp.jumps(make_step(theta), **{"times": T} | options)
        else:
            tp.dynamics(make_step(theta), **options)

    return tp.ParametricMDP(model)


def stay(theta):
    return lambda: ({}, 0)


STEPS = {
    r"Python's if.*jnp.where.*line \d+: .*if stock": lambda p: lambda stock: ({}, 1 if stock else 0),
    r"jnp.array\(table\)\[index\]": lambda p: lambda stock: ({"stock": TABLE[stock]}, 0),
    "compares 'mode' with the string 'off'": lambda p: lambda mode: ({}, jnp.where(mode == "off", 1, 0)),
    "'x' is a Normal, which is continuous.*outside the step": lambda p: (
        lambda: ({}, sample("x", dist.Normal(p)))
    ),
    "'x' is a Poisson, which has no greatest value; use tp.Capped": lambda p: (
        lambda: ({}, sample("x", dist.Poisson(p)))
    ),
    "'x' is observed": lambda p: lambda: ({}, sample("x", dist.Bernoulli(p), obs=1)),
    r"state \(stock=2, mode=on\), action \(order=0\), the outcome x=1 has .* stock=3, but its values are 0 to 2": (
        lambda p: lambda stock: ({"stock": stock + sample("x", dist.Bernoulli(p))}, 0)
    ),
    "has chance 1e-12 and leads to stock=-1": lambda p: (
        lambda: ({"stock": -sample("x", dist.Bernoulli(1e-12))}, 0)
    ),
    "the step has chance 1 and leads to stock=0.5": lambda p: lambda stock: ({"stock": stock / 2}, 0),
    "'stok'; did you mean 'stock'": lambda p: lambda stok: ({}, 0),
    "changes: 'stocks'; did you mean 'stock'": lambda p: lambda: ({"stocks": 0}, 0),
    "mode='of', and its values are on, off": lambda p: lambda: ({"mode": "of"}, 0),
    "next value of 'mode' depends on a parameter": lambda p: (
        lambda stock: ({"stock": stock, "mode": p > 0.5}, p)
    ),
    "range of the noise 'x' depends on a parameter": (
        lambda p: lambda: ({}, sample("x", dist.Binomial((3 * p).astype(int), 0.5)))
    ),
    r"at theta=.*'y' is no distribution in state \(stock=2, mode=on\)": (
        lambda p: lambda stock: ({}, sample("x", dist.Bernoulli(p)) + sample("y", dist.Bernoulli(p * stock)))
    ),
    "'z' is no distribution": lambda p: (
        lambda stock: ({}, sample("z", tp.Capped(dist.Poisson(p - stock), 4)))
    ),
    "'w' is no distribution": lambda p: lambda stock: ({}, sample("w", dist.Binomial(stock - 1, p))),
    r"reward of state \(stock=0, mode=on\), action \(order=0\) is inf": lambda p: (
        lambda stock: ({}, 1 / stock)
    ),
    "must return a dict": lambda p: lambda stock: {"stock": stock},
    "the changes must be a dict": lambda p: lambda stock: (stock, 0),
    "the reward must be one number": lambda p: lambda: ({}, jnp.ones(2)),
}
EVENTS = {
    r"state \(stock=1, mode=on\), action \(order=0\), event 2 has the rate -0.*at least 0": (
        lambda p: lambda stock: ([(1.0, {}), (p - stock, {"stock": 0})], 0)
    ),
    "event 1 has the rate .* and leads to stock=3": lambda p: lambda stock: ([(p, {"stock": stock + 1})], 0),
    r"nothing can happen in state \(stock=0, mode=on\)": lambda p: lambda stock: ([(p * stock, {})], 0),
    "an event's change depends on a parameter": lambda p: lambda: ([(1.0, {"stock": p > 0.5})], 0),
    "an event has no noise": lambda p: lambda: ([(1.0, {"stock": sample("x", dist.Bernoulli(p))})], 0),
    "must return a list of events": lambda p: lambda: [(1.0, {}), (1.0, {})],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("message", "timed"), [*((text, False) for text in STEPS), *((text, True) for text in EVENTS)]
)
def test_a_mistake_in_the_function_is_named(message, timed):
    with pytest.raises(tp.TSMDPError, match=message):
        family((STEPS | EVENTS)[message], timed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 5}, "must be a dict of variables"),
        ({"states": {"my stock": 3}}, "name of a Python argument"),
        ({"states": {"stock": 0}}, "at least 1"),
        ({"states": {"stock": [1, "two"]}}, "list of finite numbers or a list of strings"),
        ({"states": {"stock": {"a", "b"}}}, "list of finite numbers or a list of strings"),
        ({"states": {"stock": [1, 1.0]}}, "lists a value twice"),
        ({"actions": {"stock": 2}}, "among both"),
        (
            {"allowed": lambda stock, order: order <= stock - 1},
            r"no action is allowed in state \(stock=0, mode=on\)",
        ),
        ({"allowed": lambda stock: stock > 0 and stock < 2}, "allowed uses Python's if, and"),
        ({"obs": None}, "add obs=J"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(options, message):
    with pytest.raises(tp.TSMDPError, match=message):
        family(stay, **options)


def test_jumps_need_their_times():
    with pytest.raises(tp.TSMDPError, match="times=T"):
        family(lambda p: lambda: ([(p, {})], 0), True, times=None)


@pytest.mark.parametrize(
    ("make_step", "options", "message"),
    [
        (
            lambda p: lambda: ({}, sample("x", dist.Bernoulli(p).expand([40])).sum()),
            {},
            "1,099,511,627,776 outcomes",
        ),
        (lambda p: lambda: ({}, sample("x", dist.Binomial(10**11, p))), {}, "100,000,000,001 outcomes"),
        (stay, {"states": {"stock": 10**9, "age": 10**6}}, "1,000,000,000,000,000 states"),
    ],
)
def test_too_much_is_refused_with_its_size_before_it_is_allocated(make_step, options, message):
    tracemalloc.start()
    try:
        with pytest.raises(tp.TSMDPError, match=message):
            family(make_step, **options)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_a_fault_in_the_priors_far_tail_is_named_where_it_strikes():
    mdp = family(lambda p: lambda: ({"stock": -sample("x", dist.Bernoulli(0.5 * (p > 1 - 1e-9)))}, 0))
    with pytest.raises(tp.TSMDPError, match="at theta=1, .* leads to stock=-1"):
        mdp.at(theta=1 - 1e-10)


def test_a_refused_model_leaves_numpyros_handlers_as_they_were():
    with pytest.raises(tp.TSMDPError):
        family(lambda p: lambda: ({}, sample("x", dist.Normal(p))))
    assert numpyro.handlers.seed(lambda: sample("x", dist.Normal()), 0)().shape == ()
