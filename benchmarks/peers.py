"""Other packages on our work. Each runs in a virtual environment of its own, made under .peers/ on first use.

`ask` starts this file in that environment, so the file imports nothing but NumPy until a job needs it.
"""

import bisect
import contextlib
import importlib
import io
import json
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import Any

import numpy as np

_HOME = Path(__file__).resolve().parent.parent / ".peers"
_PACKAGES = {
    "learn": ["statisticalrl-learners==2.2507", "statisticalrl-environments==2.2507"],
    "plan": ["pymdptoolbox==4.0b3", "mdpsolver==0.10.2", "scipy"],
}
PLANNERS = ["pymdptoolbox", "mdpsolver vi", "mdpsolver mpi", "mdpsolver pi"]


def ask(job: str, **arguments: Any) -> Any:
    """The result of `learn` or `plan` in the peers' environment."""
    home = _HOME / job
    python = home / "bin" / "python"
    if not (home / "installed").exists():
        venv.create(home, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES[job]], check=True)
        (home / "installed").touch()
    request = json.dumps(arguments, default=np.ndarray.tolist)
    # mdpsolver prints from C++, so the answer is the last line.
    return json.loads(
        subprocess.check_output(
            [python, "-W", "ignore", __file__, job], input=request, text=True
        ).splitlines()[-1]
    )


def dense(mdp: Any) -> np.ndarray:
    """An MDP's kernel as [S, A, S]."""
    probs = np.zeros((mdp.num_states, mdp.num_actions, mdp.num_states))
    np.add.at(probs, (*np.indices(mdp.probs.shape)[:2], mdp.next_states), mdp.probs)
    return probs


def learn(name: str, told: bool, probs: Any, rewards: Any, horizon: int, seeds: int) -> dict[str, Any]:
    """statisticalRL's learner on a dense MDP: each seed's total reward and seconds.

    The environment is a table lookup, which is cheaper than statisticalRL's own. `told` gives it the rewards.
    """
    base = getattr(importlib.import_module(f"statisticalrl_learners.MDPs_discrete.{name}"), name)
    table, thresholds = np.array(rewards), np.cumsum(probs, axis=-1).tolist()

    class Told(base):
        def EVI(self, r_estimate: Any, *rest: Any, **options: Any) -> None:  # UCRL2's planner
            self.r_distances[:] = 0
            super().EVI(table, *rest, **options)

        def VI(self, **options: Any) -> None:  # PSRL's planner
            self.r_sampled[:] = table
            super().VI(**options)

    earnings, seconds = [], []
    for seed in range(seeds):
        began = time.perf_counter()
        np.random.seed(seed)
        learner, state, earned = (Told if told else base)(*table.shape, 0.05), 0, 0.0
        learner.reset(state)
        for number in np.random.default_rng(seed).random(horizon).tolist():
            action = learner.play(state)
            following = bisect.bisect(thresholds[state][action], number)
            learner.update(state, action, rewards[state][action], following)
            earned, state = earned + rewards[state][action], following
        earnings.append(earned)
        seconds.append(time.perf_counter() - began)
    return {"earnings": earnings, "seconds": seconds}


def plan(name: str, tolerance: float, kernels: Any, next_states: Any, rewards: Any) -> dict[str, Any]:
    """One of PLANNERS on each sparse kernel `[S, A, K]`: the policies, and the seconds spent solving alone."""
    from scipy.sparse import csr_matrix

    policies, seconds, columns = [], 0.0, np.array(next_states)
    states, actions, slots = columns.shape
    rows = np.repeat(np.arange(states), slots)
    for kernel in np.array(kernels):
        matrices = [
            csr_matrix(
                (kernel[:, action].ravel(), (rows, columns[:, action].ravel())), shape=(states, states)
            )
            for action in range(actions)
        ]
        solver = _pymdptoolbox if name == "pymdptoolbox" else _mdpsolver
        policy, spent = solver(matrices, rewards, tolerance, name.split()[-1])
        policies.append([int(action) for action in policy])
        seconds += spent
    return {"policies": policies, "seconds": seconds}


def _pymdptoolbox(matrices: list[Any], rewards: Any, tolerance: float, _: str) -> tuple[Any, float]:
    from mdptoolbox.mdp import RelativeValueIteration

    solver = RelativeValueIteration(matrices, np.array(rewards), epsilon=tolerance, max_iter=10**7)
    began = time.perf_counter()
    solver.run()
    return solver.policy, time.perf_counter() - began


def _mdpsolver(matrices: list[Any], rewards: Any, tolerance: float, algorithm: str) -> tuple[Any, float]:
    import mdpsolver

    def by_row(part: str) -> list[Any]:
        split = [np.split(getattr(matrix, part), matrix.indptr[1:-1]) for matrix in matrices]
        return [[row.tolist() for row in rows] for rows in zip(*split, strict=True)]

    solver = mdpsolver.model()
    solver.mdp(rewards=rewards, tranMatProbs=by_row("data"), tranMatColumns=by_row("indices"))
    began = time.perf_counter()
    solver.solve(algorithm=algorithm, tolerance=tolerance, criterion="average", parallel=False)
    seconds = time.perf_counter() - began
    return solver.getPolicy(), seconds


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()):
        answer = {"learn": learn, "plan": plan}[sys.argv[1]](**json.load(sys.stdin))
    print(f"\n{json.dumps(answer)}")
