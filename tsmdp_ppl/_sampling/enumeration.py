"""The posterior over a finite Theta, by enumeration in log space."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.counts import LogCountTerm
from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._evidence.term import Term
from tsmdp_ppl._jax.flow import when
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.trees import pytree, static
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.data import empty_history
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._sampling.base import BaseSampler, Info, SamplerState
from tsmdp_ppl._sampling.variates import draw_index
from tsmdp_ppl._util.errors import Fault

_MAX_TALLIED_SLOTS = 2048
_MAX_KINDS = 24
_ROW = 8


@memoized
def member_laws(family: Family) -> list[Any]:
    """Return the tabulated terms of the evidence, each with a last axis for the M members."""
    found = map_members(family, _laws, family.finite.values, len(family.finite.log_prior))
    return jax.device_put(jax.tree.map(lambda table: np.ascontiguousarray(np.moveaxis(table, 0, -1)), found))


def _laws(layout: Layout, member: Member) -> list[Term]:
    return [term.tabulated() for term in terms.laws(layout, member._replace(probs=tables(layout, member)[0]))]


def log_probs(family: Family) -> np.ndarray:
    """Return `[S, A, K, M]`: the log probability of each slot's successor under each member."""
    return np.asarray(member_laws(family)[0].probs)


def log_likelihoods(laws: Sequence[Term], history: History) -> Array:
    """Return `[M]`: the log likelihood under each member, by some or all of the `member_laws`."""
    if not laws:
        return jnp.zeros(())
    return jax.vmap(terms.log_likelihood, (-1, None))(laws, history.without_spans()) + _of_spans(
        laws, history
    )


def _of_spans(laws: Sequence[Term], history: History) -> Any:
    """The members take turns, since each follows the spans for as long as its own rates need."""
    if history.spans is None:
        return 0.0
    return lax.map(
        lambda own: terms.of_spans(own, history.spans),
        jax.tree.map(lambda table: jnp.moveaxis(table, -1, 0), laws),
    )


@pytree
class Enumeration(BaseSampler):
    """Draws a member by its weight. It holds tables and no model, so all grids of one shape share its programs."""

    weights: "Running | Tallied"
    members: dict[str, Any]  # [M, ...] for each site
    likeliest: bool = static(False)  # whether to take the heaviest member instead, with ties broken at random

    def start(self) -> SamplerState:
        return SamplerState(self.weights.start(), np.array(0), Info(np.array(0)))

    def draw(self, kept: Array, evidence: History, key: Array) -> tuple[Array, Array, Info]:
        kept, log_weights, info = self._weighed(kept, evidence)
        return kept, draw_index(key, log_weights), info

    def advance_by(self, state: SamplerState, evidence: History, keys: Array) -> tuple[SamplerState, Array]:
        """The draws share one reading of the evidence."""
        kept, log_weights, info = self._weighed(state.kept, evidence)
        drawn = jax.vmap(draw_index, (0, None))(keys, log_weights)
        return SamplerState(kept, drawn[-1], state.info.then(info)), drawn

    def _weighed(self, kept: Array, evidence: History) -> tuple[Array, Array, Info]:
        kept, log_weights = self.weights.current(kept, evidence)
        top = log_weights.max()
        fault = ~jnp.isfinite(top) * Fault.NO_POSTERIOR.value
        if evidence.spans is not None:
            fault = jnp.where(jnp.isnan(top), Fault.TOO_MANY_JUMPS.value, fault)
        if self.likeliest:
            log_weights = jnp.where(log_weights >= top - 1e-9, top, -jnp.inf)
        return kept, log_weights, Info(fault)

    def values(self, drawn: Any) -> dict[str, Array]:
        return {site: column[drawn] for site, column in self.members.items()}

    def tables(self, drawn: Array) -> Array:
        """A member's plan is looked up by its index."""
        return drawn

    @property
    def observes(self) -> bool:
        return isinstance(self.weights, Running)

    def observe(self, kept: Array, step: Step) -> Array:
        return self.weights.add_step(kept, step) if isinstance(self.weights, Running) else kept


