"""Sharing tasks among threads, so that Ctrl-C loses no finished work.

A `ThreadPoolExecutor` will not do. Ctrl-C inside its `submit` can leave a lock held, and its shutdown then hangs.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

# Only a real signal wakes a wait without a timeout, and an interrupt from a notebook may not be one.
_WAIT_SECONDS = 0.2


def on_threads(
    work: Callable[[Any], Any],
    tasks: Sequence[Any],
    threads: int,
    stopped: threading.Event,
    keep: Callable[[Any], None],
) -> None:
    """Hand `keep` the result of each task that finishes, in order, and raise the error of the first that fails.

    After an error or Ctrl-C, `stopped` is set, and `work` should then give up by raising any exception.
    """
    waiting, results = iter(range(len(tasks))), {}
    errors: dict[int, BaseException] = {}
    news: queue.SimpleQueue[None] = queue.SimpleQueue()

    def serve() -> None:
        while not (errors or stopped.is_set()) and (at := next(waiting, None)) is not None:
            try:
                results[at] = work(tasks[at])
            except BaseException as error:
                errors[at] = error
            news.put(None)

    pool = [threading.Thread(target=serve) for _ in range(min(threads, len(tasks)))]
    try:
        for thread in pool:
            thread.start()
        for at in range(len(tasks)):
            while at not in results:
                if at in errors:
                    raise errors[at]
                with contextlib.suppress(queue.Empty):
                    news.get(timeout=_WAIT_SECONDS)
    finally:
        stopped.set()
        for thread in filter(threading.Thread.is_alive, pool):
            thread.join()
        for at in sorted(results):
            keep(results[at])
