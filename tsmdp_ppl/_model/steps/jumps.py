"""`jumps`: a model in continuous time, from its events."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpy.typing import ArrayLike

from tsmdp_ppl._evidence.holding import HoldingTimes
from tsmdp_ppl._jax.folding import Evaluation
from tsmdp_ppl._jax.trees import is_traced
from tsmdp_ppl._model.amounts import Amounts
from tsmdp_ppl._model.steps.calling import Call, UsersFunction, following, scalar
from tsmdp_ppl._model.steps.constants import answer, remembered
from tsmdp_ppl._model.steps.noise import Outcome
from tsmdp_ppl._model.steps.plain import checked_rows, require_plain_condition, require_plain_meaning
from tsmdp_ppl._model.steps.randomness import require_no_own_draws
from tsmdp_ppl._model.steps.rows import Rows, Values, make_rows, require_room
from tsmdp_ppl._model.steps.sites import Outcomes, StepFacts, checked_sites, emit
from tsmdp_ppl._model.steps.slots import Slots
from tsmdp_ppl._model.steps.undefined import digest, require_defined, signature
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError


def jumps(
    events: Callable[..., Any],
    *,
    states: Mapping[str, Any],
    actions: Mapping[str, Any],
    allowed: Callable[..., Any] | ArrayLike | None = None,
    observed: Sequence[str] | None = None,
    obs: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> None:
    """Inside a model `model(J=None, T=None)`, give the sites `"J"`, `"T"` and `"reward"` of a jump process.

    The action is chosen at each jump. The log likelihood is sum(J log rate) - sum(T x total rate). A state in
    which nothing can happen is an end, and what is maximised is then the total reward until one is reached.

    Args:
        events: a function of the variables. It returns the events, as a list or as a dict by name, and the reward
            per unit of time. An event is its rate, a dict of the state variables that it changes, and optionally a
            lump reward and then a dict of what it adds to measures. Each `numpyro.deterministic` site that is one
            number is a measure too, per unit of time.
        states, actions, allowed: as for `dynamics`.
        observed: `["event"]` if the records name the event that ended each stay.
        obs: the counts J.
        times: T, the time spent in each state and action, `[S, A]`.
    """
    if obs is not None and times is None:
        raise TSMDPError(
            "jumps needs the times with the counts: write def model(J=None, T=None), and pass times=T"
        )
    rows = remembered(lambda: make_rows(states, actions, allowed))
    function = UsersFunction("the events function", events, rows.variables)

    def listed(values: Values) -> _Events:
        return _read(rows, function, values)

    def row_signature(values: Values) -> Array:
        found = listed(values)
        outcomes = rows.successor(found.following) + digest(found.added)
        return (
            signature(found.rates, outcomes, found.lumps) + jnp.arcsinh(found.flow) + digest(found.measures)
        )

    def require_meaning() -> None:
        if callable(allowed):
            require_plain_condition("allowed", allowed, rows)
        require_defined(function.role, rows, row_signature)
        require_plain_meaning(function, functools.partial(_named, rows), rows, *checked_rows(rows))

    remembered(lambda: require_no_own_draws(function.role, events))
    names = remembered(lambda: _names(rows, function))
    if (shows := checked_sites("observed", observed, ["event"])) and not names:
        raise TSMDPError('observed=["event"] needs events that have names: return them as a dict')
    slots = remembered(lambda: _slots(rows, listed, {"event": np.array(names)} if shows else {}))

    def outcomes() -> Outcomes:
        found = rows.map(listed)
        return Outcomes([found.rates], found.lumps, found.flow)

    answer(meaning=require_meaning, outcomes=lambda: Evaluation(outcomes).results())
    found = rows.map(listed)
    rates, scale = jnp.where(found.rates > 0, found.rates, 0.0), abs(found.rates).sum(axis=-1, keepdims=True)
    merged = slots.merged(rates)
    totals = merged.sum(axis=-1)
    negative = ~(found.rates >= -16 * jnp.finfo(rates.dtype).eps * scale) | jnp.isinf(rates)
    leaks = slots.leaks(rates, scale)
    if not is_traced(rates):
        _check(rows, names, found, np.asarray(negative), np.asarray(leaks), np.asarray(totals))
    lumps = jnp.where(jnp.isfinite(found.lumps) | (rates > 0), found.lumps, 0.0)
    probs = merged / jnp.where(totals > 0, totals, 1.0)[..., None]
    rewards, sound = found.flow + (rates * lumps).sum(axis=-1), ~(negative | leaks).any(axis=-1)
    amounts = Amounts(rates, found.measures | {"reward": found.flow}, found.added | {"reward": lumps})
    counts = emit(StepFacts(slots, [], ("event",) * (observed is None)), probs, rewards, amounts, sound, obs)
    numpyro.sample("T", HoldingTimes(totals, jnp.asarray(counts).sum(axis=-1)), obs=times)


class _Events(NamedTuple):
    rates: Array  # [E]
    lumps: Array  # [E]
    following: Values  # [E] for each state variable
    added: Values  # [E] for each measure that an event adds to
    flow: Array  # [] the reward per unit of time
    measures: Values  # [] per unit of time


def _read(rows: Rows, function: UsersFunction, values: Values) -> _Events:
    result, outcome, _ = call = function(values, lambda: Outcome([]))
    if outcome.sites:
        raise TSMDPError(
            f"an event has no noise, such as {outcome.sites[0].name!r}; list each outcome as an event of its own, "
            "whose rate is multiplied by its chance"
        )
    each, flow = _parts(rows, values, result)
    require_room(rows.states.size, rows.actions.size, len(each))
    return _Events._make([*jax.tree.map(lambda *parts: jnp.stack(parts), *each), flow, call.measures])


def _names(rows: Rows, function: UsersFunction) -> list[str]:
    """Return those of the events, if they are a dict."""
    found: list[str] = []

    def look(values: Values) -> None:
        _parts(rows, values, result := function(values, lambda: Outcome([])).result)
        found.extend(map(str, result[0]) if isinstance(result[0], Mapping) else ())

    jax.eval_shape(look, rows.values(0, 0))
    return found


def _named(rows: Rows, values: Values, call: Call) -> dict[str, Any]:
    """Return every number in the result of an events function, by what a message would call it."""
    each, flow = _parts(rows, values, call.result)
    found = {"the reward per unit of time": flow}
    found |= {f"the measure {name!r}": value for name, value in call.measures.items()}
    for event, (rate, lump, after, added) in enumerate(each, 1):
        found |= {f"the measure {name!r} of event {event}": added[name] for name in added}
        found |= {f"the rate of event {event}": rate, f"the reward of event {event}": lump}
        found |= {f"the value of {name!r} after event {event}": after[name] for name in after}
    return found


def _parts(rows: Rows, values: Values, result: Any) -> tuple[list[tuple[Any, Any, Values, Values]], Any]:
    """Return each event's rate, lump reward, next values and measures, and then the reward per unit of time."""
    if _is_list(result, 2, 2) and isinstance(result[0], Mapping):
        result = list(result[0].values()), result[1]
    if not (
        _is_list(result, 2, 2)
        and _is_list(result[0], 1, np.inf)
        and all(_is_list(e, 2, 4) and all(map(_is_by_measure, e[3:])) for e in result[0])
    ):
        raise TSMDPError(
            "the events function must return a list of events or a dict of them, and then the reward per unit of time; "
            "an event is (rate, changes), (rate, changes, lump reward) or (rate, changes, lump reward, measures)"
        )
    added: list[Any] = [event[3] if len(event) > 3 else {} for event in result[0]]
    names = {name for own in added for name in own}
    each = [
        (
            scalar("an event's rate", rate) * 1.0,
            scalar("an event's reward", lump[0] if lump else 0) * 1.0,
            following(rows.states, values, changes),
            {name: scalar(f"an event's {name!r}", own.get(name, 0)) * 1.0 for name in sorted(names)},
        )
        for (rate, changes, *lump), own in zip(result[0], added, strict=True)
    ]
    return each, scalar("the reward per unit of time", result[1]) * 1.0


