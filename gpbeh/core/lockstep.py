"""Tasks that take turns, so that a GPU gets their small matrices as one batch.

Each task has a thread only to keep its place. One runs at a time, until it ends or needs the batch.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from queue import SimpleQueue
from threading import Event
from typing import Any, NamedTuple

import torch
from torch import Tensor

CARD_BATCHED_ROWS = 2000  # one larger matrix keeps a card busy alone

_MOST_TASKS = 8


class _Request(NamedTuple):
    gram: Tensor
    reply: Future


_team: ContextVar[tuple[SimpleQueue, Event] | None] = ContextVar("team", default=None)


def factored_in_step(gram: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return an upper triangle's Cholesky factor and inverse, or None if the caller must work alone."""
    if (team := _team.get()) is None or len(gram) > CARD_BATCHED_ROWS:
        return None
    team[0].put(request := _Request(gram, Future()))
    while not wait([request.reply], timeout=0.2).done:
        stop_if_interrupted()
    return request.reply.result()


def stop_if_interrupted() -> None:
    """End a task whose batch was interrupted. Ctrl-C itself reaches the main thread only."""
    if (team := _team.get()) and team[1].is_set():
        raise CancelledError


def in_lockstep(tasks: Sequence[Callable[[], Any]]) -> Iterator[Any]:
    """Yield the tasks' results in order."""
    for first in range(0, len(tasks), _MOST_TASKS):
        yield from _together(tasks[first : first + _MOST_TASKS])


def _together(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    requests: SimpleQueue[_Request | None] = SimpleQueue()
    stopped, futures, waiting = Event(), [], []

    def work(task: Callable[[], Any]) -> Any:
        _team.set((requests, stopped))
        try:
            return task()
        finally:
            requests.put(None)

    with ThreadPoolExecutor(len(tasks)) as pool:
        try:
            for task in tasks:
                futures.append(pool.submit(work, task))
                waiting.append(requests.get())
            while live := [each for each in waiting if each is not None]:
                waiting = [each for each in live if len(each.gram) != len(live[0].gram)]
                for _ in _answered([each for each in live if len(each.gram) == len(live[0].gram)]):
                    waiting.append(requests.get())
        finally:
            stopped.set()
    return [future.result() for future in futures]


def _answered(batch: list[_Request]) -> Iterator[None]:
    """Factor matrices of one size, and wake their tasks one by one."""
    try:
        lower, failed = torch.linalg.cholesky_ex(torch.stack([each.gram for each in batch]).mT)
        lower[failed > 0] = 1.0  # so that the others can be inverted
        pairs = zip(lower, torch.cholesky_inverse(lower), strict=True)
        answers = [
            None if has_failed else pair for pair, has_failed in zip(pairs, failed.tolist(), strict=True)
        ]
    except torch.OutOfMemoryError:
        answers = [None] * len(batch)
    for request, answer in zip(batch, answers, strict=True):
        request.reply.set_result(answer)
        yield
