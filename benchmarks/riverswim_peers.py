"""Our UCRL2 and PSRL beside statisticalRL's, on RiverSwim at t = 50,000.

Ours are told the rewards and each row's possible successors, and theirs are told neither. To show that this is
the whole difference, both are also run half way: ours without the successors, and theirs with the rewards.

statisticalRL pins an old NumPy, so it runs in a Python of its own:

    python -m venv peers && peers/bin/pip install statisticalrl-learners statisticalrl-environments
    python benchmarks/riverswim_peers.py peers/bin/python
"""

import bisect
import contextlib
import importlib
import io
import json
import subprocess
import sys

import numpy as np

HORIZON, PEER_SEEDS, OUR_SEEDS = 50_000, 10, 40


def peer_earnings(name: str, told: bool, probs: np.ndarray, rewards: np.ndarray, seed: int) -> float:
    base = getattr(importlib.import_module(f"statisticalrl_learners.MDPs_discrete.{name}"), name)

    class Told(base):
        def EVI(self, r_estimate, *rest, **options):  # UCRL2's planner
            self.r_distances[:] = 0
            super().EVI(rewards, *rest, **options)

        def VI(self, **options):  # PSRL's planner
            self.r_sampled[:] = rewards
            super().VI(**options)

    np.random.seed(seed)
    learner, thresholds, state, earned = (
        (Told if told else base)(*rewards.shape, 0.05),
        probs.cumsum(-1).tolist(),
        0,
        0.0,
    )
    with contextlib.redirect_stdout(io.StringIO()):
        learner.reset(state)
        for number in np.random.default_rng(seed).random(HORIZON).tolist():
            action = learner.play(state)
            following = bisect.bisect(thresholds[state][action], number)
            learner.update(state, action, rewards[state, action], following)
            earned, state = earned + rewards[state, action], following
    return earned


def main(peer_python: str) -> None:
    import tsmdp_ppl as tp
    from tsmdp_ppl import models

    def show(label: str, regrets: np.ndarray) -> None:
        print(
            f"  {label:46}{regrets.mean():8,.0f} +- {regrets.std(ddof=1) / np.sqrt(len(regrets)):,.0f}",
            flush=True,
        )

    for states, prize in [(6, 1.0), (25, 0.99)]:
        mdp = models.riverswim(states, prize)
        truth, probs = mdp.at(move=[0.05, 0.55, 0.4]), np.zeros((states, 2, states))
        np.add.at(probs, (*np.indices(truth.probs.shape)[:2], truth.next_states), truth.probs)
        unstructured, best = models.tabular(truth.rewards), HORIZON * tp.solve(truth).gain
        print(f"{states} states: mean regret +- its standard error")
        for kind in (tp.UCRL2, tp.PSRL):
            name = kind.__name__
            for label, learner in [("", kind(mdp)), (", no successors", kind(unstructured, epochs="visits"))]:
                show(
                    f"our {name}{label}",
                    tp.simulate(learner, truth, horizon=HORIZON, seeds=OUR_SEEDS).regret[:, -1].values,
                )
            for label, told in [(", told the rewards", True), ("", False)]:
                job = json.dumps([name, told, probs.tolist(), truth.rewards.tolist()])
                earned = json.loads(subprocess.check_output([peer_python, __file__], input=job, text=True))
                show(f"statisticalRL's {name}{label}", best - np.array(earned))
    runs = tp.simulate(tp.TSMDP(mdp), truth, horizon=HORIZON, seeds=OUR_SEEDS)
    gaps = runs.gap_regret[:, -1].values
    print(
        f"TSMDP by NUTS, 25 states: gap regret {gaps.mean():.1f} +- {gaps.std(ddof=1) / np.sqrt(OUR_SEEDS):.1f}"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        main(sys.argv[1])
    else:
        learner_name, is_told, *tables = json.load(sys.stdin)
        print(
            json.dumps(
                [peer_earnings(learner_name, is_told, *map(np.array, tables), s) for s in range(PEER_SEEDS)]
            )
        )