def _is_by_measure(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) and name != "reward" for name in value)


def _is_list(value: Any, shortest: float, longest: float) -> bool:
    return isinstance(value, list | tuple) and shortest <= len(value) <= longest


def _slots(rows: Rows, listed: Callable[[Values], _Events], shown: dict[str, np.ndarray]) -> Slots:
    remedy = "list each possible change as an event, and let the parameter set their rates"

    def successors(values: Values) -> Array:
        found = listed(values)
        return jnp.broadcast_to(rows.successor(found.following), found.rates.shape)

    return Slots(rows, rows.constant(successors, "an event's change", remedy), shown)


def _check(
    rows: Rows, names: list[str], found: _Events, negative: np.ndarray, leaks: np.ndarray, totals: np.ndarray
) -> None:
    """On plain numbers. Events without names are numbered from 1, in the order of the user's list."""

    def where(state: int, action: int, event: int) -> str:
        name = repr(names[event]) if names else event + 1
        return f"in {rows.label(state, action)}, event {name} has the rate {found.rates[state, action, event]:.4g}"

    if (bad := negative & rows.allowed[..., None]).any():
        raise TSMDPError(
            f"{where(*first(bad))}. A rate must be finite and at least 0: restrict the prior, "
            "or use jnp.maximum(rate, 0)"
        )
    if leaks.any():
        after = {name: table[first(leaks)] for name, table in found.following.items()}
        raise TSMDPError(
            f"{where(*first(leaks))} and leads to {rows.stray(after)}. "
            "Multiply its rate by a condition that is false there"
        )
    if (bad := (totals == 0) & rows.allowed & (totals * rows.allowed).any(axis=1, keepdims=True)).any():
        raise TSMDPError(
            f"nothing can happen in {rows.label(*first(bad))}, so the action could never be chosen again. "
            "Forbid it with allowed=, or add an event that changes nothing, such as a review: (1.0, {})"
        )
