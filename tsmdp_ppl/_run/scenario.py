"""The world that a learner is put in: which truth holds when, and how late the learner hears of each step."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from tsmdp_ppl._jax.keys import START_STREAM, TRUTH_STREAM
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.policy_ucb import PolicyUCB
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import TSMDPError

_Source: TypeAlias = MDP | ParametricMDP | None
Truth: TypeAlias = _Source | Mapping[int, _Source]


class Scenario(NamedTuple):
    """A *phase* is the time during which one truth holds."""

    starts: tuple[int, ...]  # of the phases, from 0
    sources: tuple[MDP | Family, ...]  # each phase's truth, or the family from whose prior each seed draws it
    delay: int
    changes: bool  # even after the horizon, so that a short run is the start of a longer one

    @property
    def is_drawn(self) -> bool:
        return any(isinstance(source, Family) for source in self.sources)

    def truths(self, seed: int) -> tuple[MDP, ...]:
        return tuple(
            source.from_prior(seed, START_STREAM + phase if phase else TRUTH_STREAM)
            if isinstance(source, Family)
            else source
            for phase, source in enumerate(self.sources)
        )

    def stated(self, family: Family) -> str:
        """Return the attribute `truth` of the runs of a learner with this `family`."""

        def of(source: MDP | Family) -> Any:
            if isinstance(source, Family):
                return "prior" if source is family else f"prior of {source.name}"
            if source.parameters is None or layout_of(source) is not family.layout:
                return "tables"
            return {site: value.tolist() for site, value in source.parameters.items()}

        parts = list(map(of, self.sources))
        stated = parts[0] if len(parts) == 1 else dict(zip(self.starts, parts, strict=True))
        return stated if isinstance(stated, str) else json.dumps(stated)


def make_scenario(learner: Learner, truth: Truth, horizon: int, delay: Any) -> Scenario:
    """A change at the horizon or after it is left out, so that a short run is the start of a longer one."""
    phases: Any = truth if isinstance(truth, Mapping) else {0: truth}
    if any(isinstance(time, str) for time in phases):
        raise TSMDPError(
            "the truth must be an MDP, such as mdp.at(...), and a dict gives one for each time at which it "
            "changes, as in {0: first, 5000: second}"
        )
    sources = {
        whole_number("the time of a change", time): _source(learner, one) for time, one in phases.items()
    }
    if 0 not in sources:
        raise TSMDPError("a truth that changes needs one for time 0, as in {0: first, 5000: second}")
    starts, delay = sorted(time for time in sources if time < horizon), whole_number("delay", delay)
    if delay and isinstance(learner, PolicyUCB):
        raise TSMDPError("PolicyUCB credits each step to the policy that it is playing, so it takes no delay")
    return Scenario(tuple(starts), tuple(sources[time] for time in starts), delay, len(sources) > 1)


def _source(learner: Learner, truth: _Source) -> MDP | Family:
    if not isinstance(truth, MDP | ParametricMDP | None):
        raise TSMDPError(
            f"the truth must be an MDP, such as mdp.at(...), or a ParametricMDP to draw one from, not a "
            f"{type(truth).__name__}"
        )
    return truth if isinstance(truth, MDP) else family_of(learner.mdp if truth is None else truth)