class Running(NamedTuple):
    """Keeps the M log weights, and adds to each of them at every step.

    One more entry is a checksum of the data that they stand for. Given other data, it works them out afresh.
    """

    log_prior: Any  # [M]
    laws: list[Term]
    marks: History  # the weight of each statistic in the checksum

    def start(self) -> np.ndarray:
        return np.append(np.asarray(self.log_prior), 0.0)

    def add_step(self, kept: Array, step: Step) -> Array:
        changes = terms.increments(step).items()
        mark = sum(jnp.sum(getattr(self.marks, field)[index] * amount) for field, (index, amount) in changes)
        return kept + jnp.append(log_likelihoods(*terms.of_step(self.laws, step)), mark)

    def current(self, kept: Array, history: History) -> tuple[Array, Array]:
        """Return what to keep, and the log weights up to a constant."""
        sums = jax.tree.map(lambda mark, table: jnp.sum(mark * table), self.marks, history.without_spans())
        checksum: Any = sum(jax.tree.leaves(sums))
        if history.spans is not None:
            seen = history.spans.records
            checksum += 2**19 * jnp.sum(
                seen.times * (2 + jnp.cos(seen.state + 0.7 * seen.next_state + seen.length))
            )

        def afresh(_: Array) -> Array:
            return jnp.append(self.log_prior + log_likelihoods(self.laws, history), checksum)

        kept = when(~(jnp.abs(kept[-1] - checksum) <= 1e-13 * jnp.abs(checksum)), afresh, kept)
        return jnp.append(kept[:-1] - kept[:-1].max(), checksum), kept[:-1]


class Tallied(NamedTuple):
    """Keeps nothing. Slots that have the same chance under every member are one *kind*, and the log weights
    are worked out from each kind's total count. A queue of any length has about ten kinds.
    """

    log_prior: Any  # [M]
    laws: list[LogCountTerm]  # [M] for each of U kinds
    slots: Any  # [R, 8] each kind's slots, as flat indices into the counts, in rows that are padded with -1
    kind_of_row: Any  # [U, R]
    whole: list[Term]  # the `member_laws`, which only spans need

    def start(self) -> np.ndarray:
        return np.zeros(0)

    def current(self, kept: Array, history: History) -> tuple[Array, Array]:
        flat = history.counts.ravel().at[self.slots].get(mode="clip", wrap_negative_indices=False)
        totals = self.kind_of_row @ jnp.sum(flat * (self.slots >= 0), axis=1)
        return kept, sum(
            (law.by_slot(totals[kind]) for kind, law in enumerate(self.laws)),
            self.log_prior + _of_spans(self.whole, history),
        )


@memoized
def enumeration(family: Family) -> Enumeration:
    return jax.device_put(Enumeration(_tallied(family) or _running(family), family.finite.values))


def _running(family: Family) -> Running:
    generator = np.random.default_rng(0)
    marks = jax.tree.map(
        lambda table: generator.integers(2**19, 2**20, table.shape) * 1.0, empty_history(family)
    )
    return Running(family.finite.log_prior, member_laws(family), marks)


def _tallied(family: Family) -> Tallied | None:
    leading = family.layout.first_slot == np.arange(family.layout.shape[2])
    slots = np.flatnonzero(leading & family.layout.allowed[..., None])
    if len(member_laws(family)) > 1 or len(slots) > _MAX_TALLIED_SLOTS:
        return None
    logs = log_probs(family).reshape(family.layout.next_states.size, -1)[slots]
    groups: dict[bytes, list[int]] = {}
    # Equal chances that were worked out in different ways differ in their last digits.
    for index, rounded in enumerate(np.round(logs, 9) + 0.0):
        groups.setdefault(rounded.tobytes(), []).append(index)
    kinds = list(groups.values())
    if len(kinds) > _MAX_KINDS or not all(np.allclose(logs[k], logs[k[0]], 1e-14, 1e-14) for k in kinds):
        return None
    rows = [np.pad(slots[k], (0, -len(k) % _ROW), constant_values=-1).reshape(-1, _ROW) for k in kinds]
    kind_of_row = np.repeat(np.eye(len(kinds)), list(map(len, rows)), axis=1)
    laws = [LogCountTerm(logs[kind[0]], None) for kind in kinds]
    return Tallied(family.finite.log_prior, laws, np.concatenate(rows), kind_of_row, member_laws(family))
