"""NUTS chains on one fixed posterior. They run the program that draws for a simulation."""

import concurrent.futures
import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.blocks import block_of, pack, unpack
from tsmdp_ppl._jax.flow import on_cpu
from tsmdp_ppl._jax.keys import numbered_words, seed_words
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import picked, to_numpy
from tsmdp_ppl._learners.drawing import PosteriorDrawer
from tsmdp_ppl._learners.strategy import Draw
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._run.programs import draw, lanes_for
from tsmdp_ppl._sampling.nuts import Chain, Nuts
from tsmdp_ppl._util.errors import Fault
from tsmdp_ppl._util.machine import cores
from tsmdp_ppl._util.threads import on_threads

_WARMUP = 300
_ENOUGH_TO_STUDY = 100  # draws of a chain that has failed


class Chains:
    """Independent chains, each with its own search for modes."""

    def __init__(
        self, family: Family, history: History, number: int, seed: int, acceptance: float, shown: bool | None
    ) -> None:
        self._nuts, self._number, self._made = Nuts(family, 1, acceptance, _WARMUP, 0), number, 0
        self._warmup = _WARMUP  # the sweeps that come before the next draw
        start = (drawer := self._drawer(1)).start()
        self._lanes = lanes = lanes_for(family.layout, (start, history.spans))
        self._words = [
            [seed_words(seed, at) for at in range(first, min(first + lanes.width, number))]
            for first in range(0, number, lanes.width)
        ]
        memory, self._evidence = jax.device_put([block_of([part], lanes.width) for part in (start, history)])
        self._memories, self._lock = [memory] * len(self._words), threading.Lock()
        due, key = np.ones(lanes.width, bool), np.zeros((lanes.width, 2), np.uint32)
        self._program = draw.prepare(drawer, lanes, due, memory, self._evidence, key, shown=shown)

    @property
    def kept(self) -> Chain:
        """The chains as they stand, with a first axis for the chain."""
        states = (unpack(memory).sampler.kept for memory in self._memories)
        return picked(jax.tree.map(lambda *blocks: np.concatenate(blocks), *states), slice(self._number))

    def advance(self, draws: int, spacing: int, bar: tqdm) -> Draw:
        """Return `[chain, draw, ...]`: more draws, so many sweeps apart. There are fewer if a chain fails."""
        drawer, stopped, parts = self._drawer(spacing), threading.Event(), list[Draw]()
        numbers, self._made = self._made + np.arange(draws), self._made + draws
        warmup, self._warmup = self._warmup, 0
        bar.total += self._number * (warmup + draws * spacing)

        def of_block(block: int) -> Draw:
            def report(made: int, is_first: bool) -> None:
                with self._lock:
                    bar.update(len(self._words[block]) * (made * spacing + is_first * warmup))
                if stopped.is_set():
                    raise concurrent.futures.CancelledError

            return self._advance(block, drawer, numbers, report)

        on_threads(of_block, range(len(self._words)), cores() if on_cpu() else 1, stopped, parts.append)
        length = min(part.info.fault.shape[1] for part in parts)
        return jax.tree.map(lambda *each: np.concatenate([one[:, :length] for one in each]), *parts)

    def restart(self, caution: float) -> None:
        """Make every chain this cautious, and have it search and warm up again before its next draw."""
        self._warmup = _WARMUP
        for block, memory in enumerate(map(unpack, self._memories)):
            chain, each = memory.sampler.kept, np.ones(self._lanes.width)
            chain = chain._replace(
                tuning=chain.tuning._replace(caution=caution * each),
                mixture=chain.mixture._replace(searched_at=-each),
            )
            self._memories[block] = pack(
                memory._replace(sampler=memory.sampler._replace(kept=chain)), each.shape
            )

    def _drawer(self, spacing: int) -> PosteriorDrawer:
        return jax.device_put(
            to_numpy(PosteriorDrawer(dataclasses.replace(self._nuts, sweeps=spacing), None))
        )

    @float64
    def _advance(
        self, block: int, drawer: PosteriorDrawer, numbers: np.ndarray, report: Callable[[int, bool], None]
    ) -> Draw:
        words, lanes, memory = self._words[block], self._lanes, self._memories[block]
        due, found = jax.device_put(np.arange(lanes.width) < len(words)), list[Any]()
        keys = np.stack([numbered_words(own, numbers) for own in np.resize(words, (lanes.width, 2))], axis=1)
        # Reading a result waits for it, so it is done only often enough to keep the queue of calls short.
        for some in np.split(keys, range(1, len(keys), 8)):
            for key in some:
                memory, _, drawn, fault = self._program(drawer, lanes, due, memory, self._evidence, key)
                found.append(drawn)
            fault = np.asarray(fault)
            report(len(some), len(found) == 1)
            is_slow = np.isin(fault, [Fault.STUCK, Fault.DIVERGENT]).any() and len(found) >= _ENOUGH_TO_STUDY
            if is_slow or (fault == Fault.NO_POSTERIOR).any():
                break
        self._memories[block] = memory
        return unpack(
            jax.tree.map(lambda *each: np.stack([np.asarray(one)[: len(words)] for one in each], 1), *found)
        )
