"""Information-directed sampling over policies, after Russo and Van Roy (2018).

Apart from the checks of its options, it uses public names alone.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import kl_div

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._layout.criteria import Discounted, Episodes
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.epochs import EpochRule
from tsmdp_ppl._sampling.sampler import Sampler
from tsmdp_ppl._util.checks import require_memory, whole_number

_ROUND = 4  # draws
# Every policy is credited with this many nats in as many steps as have been observed. Without that, one that teaches
# nothing would be left at the least doubt, however little it loses.
_CREDIT = 0.05


@dataclasses.dataclass(frozen=True)
class InformationDirected(Learner):
    """Each epoch, plan for several draws, and play the one of their policies with the least loss^2 / information.

    A policy's loss is what it earns less than the optimum, and its information is how fast it tells which policy is
    optimal: the paper's marginal KL divergence of the draws with one optimal policy from all the draws. Both are means
    over the draws. If the first four draws have one optimal policy, it is played and no more are taken.

    Args:
        draws: how many to take in each epoch, up to 1,024. With one, this is Thompson sampling.
        sweeps: NUTS's between two draws. The default leaves them nearly independent.
        epochs, sampler, target_accept_prob: as for `TSMDP`.
    """

    draws: int = 16
    _: dataclasses.KW_ONLY
    epochs: str | int | EpochRule | None = None
    sampler: str = "auto"
    sweeps: int = 4
    target_accept_prob: float = 0.87

    def __post_init__(self) -> None:
        usual = "episode" if isinstance(getattr(self.mdp, "criterion", None), Episodes) else "balanced"
        object.__setattr__(self, "epochs", usual if self.epochs is None else self.epochs)
        super().__post_init__()
        object.__setattr__(self, "sampler", self._posterior.name)
        object.__setattr__(self, "sweeps", int(self.sweeps))
        object.__setattr__(self, "draws", whole_number("draws", self.draws, low=1, high=1024))
        size = 3 * self.draws * (self.mdp.next_states.size + self._no_policy.size * self.mdp.num_actions)
        require_memory(size, f"weighing the policies of {self.draws:,} draws", "use fewer draws")

    @property
    def _posterior(self) -> Sampler:
        options: Any = {"sweeps": self.sweeps, "target_accept_prob": self.target_accept_prob}
        return Sampler(self.mdp, sampler=self.sampler, **options)

    @property
    def _no_policy(self) -> np.ndarray:
        stages = getattr(self.mdp.criterion, "length", None)
        return np.zeros((stages, self.mdp.num_states) if stages else self.mdp.num_states, dtype=int)

    def start(self) -> dict[str, Any]:
        chain = self._posterior.start()
        return {"sampler": chain, "draw": self._posterior.values(chain), "policy": self._no_policy}

    def observe(self, state: Any, step: Step) -> dict[str, Any]:
        return state | {"sampler": self._posterior.observe(state["sampler"], step)}

    def played_draw(self, state: Any) -> dict[str, Any]:
        return state["draw"]

    def begin_epoch(self, state: Any, history: History, key: Array) -> tuple[dict[str, Any], Any]:
        chain, (draws, plans) = self._draw_and_plan(state, history, key)
        owners = _first_alike([plans.policy], self.draws)
        best = lax.cond(
            owners.any() & plans.verified.all(),
            lambda: self._least_ratio(draws, plans, owners, _CREDIT / (1 + history.visits.sum())),
            plans.verified.argmin,  # the first plan, unless one that is not verified must stop the run
        )
        draw, plan = jax.tree.map(lambda stack: stack[best], (draws, plans))
        return {"sampler": chain, "draw": draw, "policy": plan.policy}, plan

    def _draw_and_plan(self, state: Any, history: History, key: Array) -> tuple[Any, Any]:
        """Return the sampler's state, and stacks of the draws and their plans. A first round that agrees fills them."""

        def plan_from(guess: Array, values: Any) -> Any:
            return guess, self.mdp.plan(values, guess=guess)

        @jax.jit
        def one_round(chain: Any, key: Array) -> Any:
            chain, draws = self._posterior.draw(chain, history, key, draws=min(_ROUND, self.draws))
            _, plans = lax.scan(plan_from, state["policy"], draws, min(_ROUND, self.draws))
            return chain, (draws, plans)

        def unless_agreed(last: Any, number: Any) -> Any:
            (agreed, chain, found), own_key = last, jax.random.fold_in(key, number)
            chain, found = lax.cond(agreed, lambda *_: (chain, found), one_round, chain, own_key)
            agreed |= (number == 0) & (found[1].policy == found[1].policy[0]).all()
            return (agreed, chain, found), found

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(one_round, state["sampler"], key)[1])
        numbers = np.arange(-(-self.draws // _ROUND))
        (_, chain, _), rounds = lax.scan(unless_agreed, (False, state["sampler"], blank), numbers)
        return chain, jax.tree.map(lambda stack: jnp.concatenate(stack)[: self.draws], rounds)

    def _least_ratio(self, draws: Any, plans: Any, owners: Array, credit: Array) -> Array:
        """Return the best policy's place, or 0 if each may never end. `owners` are where each policy is first found."""
        shares = (
            jnp.bincount(_first_alike(jax.tree.leaves(draws), self.draws), length=self.draws) / self.draws
        )
        groups = (owners == np.arange(self.draws)[:, None]) * shares
        candidates, tables = groups.sum(axis=1), _each(self.mdp.tables, shares, draws)
        divergences = _each(lambda own: self._divergence(tables, own / own.sum(), shares), candidates, groups)
        divergences = divergences[owners] + credit * (1 if tables.rates is None else tables.rates)
        # A discounted system may never see its start again, so it is judged by its gaps where it goes on running.
        runs_on = isinstance(self.mdp.criterion, Discounted)

        def ratio(policy: Array) -> Array:
            def loss_and_information(draw: Any) -> Array:
                values, plan, divergence = draw
                found = self.mdp.evaluate(values, policy, long_run=runs_on)
                loss = _total(found.occupancy, plan.gaps) if runs_on else plan.value - found.value
                return jnp.array([loss, _total(found.occupancy, divergence)])

            loss, information = shares @ _each(loss_and_information, shares, (draws, plans, divergences))
            return loss**2 / information

        ratios = _each(ratio, candidates, plans.policy)
        return jnp.where((candidates > 0) & ~jnp.isnan(ratios), ratios, np.inf).argmin()

    def _divergence(self, tables: Any, weights: Array, others: Array) -> Array:
        """Return `[S, A]`: the KL divergence between what each row shows in two weighted means of the `tables`."""
        (probs, rewards, rates, sd, _), both = tables, jnp.stack([weights, others])
        # In continuous time, the divergence between the outcomes' rates covers the holding times too.
        outcomes = probs if rates is None else probs * rates[..., None]
        if self.mdp.reward_law == "bernoulli":
            outcomes = jnp.concatenate([outcomes, jnp.stack([rewards, 1 - rewards], axis=-1)], axis=-1)
        found = kl_div(*jnp.tensordot(both, outcomes, 1) + 1e-300).sum(axis=-1)  # lest one mean underflow
        if sd is None:
            return found
        # The mean of some normal laws is taken to be the normal that has their mixture's mean and variance.
        means = jnp.tensordot(both, rewards, 1)
        own, other = jnp.einsum("in,insa->isa", both, sd**2 + (rewards - means[:, None]) ** 2)
        return found + (jnp.log(other / own) + (own + (means[0] - means[1]) ** 2) / other - 1) / 2


def _total(occupancy: Any, table: Array) -> Array:
    return jnp.where((occupancy == 0) | (table == 0), 0.0, occupancy * table).sum()


def _first_alike(stacks: list[Array], size: int) -> Array:
    """Return `[size]`: for each entry of these stacks, the place of the first that equals it in all of them."""
    rows = jnp.hstack([np.zeros((size, 0), int), *(stack.reshape(size, -1) for stack in stacks)])
    return lax.map(lambda row: (rows == row).all(axis=1).argmax(), rows)


def _each(function: Callable[[Any], Any], shares: Array, stack: Any) -> Any:
    """Map a function over a stack, with zeros for the entries that have no share."""
    function = jax.jit(function)  # so that it is traced once
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jax.tree.map(lambda own: own[0], stack)))
    return lax.map(lambda own: lax.cond(own[0] > 0, function, lambda _: blank, own[1]), (shares, stack))
