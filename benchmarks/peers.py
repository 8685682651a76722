"""Other packages on our work. Each runs in a virtual environment of its own, made under .peers/ on first use.

`ask` starts this file in that environment, so the file imports nothing but NumPy until a job needs it.
"""

import bisect
import importlib
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from typing import Any

import numpy as np

_HOME = Path(__file__).resolve().parent.parent / ".peers"
_PACKAGES = {
    # statisticalRL pins a NumPy that does not build on Python 3.13, and its learners run on any.
    "learn": [["numpy", "scipy"], ["--no-deps", "statisticalrl-learners==2.2507"]],
    "plan": [["pymdptoolbox==4.0b3", "mdpsolver==0.10.2", "scipy"]],
    # mdpax's own requirements would bring CUDA.
    "discount": [
        [
            "quantecon",
            "mdpsolver==0.10.2",
            "jax",
            "chex",
            "jaxtyping",
            "loguru",
            "hydra-core",
            "orbax-checkpoint",
        ],
        ["--no-deps", "mdpax"],
    ],
}
PLANNERS = ["pymdptoolbox", "mdpsolver vi", "mdpsolver mpi", "mdpsolver pi"]
# mdpsolver's "gs" is its Gauss-Seidel update.
DISCOUNTERS = [
    "QuantEcon mpi",
    "mdpsolver mpi",
    "mdpsolver mpi gs",
    "mdpsolver vi",
    "mdpsolver vi gs",
    "mdpsolver pi",
    "mdpsolver pi gs",
    "QuantEcon vi",
    "QuantEcon pi",
    "mdpax vi",
]


def ask(job: str, **arguments: Any) -> Any:
    """Return the result of the function `job` in the peers' environment, or None if it ran out of time."""
    home = _HOME / job
    python = home / "bin" / "python"
    if not (home / "installed").exists():
        venv.create(home, with_pip=True, clear=True)
        for packages in _PACKAGES[job]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (home / "installed").touch()
    with tempfile.TemporaryDirectory() as folder:
        # Arrays go as plain ones, since the peers' environment cannot import our subclasses.
        plain = {
            name: np.asarray(own) if isinstance(own, np.ndarray) else own for name, own in arguments.items()
        }
        (file := Path(folder, "job")).write_bytes(pickle.dumps(plain))
        done = subprocess.run([python, "-W", "ignore", __file__, job, file], stdout=subprocess.DEVNULL)
        if done.returncode == -signal.SIGALRM:
            return None
        done.check_returncode()
        return pickle.loads(file.read_bytes())


def dense(mdp: Any) -> np.ndarray:
    """An MDP's kernel as [S, A, S]."""
    probs = np.zeros((mdp.num_states, mdp.num_actions, mdp.num_states))
    np.add.at(probs, (*np.indices(mdp.probs.shape)[:2], mdp.next_states), mdp.probs)
    return probs


def learn(
    name: str, told: bool, probs: Any, rewards: Any, horizon: int, seeds: int, as_published: bool = True
) -> dict[str, Any]:
    """statisticalRL's learner on a dense MDP: each seed's total reward and seconds.

    The environment is a table lookup, which is cheaper than statisticalRL's own. `told` gives it the rewards.
    """
    np.infty = np.inf  # which UCRL3 uses, and NumPy 2 no longer has
    module = importlib.import_module(f"statisticalrl_learners.MDPs_discrete.{name.replace('IMED', 'IMED_')}")
    base = getattr(module, name)
    if name == "KLUCRL" and as_published:
        # Its search for the multiplier ends at the far end of the range, where there is no optimism.
        module.search_up = module.search_down
    table, rewards, thresholds = rewards, rewards.tolist(), np.cumsum(probs, axis=-1).tolist()

    kind = _told(name, base, table, as_published) if told else base
    earnings, seconds = [], []
    for seed in range(seeds):
        began = time.perf_counter()
        np.random.seed(seed)
        learner, state, earned = kind(*table.shape, *[0.05] * (name != "IMEDRL")), 0, 0.0
        learner.reset(state)
        for number in np.random.default_rng(seed).random(horizon).tolist():
            action = learner.play(state)
            following = bisect.bisect(thresholds[state][action], number)
            learner.update(state, action, rewards[state][action], following)
            earned, state = earned + rewards[state][action], following
        earnings.append(earned)
        seconds.append(time.perf_counter() - began)
    return {"earnings": earnings, "seconds": seconds}


def _told(name: str, base: type, table: np.ndarray, as_published: bool) -> type:
    """statisticalRL's class, told the rewards. `as_published` undoes its departures from the papers."""

    class Optimist(base):
        def EVI(self, r_estimate: Any, *rest: Any, **options: Any) -> None:
            if name == "UCRL3":
                self.r_upper[:] = table
            else:
                self.r_distances[:] = 0
            super().EVI(table, *rest, **options)

        def compute_ranges(self) -> None:
            """Its UCRL3 trusts a row that has had one successor further than the paper's bounds allow."""
            super().compute_ranges()
            for row in np.ndindex(table.shape) if as_published else ():
                for successor, share in self.p_estimate[row].items():
                    self.p_lower[row][successor] = self.q_lower(share, self.Nk[row], self.deltaSA)

    class Sampler(base):
        def VI(self, **options: Any) -> None:
            self.r_sampled[:] = table
            super().VI(**options)

    class Imed(base):
        def value_iteration(self) -> None:
            self.rewards[:] = table
            super().value_iteration()

        def multinomial_imed(self, state: int) -> None:
            """With an action's own reward as its highest. Its divergence has log(upper bound) added to it."""
            self.rewards_distributions[state] = [{reward: 1} for reward in table[state]]
            potentials, pulls = (
                table[state] + self.transitions[state] @ self.phi,
                self.state_action_pulls[state],
            )
            index = np.log(pulls)
            for action in np.flatnonzero(potentials < potentials.max()):
                self.max_reward, bound = table[state, action], table[state, action] + self.phi.max()
                if bound > potentials.max():
                    super().multinomial_imed(state)
                    index[action] = self.index[action] - as_published * pulls[action] * np.log(bound)
                else:
                    index[action] = np.inf
            self.index = index

    return {"PSRL": Sampler, "IMEDRL": Imed}.get(name, Optimist)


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
    solver.mdp(rewards=rewards.tolist(), tranMatProbs=by_row("data"), tranMatColumns=by_row("indices"))
    began = time.perf_counter()
    solver.solve(algorithm=algorithm, tolerance=tolerance, criterion="average", parallel=False)
    seconds = time.perf_counter() - began
    return solver.getPolicy(), seconds


