"""The models, learners and experiment behind the files in stored/. Changing one strands its file."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import tsmdp_ppl as tp
from tsmdp_ppl import models


def shop(J=None, R=None):
    """A discrete site, a continuous one, and observed rewards."""
    busy = numpyro.sample("busy", dist.Bernoulli(0.5))
    up = numpyro.sample("up", dist.Beta(2, 2)) * jnp.array([0.5, 1.0])
    pays = jnp.array([[0.1, 0.05], [0.5, 0.4]]) * (1 + 0.5 * busy)
    numpyro.deterministic("reward", pays)
    numpyro.sample("J", tp.Transitions(jnp.tile(jnp.stack([1 - up, up], axis=-1), (2, 1, 1))), obs=J)
    numpyro.sample("R", tp.Rewards(dist.Bernoulli(pays)), obs=R)


def fading(tries):
    return 1 / (1 + tries)


@dataclasses.dataclass(frozen=True)
class Curious(tp.Learner):
    """A user's learner, with a state of its own, and an array and a function as options."""

    tastes: np.ndarray = dataclasses.field(default_factory=lambda: np.array([1.0, 1.5]))
    interest: object = fading

    def start(self):
        return {"tries": jnp.zeros(self.mdp.allowed.shape)}

    def observe(self, state, step):
        return {"tries": state["tries"].at[step.state, step.action].add(1)}

    def begin_epoch(self, state, history, key):
        noise = jax.random.uniform(key, state["tries"].shape)
        return state, (self.tastes * self.interest(state["tries"]) * noise).argmax(axis=1)


@functools.cache
def family(name):
    """A family and a truth."""
    two_state = {"up": [0.7, 0.4], "down": [0.2, 0.5]}
    build, truth = {
        "continuous": (models.two_state, two_state),
        "grid": (lambda: family("continuous")[0].on_grid(up=[0.4, 0.7], down=[0.2, 0.5]), two_state),
        "inventory": (lambda: models.inventory().on_grid(demand=[1.0, 2.0, 3.0, 5.0]), {"demand": 2.0}),
        "shop": (lambda: tp.ParametricMDP(shop), {"busy": 1, "up": 0.6}),
        "shop grid": (lambda: family("shop")[0].on_grid(up=[0.3, 0.6, 0.9]), {"busy": 1, "up": 0.6}),
    }[name]
    mdp = build()
    return mdp, mdp.at(**truth)


AGENTS = {
    "tsmdp_exact": ("grid", tp.TSMDP),
    "tsmdp_exact_rewards": ("shop grid", tp.TSMDP),
    "tsmdp_nuts": ("continuous", tp.TSMDP),
    "tsmdp_nuts_rewards": ("shop", functools.partial(tp.TSMDP, epochs="tsde", sweeps=3)),
    "certainty_exact": ("grid", tp.CertaintyEquivalence),
    "certainty_continuous": ("continuous", tp.CertaintyEquivalence),
    "psrl": ("grid", tp.PSRL),
    "psrl_told": ("inventory", lambda mdp: tp.PSRL(mdp, rewards=family("inventory")[1].rewards)),
    "ucrl2": ("grid", functools.partial(tp.UCRL2, scale=0.1)),
    "policy_ucb": ("grid", tp.PolicyUCB),
    "users": ("grid", functools.partial(Curious, epochs=7)),
}


def learner_and_truth(name):
    mdp, truth = family(AGENTS[name][0])
    return AGENTS[name][1](mdp), truth


def play(agent, truth, steps, seed, state=0):
    """The agent's actions, and the last state."""
    rng, actions = np.random.default_rng(seed), []
    for move, luck in rng.random((steps, 2)):
        actions.append(agent.act(state))
        row = state, actions[-1]
        state = int(truth.next_states[row][truth.probs[row].cumsum().searchsorted(move)])
        agent.observe(*row, state, None if agent.rewards is None else float(luck < truth.rewards[row]))
    return actions, state


def experiment(seeds):
    task = {"model": "two_state", "grid": {"up": [0.4, 0.7], "down": [0.2, 0.5]}}
    learners = [{"name": "tsmdp"}, {"name": Curious, "options": {"epochs": 7}}]
    return {"horizon": 20, "seeds": seeds, "tasks": [task], "learners": learners}
