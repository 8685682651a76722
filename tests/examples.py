"""Small models whose posteriors are known."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import tsmdp_ppl as tp


def one_row(row, J):
    """Every state has one action, which moves by `row`."""
    numpyro.deterministic("reward", jnp.arange(len(row))[:, None] * 1.0)
    numpyro.sample("J", tp.Transitions(jnp.tile(jnp.asarray(row), (len(row), 1, 1))), obs=J)


def row_counts(*counts):
    """Counts for `one_row`, all from state 0."""
    table = np.zeros((len(counts), 1, len(counts)), dtype=np.int64)
    table[0, 0] = counts
    return table


def gapped_row(J=None):
    theta = numpyro.sample("theta", dist.Uniform(0, 1))
    one_row([theta, 0.0, 1 - theta], J)


def two_coins(J=None):
    theta = jnp.array([0.2, 0.8])[numpyro.sample("high", dist.Bernoulli(0.5))]
    one_row([theta, 1 - theta], J)


def machine(J=None):
    wear = numpyro.sample("wear", dist.Beta(1, 1))
    run = jnp.array([[1 - wear, wear], [0.0, 1.0]])
    repair = jnp.array([[1.0, 0.0], [1.0, 0.0]])
    numpyro.deterministic("reward", jnp.array([[1.0, -1.0], [0.2, -1.0]]))
    numpyro.sample("J", tp.Transitions(jnp.stack([run, repair], axis=1)), obs=J)


def two_modes(J=None):
    """Action 0 shows only theta squared. Action 1 shows its sign, faintly, and pays theta."""
    theta = numpyro.sample("theta", dist.Uniform(-1, 1))
    up = jnp.array([theta**2, 0.5 + 0.1 * theta])
    numpyro.deterministic("reward", jnp.tile(jnp.array([0.0, theta]), (2, 1)))
    numpyro.sample("J", tp.Transitions(jnp.tile(jnp.stack([1 - up, up], axis=-1), (2, 1, 1))), obs=J)


def hierarchy(J=None, centred=False):
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    with numpyro.plate("actions", 6):
        effects = numpyro.sample("effects", dist.Normal(0, spread if centred else 1))
    chance = jax.nn.sigmoid(effects if centred else spread * effects)
    numpyro.deterministic("reward", jnp.zeros((2, 6)))
    numpyro.sample("J", tp.Transitions(jnp.tile(jnp.stack([chance, 1 - chance], axis=-1), (2, 1, 1))), obs=J)


def rollout(mdp, policy, steps, rng, state=0):
    """The states, actions and next states of one trajectory."""
    states, thresholds = [state], mdp.probs.cumsum(axis=-1)
    for number in rng.random(steps):
        row = states[-1], policy[states[-1]]
        states.append(mdp.next_states[row][thresholds[row].searchsorted(number)])
    return states[:-1], np.asarray(policy)[states[:-1]], states[1:]


def drive(agent, mdp, noise, state=0):
    """Let an agent control `mdp`, one step for each uniform number. Gives its actions and the last state."""
    actions = []
    for number in noise:
        actions.append(agent.act(state))
        row = state, actions[-1]
        state = int(mdp.next_states[row][mdp.probs[row].cumsum().searchsorted(number)])
        agent.observe(*row, state)
    return actions, state


def listed_family(probs, rewards, **options):
    """A finite family with a uniform prior over the kernels `probs[M, S, A, S]`."""
    probs, rewards = np.array(probs, dtype=float), np.broadcast_to(rewards, np.shape(probs)[:3]) * 1.0

    def model(J=None):
        which = numpyro.sample("which", dist.Categorical(logits=jnp.zeros(len(probs))))
        numpyro.deterministic("reward", jnp.asarray(rewards)[which])
        numpyro.sample("J", tp.Transitions(jnp.asarray(probs)[which]), obs=J)

    return tp.ParametricMDP(model, **options)


def two_state_family(parameters):
    """`listed_family` for rows of (up[0], up[1], down[0], down[1])."""
    up, down = np.split(np.array(parameters), 2, axis=1)
    probs = np.stack([np.stack([1 - up, up], axis=-1), np.stack([down, 1 - down], axis=-1)], axis=1)
    return listed_family(probs, [[0, 0], [1, 1]])


def step_queue(J=None):
    """The paper's queue, as one step."""
    theta = numpyro.sample("theta", dist.Uniform(0.05, 0.95))

    def step(length, server):
        served = numpyro.sample("served", dist.Bernoulli(jnp.array([0.3, 0.8])[server] * (length > 0)))
        arrived = numpyro.sample("arrived", dist.Bernoulli(theta))
        return {
            "length": jnp.minimum(length - served + arrived, 50)
        }, 10 * served - 4 * server - 0.05 * length

    tp.dynamics(step, states={"length": 51}, actions={"server": ["slow", "fast"]}, obs=J)


def workshop(J=None):
    """Two state variables, one of them text, and an action whose numbers are not its indices."""
    luck = numpyro.sample("luck", dist.Beta(2, 2))

    def step(stock, mood, effort):
        made = numpyro.sample("made", dist.Bernoulli(luck * effort / 2))
        sold = numpyro.sample("sold", dist.Bernoulli(0.5 * (stock > 0)))
        changes = {"stock": jnp.minimum(stock - sold + made, 2), "mood": effort == 2}
        return changes, 3 * sold - 0.3 * effort - 0.1 * mood

    states = {"stock": 3, "mood": ["calm", "$tired$"]}
    tp.dynamics(step, states=states, actions={"effort": [1, 2]}, obs=J)


def centre(J=None, T=None):
    """An M/M/c queue with room for six, in continuous time."""
    calls, talk = numpyro.sample("calls", dist.Gamma(2, 1.0)), numpyro.sample("talk", dist.Gamma(3, 2.0))

    def events(waiting, staff):
        arrival = calls * (waiting < 6), {"waiting": waiting + 1}
        return [
            arrival,
            (talk * jnp.minimum(waiting, staff), {"waiting": waiting - 1}),
        ], -2 * staff - 3 * waiting

    tp.jumps(events, states={"waiting": 7}, actions={"staff": [1, 2, 3]}, obs=J, times=T)


@dataclasses.dataclass(frozen=True)
class Stubborn(tp.Learner):
    action: int = 0

    def start(self):
        return ()

    def begin_epoch(self, state, history, key):
        return state, jnp.full(self.mdp.num_states, self.action)


def anywhere(J=None):
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((3, 1, 3))).to_event(2))
    numpyro.deterministic("reward", jnp.zeros((3, 1)))
    numpyro.sample("J", tp.Transitions(rows), obs=J)


def moves(log):
    return {f"{s + 1}{n + 1}": log.counts[s, 0, n] for s, _, n in np.argwhere(log.counts)}
