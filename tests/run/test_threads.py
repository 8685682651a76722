import threading

import pytest

from tsmdp_ppl._util.threads import on_threads


def test_results_come_in_the_order_of_the_tasks():
    kept = []
    on_threads(lambda task: task**2, range(1000), 4, threading.Event(), kept.append)
    assert kept == [task**2 for task in range(1000)]


def test_the_error_is_that_of_the_first_task_to_have_one_and_finished_work_is_kept():
    """Task 2 fails before task 1 does."""
    kept, failing = [], threading.Event()

    def work(task):
        if task == 1:
            failing.wait()
        if task == 2:
            failing.set()
        if task:
            raise ValueError(f"task {task}")
        return "done"

    with pytest.raises(ValueError, match="task 1"):
        on_threads(work, range(1000), 2, threading.Event(), kept.append)
    assert kept == ["done"]
