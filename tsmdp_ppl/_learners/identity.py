"""What files record about a learner, to notice that it has changed."""

import dataclasses
import functools
import json
from typing import Any

from tsmdp_ppl._learners.base import Learner, settings_of
from tsmdp_ppl._learners.drawing import DrawingLearner
from tsmdp_ppl._util.content import recorded, same, shown
from tsmdp_ppl._util.users_code import is_library

_LISTED_ENTRIES = 10_000


def options_text(learner: Learner) -> str:
    """The keyword arguments as JSON, for people and for making the learner again."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") and value.size <= _LISTED_ENTRIES else shown(value)

    return json.dumps(settings_of(learner), default=plain)


def options_record(learner: Learner) -> dict[str, Any]:
    rule = {} if is_library(type(learner.epochs).__module__) else {"epochs": learner.epochs}
    return recorded(settings_of(learner) | rule)


def code_record(learner: Learner) -> dict[str, Any]:
    """A user's class, with all that its methods refer to, and what an instance holds beside its options."""
    kind = type(learner)
    if is_library(kind.__module__):
        return {}
    options = {field.name for field in dataclasses.fields(learner)}
    held = {
        name: value
        for name, value in vars(learner).items()
        if name not in options and not isinstance(getattr(kind, name, None), functools.cached_property)
    }
    return {"code, or a constant that it uses,": recorded([kind, held])}


def as_stored(learner: Learner, guarded: bool) -> Learner:
    """The learner that carries on a stored run. `guarded` says whether that was the run's epoch rule.

    That rule was once the default, so it is the one that a program which names no rule was running.
    """
    unnamed = isinstance(learner, DrawingLearner) and learner.epochs is None
    return dataclasses.replace(learner, epochs="guarded") if guarded and unnamed else learner


def changed_option(learner: Learner, then: dict[str, Any], now: dict[str, Any]) -> str | None:
    """An entry in which two records differ. An option that came later must have its default."""
    defaults = {
        field.name: recorded(field.default)
        for field in dataclasses.fields(learner)
        if field.name in now and field.default is not dataclasses.MISSING
    }
    expected = then | {name: default for name, default in defaults.items() if name not in then}
    return next((name for name, value in expected.items() if not same(value, now.get(name))), None)
