"""Epochs per second on the queue: the compiled loop against a loop that calls `MCMC.run` each epoch.

Both draw by NUTS, plan for the draw, and play the epoch, on one thread. Run: python benchmarks/epoch_rate.py
"""

import time

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

import tsmdp_ppl as tp
from tsmdp_ppl import models


def mcmc_loop_rate(mdp: tp.ParametricMDP, truth: tp.MDP, epochs: int = 12) -> float:
    """The obvious implementation, with its first two epochs left out of the timing."""
    mcmc = MCMC(NUTS(mdp.model), num_warmup=100, num_samples=1, progress_bar=False, jit_model_args=True)
    rng, counts, state, ends = np.random.default_rng(0), mdp.counts([], [], []), mdp.start_state, []
    for epoch in range(2 + epochs):
        with jax.enable_x64(True):
            mcmc.run(jax.random.key(epoch), J=counts)
            theta = float(mcmc.get_samples()["theta"][0])
        policy = tp.solve(mdp.at(theta=theta)).policy
        for _ in range(100):
            action = policy[state]
            successor = rng.choice(truth.next_states[state, action], p=truth.probs[state, action])
            counts, state = counts + mdp.counts(state, action, successor), successor
            if state == mdp.start_state:
                break
        ends.append(time.perf_counter())
    return epochs / (ends[-1] - ends[1])


def main() -> None:
    mdp = models.queue()
    learner, truth = tp.TSMDP(mdp), mdp.at(theta=0.4)
    began = time.perf_counter()
    tp.simulate(learner, truth, horizon=1, seeds=1)
    compiled = time.perf_counter()
    runs = tp.simulate(learner, truth, horizon=100_000, seeds=10, workers=1)
    ours = int(runs["epochs"].sel(time=100_000).sum()) / (time.perf_counter() - compiled)
    theirs = mcmc_loop_rate(mdp, truth)
    print(f"JAX {jax.__version__}")
    print(f"compiled loop        {ours:10,.0f} epochs/s, after {compiled - began:.1f} s of compiling")
    print(f"MCMC.run each epoch  {theirs:10,.2f} epochs/s")
    print(f"ratio                {ours / theirs:10,.0f}")


if __name__ == "__main__":
    main()
