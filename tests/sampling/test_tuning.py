"""The choice of a step size."""

import jax
import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._jax.numpyro_parts import nuts_transition
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._sampling.tuning import first_tuning, next_step


@float64
def test_no_step_size_takes_a_chain_round_and_round_a_gaussian_of_many_coordinates():
    size, adapted = 200, np.geomspace(0.15, 0.6, 200)

    def turns(step_size, key):
        start_key, key = jax.random.split(key)
        start = jax.random.normal(start_key, (size,))
        end = nuts_transition(lambda x: x @ x / 2, (start, start @ start / 2, start), step_size, 10, key)
        return end.leapfrogs * jnp.arcsin(step_size / 2) / np.pi

    used = jax.vmap(lambda step: next_step(first_tuning(size, 2)._replace(step_size=step)))(adapted)
    keys = jax.random.split(jax.random.key(0), len(adapted))
    without, found = (jax.jit(jax.vmap(turns))(steps, keys) for steps in (adapted, used))
    assert without.max() > 4
    assert found.max() < 1
    assert np.all((used <= adapted) & (used > 0.7 * adapted))