def discount(
    name: str, tolerance: float, rate: float, kernels: Any, next_states: Any, rewards: Any, patience: float
) -> dict[str, Any]:
    """Do what `plan` does, for one of DISCOUNTERS at the discount `rate`. Each kernel has its own rewards.

    The process ends if a solve takes over `patience` seconds. A quick one is repeated, and its least time counts.
    """
    package, method = name.split(maxsplit=1)
    prepare = {"QuantEcon": _quantecon, "mdpsolver": _discounted_mdpsolver, "mdpax": _mdpax}[package]
    policies, seconds = [], 0.0
    for kernel, table in zip(kernels, rewards, strict=True):
        times: list[float] = []
        while len(times) < 5 and sum(times) < 0.2 / len(kernels):
            # It is built anew each time, since mdpsolver would start from its last answer.
            solve = prepare(kernel, next_states, table, rate, method, tolerance)
            signal.setitimer(signal.ITIMER_REAL, patience)
            began = time.perf_counter()
            policy = solve()
            times.append(time.perf_counter() - began)
            signal.setitimer(signal.ITIMER_REAL, 0)
        seconds += min(times)
        policies.append(np.ravel(policy))
    return {"policies": np.array(policies), "seconds": seconds}


def _rows(kernel: Any, next_states: Any) -> Any:
    """[S x A, S], with no stored zeros."""
    from scipy.sparse import csr_matrix

    states, actions, slots = kernel.shape
    where = np.arange(states * actions).repeat(slots), next_states.ravel()
    matrix = csr_matrix((kernel.ravel(), where), shape=(states * actions, states))
    matrix.eliminate_zeros()
    return matrix


def _quantecon(
    kernel: Any, next_states: Any, rewards: Any, rate: float, method: str, tolerance: float
) -> Any:
    from quantecon.markov import DiscreteDP

    pairs = np.indices(rewards.shape).reshape(2, -1)
    problem = DiscreteDP(rewards.ravel(), _rows(kernel, next_states), rate, *pairs)
    problem.solve("vi", max_iter=1)  # which compiles
    problem.solve("mpi", max_iter=1)
    return lambda: problem.solve(method, epsilon=tolerance, max_iter=10**6).sigma


def _discounted_mdpsolver(
    kernel: Any, next_states: Any, rewards: Any, rate: float, method: str, tolerance: float
) -> Any:
    import mdpsolver

    matrix, actions, solver = _rows(kernel, next_states), rewards.shape[1], mdpsolver.model()

    def nested(part: Any) -> list[Any]:
        rows = [row.tolist() for row in np.split(part, matrix.indptr[1:-1])]
        return [rows[at : at + actions] for at in range(0, len(rows), actions)]

    solver.mdp(
        rate, rewards.tolist(), tranMatProbs=nested(matrix.data), tranMatColumns=nested(matrix.indices)
    )
    algorithm, update, *_ = *method.split(), "standard"
    return lambda: solver.solve(algorithm, tolerance, update, parallel=False) or solver.getPolicy()


def _mdpax(kernel: Any, next_states: Any, rewards: Any, rate: float, _: str, tolerance: float) -> Any:
    import jax
    from mdpax.core.problem import Problem
    from mdpax.solvers.value_iteration import ValueIteration

    jax.config.update("jax_enable_x64", True)
    kernel, next_states, rewards = map(jax.numpy.asarray, (kernel, next_states, rewards))

    class Tables(Problem):
        """A random event is a slot."""

        name = "tables"

        def _construct_state_space(self) -> Any:
            return jax.numpy.arange(kernel.shape[0])

        def _construct_action_space(self) -> Any:
            return jax.numpy.arange(kernel.shape[1])

        def _construct_random_event_space(self) -> Any:
            return jax.numpy.arange(kernel.shape[2])

        def state_to_index(self, state: Any) -> Any:
            return state[0]

        def random_event_probability(self, state: Any, action: Any, event: Any) -> Any:
            return kernel[state[0], action[0], event[0]]

        def transition(self, state: Any, action: Any, event: Any) -> Any:
            return next_states[state[0], action[0], event], rewards[state[0], action[0]]

    solver = ValueIteration(Tables(), gamma=rate, epsilon=tolerance, verbose=0)
    solver.solve(1)  # which compiles

    def solve() -> Any:
        solver.values = 0 * solver.values
        return np.array(solver.solve(10**6).policy)

    return solve


if __name__ == "__main__":
    job, file = {"learn": learn, "plan": plan, "discount": discount}[sys.argv[1]], Path(sys.argv[2])
    file.write_bytes(pickle.dumps(job(**pickle.loads(file.read_bytes()))))
