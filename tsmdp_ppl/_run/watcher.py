"""What a run drew, chose and did, noted as it is played."""

from typing import Any

import numpy as np

from tsmdp_ppl._algorithm import Run
from tsmdp_ppl._jax.blocks import unpack
from tsmdp_ppl._jax.trees import picked, stacked, to_numpy
from tsmdp_ppl._learners.strategy import Draw
from tsmdp_ppl._planning.graph import Plan
from tsmdp_ppl._run.simulator import NOISE_STEPS
from tsmdp_ppl._sampling.health import arviz_statistics
from tsmdp_ppl._util.checks import require_memory

_NUMBERS_IN_A_NOTE = 100


class Watcher:
    """Call it with a block before and after each `play`. It follows the block's first run."""

    def __init__(self) -> None:
        self.starts: list[int] = []  # the time at which each epoch began
        self.steps: list[np.ndarray] = []  # tables of `step_numbers`
        self._notes: list[tuple[Plan, Draw]] = []

    def __call__(self, before: Run, after: Run) -> None:
        clock = picked(unpack(before.clock), 0)
        if clock.ended:
            note = to_numpy(picked((unpack(before.plan), unpack(before.drawn)), 0))
            if len(self.starts) % 64 == 0:
                size = (len(self.starts) + 64) * (2 * note[0].policy.size + _NUMBERS_IN_A_NOTE)
                require_memory(size, f"replaying over {len(self.starts):,} epochs", "use a shorter horizon")
            self.starts.append(int(clock.time))
            self._notes.append(note)
        times = np.arange(clock.time, unpack(after.clock).time[0])
        self.steps.append(unpack(after.position).trail[0, times % NOISE_STEPS])

    def epochs(self) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """Return each epoch's plan, its draw by site, and any statistics of NUTS."""
        plans, (values, info) = stacked(self._notes)
        if info.report is None:
            return plans, values, {}
        # They are those of the epoch's last transition, but for whether any of them diverged.
        diverging = np.diff(info.health.divergences, prepend=0) > 0
        return plans, values, arviz_statistics(info.report._replace(diverged=diverging))
