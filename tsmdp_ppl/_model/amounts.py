"""What a step pays and uses: the reward and each measure, outcome by outcome."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._jax.trees import is_traced


class Amounts(NamedTuple):
    """A quantity's amount in a step is its flow times the step's length, plus its lump for the outcome.

    A step model has an outcome for each value of its noise, or for each event. In any other, they are the slots.
    """

    chances: Any  # [S, A, O]; in continuous time, rates
    flows: dict[str, Any]  # [S, A] by name
    lumps: dict[str, Any]  # by name, a table that broadcasts to [S, A, O]

    @property
    def names(self) -> list[str]:
        return sorted({*self.flows, *self.lumps})

    def including(self, tables: Mapping[str, Any]) -> "Amounts":
        """Add quantities, or replace them. A table with two axes is a flow, and one with three holds lumps."""
        flows, lumps = ({n: own[n] for n in own if n not in tables} for own in (self.flows, self.lumps))
        for name, table in tables.items():
            (flows if table.ndim == 2 else lumps)[name] = table
        return Amounts(self.chances, flows, lumps)

    def mean(self, name: str) -> Any:
        """Return `[S, A]`: the expected amount in a step, or in a unit of time."""
        if name not in self.lumps:
            return self.flows[name]
        xp = jnp if is_traced(self) else np
        lumps = xp.where(self.chances > 0, self.lumps[name], 0.0)
        return self.flows.get(name, 0.0) + (self.chances * lumps).sum(axis=-1)

    def measures(self) -> dict[str, Any]:
        """Return the `mean` of each quantity but the reward."""
        return {name: self.mean(name) for name in self.names if name != "reward"}
