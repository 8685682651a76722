"""What a run's learner drew and chose in each epoch, noted as the run is watched."""

from typing import Any

import jax
import numpy as np

from tsmdp_ppl._learners.drawing import Drawn
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._planning.members import Plan
from tsmdp_ppl._run.loop import Run
from tsmdp_ppl._sampling.nuts import Chain
from tsmdp_ppl._sampling.sampler import values_of
from tsmdp_ppl._util.checks import require_memory
from tsmdp_ppl._util.flow import nodes

_NUMBERS_IN_A_NOTE = 100


class EpochNotes:
    def __init__(self) -> None:
        self.starts: list[int] = []
        self._chosen: list[int] = []
        self._policies: dict[bytes, tuple[int, np.ndarray]] = {}
        self._draws: list[Any] = []
        self._numbers: list[dict[str, Any]] = []
        self._divergences = 0

    def see(self, run: Run) -> None:
        agent = run.agent
        if int(agent.clock.epochs) == len(self.starts):
            return
        if len(self.starts) % 64 == 0:
            size = (len(self.starts) + 64) * (2 * agent.policy.size + _NUMBERS_IN_A_NOTE)
            require_memory(size, f"replaying over {len(self.starts):,} epochs", "use a shorter horizon")
        policy = np.array(agent.policy)
        self.starts.append(int(agent.clock.time) - int(agent.clock.length))
        self._chosen.append(self._policies.setdefault(policy.tobytes(), (len(self._policies), policy))[0])
        numbers: dict[str, Any] = {}
        # Another learner's last draw need not be the one that it plays.
        if isinstance(agent.memory, Drawn):
            self._draws.append(jax.tree.map(np.array, agent.memory.sampler.last))
        if len(plans := nodes(agent.memory, Plan)) == 1 and not plans[0].gain.ndim:
            numbers |= {"planned": plans[0].gain, "verified": plans[0].verified}
        if len(chains := nodes(agent.memory, Chain)) == 1 and not chains[0].step_size.ndim:
            numbers |= self._statistics(chains[0])
        self._numbers.append({name: np.asarray(value).item() for name, value in numbers.items()})

    def _statistics(self, chain: Chain) -> dict[str, Any]:
        """Under ArviZ's names: those of the epoch's last transition, and whether any of them diverged."""
        before, self._divergences, last = self._divergences, int(chain.health.divergences), chain.last
        return {
            "lp": -float(last.potential),
            "energy": last.energy,
            "diverging": self._divergences > before,
            "n_steps": last.leapfrogs,
            "acceptance_rate": last.acceptance,
            "step_size": chain.step_size,
        }

    def policies(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct ones in the order of their first use, and which of them each epoch played."""
        return np.stack([policy for _, policy in self._policies.values()]), np.array(self._chosen)

    def draws(self, family: Family) -> dict[str, np.ndarray]:
        if not self._draws:
            return {}
        stacked: Point | np.ndarray = jax.tree.map(lambda *parts: np.stack(parts), *self._draws)
        return values_of(family, stacked)

    def numbers(self) -> dict[str, np.ndarray]:
        return {name: np.array([one[name] for one in self._numbers]) for name in self._numbers[0]}
