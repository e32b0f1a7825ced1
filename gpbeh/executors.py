"""Tasks on a user's `concurrent.futures.Executor`, such as a Dask cluster's."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from textwrap import shorten
from threading import Lock
from typing import Any

import cloudpickle
import torch

from .errors import warn
from .tensors import threads_for_torch

Task = Callable[[], Any]

# Pyro's handlers and torch's generator belong to a whole process, so its threads take turns.
_TURN = Lock()


def check_executor(executor: Executor | None) -> None:
    """Refuse what is neither None nor an executor."""
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}; for a Dask "
            "client, pass client.get_executor()"
        )


def results_on(executor: Executor, tasks: Sequence[Task], threads: int) -> Iterator[Any]:
    """Yield each task's result in order, worked out with so many of torch's threads wherever it runs.

    A task that cannot travel, or that the executor loses, runs here. Its own error is then raised here too.
    """
    futures, has_warned = [_submitted(executor, task, threads) for task in tasks], False
    try:
        for task, future in zip(tasks, futures, strict=True):
            try:
                result = pickle.loads(future.result())
            except Exception as error:
                with _TURN:
                    result = run(task, threads)
                if not has_warned:
                    cause = f"{type(error).__name__} ({shorten(str(error), 200)})"
                    warn(f"the executor failed with a {cause}, so such tasks ran in this process")
                has_warned = True
            yield result
    finally:
        for future in futures:
            future.cancel()


def run(task: Task, threads: int) -> Any:
    """Return a task's result."""
    with torch_threads(threads):
        return task()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Give torch so many threads. Sums depend on their number in the last digits, and chains on those."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threads_for_torch():
            yield
    finally:
        torch.set_num_threads(before)


def _submitted(executor: Executor, task: Task, threads: int) -> Future:
    # As bytes, a task may hold closures on any executor, and none looks inside it.
    try:
        return executor.submit(_unpacked, cloudpickle.dumps(task), threads)
    except Exception as error:
        failed: Future = Future()
        failed.set_exception(error)
        return failed


def _unpacked(task: bytes, threads: int) -> bytes:
    with _TURN:
        return cloudpickle.dumps(run(pickle.loads(task), threads))
