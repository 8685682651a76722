"""The models, learners and experiment behind the files in stored/. Changing one strands its file."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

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


def shelf(law, J=None):
    """A step with capped noise."""
    demand = numpyro.sample("demand", dist.Gamma(3.0, 1.0))

    def step(stock, order):
        held = jnp.minimum(stock + order, 3)
        sold = numpyro.sample("sold", tp.Capped(law(demand), held))
        return {"stock": held - sold}, 3 * sold - order - 0.3 * (held - sold) - held / 10

    tp.dynamics(step, states={"stock": 4}, actions={"order": 3}, obs=J)


def poisson_shelf(J=None):
    shelf(dist.Poisson, J)


def dispersed_shelf(J=None):
    shelf(lambda mean: dist.NegativeBinomial2(mean, 9.0), J)


def desk(J=None, T=None):
    """A queue in continuous time."""
    arrival = numpyro.sample("arrival", dist.Gamma(2.0, 1.0))

    def events(waiting, fast):
        arrive = arrival * (waiting < 2), {"waiting": jnp.minimum(waiting + 1, 2)}
        leave = (1.0 + fast) * (waiting > 0), {"waiting": jnp.maximum(waiting - 1, 0)}, 2.0
        return [arrive, leave], -0.5 * waiting - 1.2 * fast

    tp.jumps(events, states={"waiting": 3}, actions={"fast": 2}, obs=J, times=T)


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


def on_demands(model, criterion):
    return tp.ParametricMDP(model, criterion=criterion).on_grid(demand=[0.3, 0.6, 1.0, 1.4, 3.0])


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
        "discounted": (functools.partial(on_demands, poisson_shelf, tp.Discounted(0.9)), {"demand": 1.0}),
        "episodic": (functools.partial(on_demands, dispersed_shelf, tp.Episodes(6)), {"demand": 1.0}),
        "timed": (lambda: tp.ParametricMDP(desk).on_grid(arrival=[0.2, 1.0, 4.0]), {"arrival": 1.0}),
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

# These have no file of version 1.
LATER_AGENTS = {
    "tsmdp_discounted_step": ("discounted", tp.TSMDP),
    "tsmdp_episodic_step": ("episodic", tp.TSMDP),
    "tsmdp_timed": ("timed", tp.TSMDP),
    "tsmdp_half_life": ("shop grid", functools.partial(tp.TSMDP, half_life=15)),
}


def learner_and_truth(name):
    model, make = (AGENTS | LATER_AGENTS)[name]
    mdp, truth = family(model)
    return make(mdp), truth


def play(agent, truth, steps, seed, state=0):
    """The agent's actions, and the last state."""
    rng, actions = np.random.default_rng(seed), []
    for move, luck in rng.random((steps, 2)):
        actions.append(agent.act(state))
        row = state, actions[-1]
        state = int(truth.next_states[row][truth.probs[row].cumsum().searchsorted(move)])
        reward = None if agent.rewards is None else float(luck < truth.rewards[row])
        duration = None if truth.rates is None else -np.log(luck) / truth.rates[row]
        agent.observe(*row, state, reward, duration=duration)
        state = truth.start_state if agent.stage == 0 else state
    return actions, state


def kiosk(J=None):
    demand = numpyro.sample("demand", dist.Gamma(2.0, 1.0))

    def step(stock, order):
        sold = jnp.minimum(numpyro.sample("wanted", tp.Capped(dist.Poisson(demand), 4)), stock + order)
        return {"stock": jnp.minimum(stock + order - sold, 1)}, 2 * numpyro.deterministic(
            "sold", sold
        ) - order

    tp.dynamics(step, states={"stock": 2}, actions={"order": 4}, observed=["sold"], obs=J)


def with_spans():
    """A learner, and a log with a whole step, a partly seen one, a longer one and one that has not ended."""
    mdp = tp.ParametricMDP(kiosk).on_grid(demand=[1.0, 2.0, 3.0])
    rows = {"day": [1, 2, 3, 6], "stock": [0, 1, 1, 0], "order": [3, 3, 2, 2], "sold": [1, None, 1, 1]}
    return tp.TSMDP(mdp, half_life=50), tp.Log(pd.DataFrame(rows), mdp, period=1, idle=0)


def experiment(seeds):
    task = {"model": "two_state", "grid": {"up": [0.4, 0.7], "down": [0.2, 0.5]}}
    learners = [{"name": "tsmdp"}, {"name": Curious, "options": {"epochs": 7}}]
    return {"horizon": 20, "seeds": seeds, "tasks": [task], "learners": learners}


def experiment_with_defaults(seeds):
    """Two learners that name no epoch rule, beside one that does, with truths from another model and a delay."""
    task = {"model": family("grid")[0], "label": "grid", "truth_model": "two_state", "delay": 2}
    learners = [
        {"name": "tsmdp"},
        {"name": "tsmdp", "options": {"epochs": "balanced"}},
        {"name": "certainty-equivalence", "label": "greedy"},
    ]
    return {"horizon": 60, "seeds": seeds, "tasks": [task], "learners": learners}


def coins(size, centred, J=None):
    """A hierarchy over the chances of some coins."""
    spread = numpyro.sample("spread", dist.LogNormal(0.0, 0.3))
    effects = numpyro.sample("effects", dist.Normal(0, spread if centred else 1).expand([size]).to_event(1))
    chance = jax.nn.sigmoid(effects if centred else spread * effects)
    numpyro.deterministic("reward", jnp.tile(chance, (2, 1)))
    numpyro.sample("J", tp.Transitions(jnp.tile(jnp.stack([1 - chance, chance], -1), (2, 1, 1))), obs=J)


def coin_learner(kind):
    size, centred = {"centred": (3, True), "many": (66, False)}[kind]
    return tp.TSMDP(tp.ParametricMDP(functools.partial(coins, size, centred), name=kind))


@dataclasses.dataclass(frozen=True)
class KeepsItsPlan(tp.Learner):
    """A user's learner with a whole plan in its state."""

    def start(self):
        return tp.Sampler(self.mdp).start(), self.mdp.plan({"demand": 1.0})

    def begin_epoch(self, state, history, key):
        sampler, values = tp.Sampler(self.mdp).draw(state[0], history, key)
        plan = self.mdp.plan(values, guess=state[1].policy)
        return (sampler, plan), plan
