"""Tasks shared between this process and others.

loky's workers never import the main script, so notebooks and scripts without a main guard work. They take
seconds to start, so this process works too, and a short job ends before they join in.
"""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from threading import Thread
from typing import Any

import torch
from loky import get_reusable_executor

from ..core.lockstep import in_lockstep
from ..executors import Task, results_on, run, torch_threads
from ..tensors import threads_for_torch
from .worker_start import prepare

_MOST_PROCESSES = 8  # each holds its own copy of torch
_IDLE_SECONDS = 60


@contextmanager
def workers(
    tasks: int, device: torch.device, executor: Executor | None = None, *, batched: bool = False
) -> Iterator[Callable[[Sequence[Task]], Iterator[Any]]]:
    """Start processes for so many tasks, or take the `executor`.

    Yield a function that yields their results in order. Every task gets an equal share of torch's
    threads, so a result does not depend on where it ran. `batched` tasks share their factorisations.
    """
    threads = torch.get_num_threads()
    is_alone = device.type != "cpu" or multiprocessing.current_process().daemon
    count = 1 if is_alone else min(max(tasks, 1), threads, _MOST_PROCESSES)
    if executor:
        with torch_threads(threads // count):
            yield partial(results_on, executor, threads=threads // count)
        return
    if batched:
        with threads_for_torch():
            yield in_lockstep
        return
    pool = get_reusable_executor(count - 1, timeout=_IDLE_SECONDS, initializer=prepare) if count > 1 else None
    started = [pool.submit(_start) for _ in range(count - 1)] if pool else []
    try:
        with torch_threads(threads // count):
            yield partial(_results, pool, started, threads // count)
    except BaseException:
        if pool:
            pool.shutdown(kill_workers=True)
        raise


def _results(pool: Any, started: list[Future], threads: int, tasks: Sequence[Task]) -> Iterator[Any]:
    slots: list[Future] = [Future() for _ in tasks]
    waiting = deque(zip(tasks, slots, strict=True))

    def serve(start: Future) -> None:
        with suppress(CancelledError):
            start.exception()
        while not start.cancelled() and not start.exception() and (taken := _next_of(waiting)):
            try:
                taken[1].set_result(pool.submit(run, taken[0], threads).result())
            except Exception as error:
                taken[1].set_exception(error)
                return

    for start in started:
        Thread(target=serve, args=(start,), daemon=True).start()
    try:
        for task, wanted in zip(tasks, slots, strict=True):
            while not wanted.done() and (taken := _next_of(waiting)):
                taken[1].set_result(taken[0]())
            # A task that could not travel, or whose worker died, runs here.
            yield task() if wanted.exception() else wanted.result()
    finally:
        waiting.clear()


def _next_of(waiting: deque) -> Any:
    with suppress(IndexError):
        return waiting.popleft()


def _start() -> None:
    import_module(f"{__package__}.sample")
