"""Running the one form forward, for many function draws from many starting states."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..core.expansion import Bumps, Expansion
from ..data.lags import Times
from ..data.record import Array
from ..kernels.terms import Opaque
from ..progress import progress
from ..tensors import array, blocks, tensor, thread_pool
from .form import CEILING, Form, Sparse

# Kernel evaluations in one task: a few milliseconds, so that threads finish together and Ctrl-C is heard.
_TASK_SIZE = 4_000_000
# Kernel evaluations that one CPU thread makes in the least time that a GPU takes over a step.
_CARD_STEP = 40_000
_RECORDED_STEPS = 30  # a CUDA graph pays for its recording over about so many


def roll_out(
    form: Form, g: Expansion, states: Array, starts: Times, u: Array, noise: Array, steps: int, kept: int
) -> Array:
    """Return the outputs of the last `kept` of `steps` steps, ``(draws, runs, kept, p)``.

    Run r begins in ``states[:, r]``, one state for all draws or one for each, at row ``starts[r]`` of `u`
    ``(time, m)`` and `noise` ``(draws, time, p)``.
    """
    is_narrow = len(noise) * len(starts) * (_centres(g) + 100) < _CARD_STEP * torch.get_num_threads()
    back_end = compiled_roll_out if _is_built_in(g) and (g.offset.is_cpu or is_narrow) else torch_roll_out
    return back_end(form, g, states, starts, u, noise, steps, kept)


def compiled_roll_out(
    form: Form, g: Expansion, states: Array, starts: Times, u: Array, noise: Array, steps: int, kept: int
) -> Array:
    """`roll_out` for built-in kernels on the CPU, on as many threads as torch uses."""
    from .compiled import runner  # importing numba takes half a second, which a fit may never need

    y = np.empty((len(noise), len(starts), kept, noise.shape[2]))
    states, u, noise = (np.require(each, None, ["C", "W"]) for each in (states, u, noise))
    run = runner(form, g, states, starts, u, noise, steps, y)
    jobs = range(len(noise) * len(starts))
    size = max(_TASK_SIZE // (steps * (_centres(g) + 100)), 1)
    tasks = [jobs[first : first + size] for first in jobs[::size]]
    if len(tasks) == 1:
        run(jobs)
        return y
    with thread_pool() as pool, progress("simulating", "runs", len(jobs)) as bar:
        for task, _ in zip(tasks, pool.map(run, tasks), strict=True):
            bar.update(len(task))
    return y


@torch.no_grad()
def torch_roll_out(
    form: Form, g: Expansion, states: Array, starts: Times, u: Array, noise: Array, steps: int, kept: int
) -> Array:
    """`roll_out` for any kernel on any device."""
    device, (draws, _, outputs) = g.offset.device, noise.shape
    products = _Product(form.projection, device), _Product(form.transition, device)
    inputs, shocks = tensor(u, device), tensor(noise, device)
    known = torch.cat([inputs.expand(draws, -1, -1), shocks, torch.ones_like(shocks[..., :1])], 2)
    y = shocks.new_empty(draws, len(starts), kept, outputs)
    batches = blocks(len(starts), draws * _centres(g), cells=1 << 22, like=y)
    with progress("simulating", "steps", steps * len(batches)) as bar:
        for runs in batches:
            x = tensor(states[:, runs], device).expand(draws, -1, -1).clone()
            times, now = torch.tensor(starts[runs], device=device), y[:, runs, 0].clone()
            advance: Callable[[], object] = partial(_advance, *products, g, known, x, times, now)
            for step in range(steps):
                if step == 1 and y.is_cuda and steps > _RECORDED_STEPS and _is_built_in(g):
                    advance = _recorded(advance, device)
                advance()
                if step >= steps - kept:
                    y[:, runs, step - steps + kept] = now
                bar.update()
    return array(y)


def _advance(
    projection: _Product,
    transition: _Product,
    g: Expansion,
    known: Tensor,
    x: Tensor,
    times: Tensor,
    y: Tensor,
) -> None:
    """Move `x` and `times` one sample on and write the outputs to `y`, all in place."""
    v = torch.cat([x, known[:, times]], 2)
    following = transition(torch.cat([v, g(projection(v), fast=not x.is_cpu and _is_built_in(g))], 2))
    following = following.nan_to_num_(CEILING).clamp_(-CEILING, CEILING)
    x[:], y[:] = following.split([x.shape[2], y.shape[2]], 2)
    times += 1


def _recorded(work: Callable[[], object], device: torch.device) -> Callable[[], object]:
    """Return a replay of `work` as one CUDA graph. It must have run once, to fill its caches."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream(device)):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()
    return graph.replay


class _Product:
    """Multiplication by a sparse matrix along the last axis."""

    def __init__(self, matrix: Sparse, device: torch.device) -> None:
        self.rows, self.columns = (
            torch.as_tensor(each.astype(np.int64), device=device) for each in matrix[:2]
        )
        self.values, self.height = tensor(matrix.values, device), matrix.height

    def __call__(self, v: Tensor) -> Tensor:
        return v.new_zeros(*v.shape[:2], self.height).index_add_(
            2, self.rows, v[..., self.columns] * self.values
        )


def _is_built_in(g: Expansion) -> bool:
    terms = [piece.term for piece in g.pieces if isinstance(piece, Bumps)]
    return not any(isinstance(part, Opaque) for term in terms for part in term.parts)


def _centres(g: Expansion) -> int:
    return sum(piece.weights.shape[2] for piece in g.pieces)
