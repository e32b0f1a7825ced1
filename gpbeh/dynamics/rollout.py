"""Running the one form forward, for many function draws from many starting states."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from ..core.expansion import Bumps, Expansion
from ..data.lags import Times
from ..data.record import Array
from ..kernels.terms import Opaque
from ..progress import progress
from ..tensors import array, blocks, tensor
from .form import CEILING, Form, Sparse

# Kernel evaluations in one task: a few milliseconds, so that threads finish together and Ctrl-C is heard.
_TASK_SIZE = 4_000_000


def roll_out(
    form: Form, g: Expansion, states: Array, starts: Times, u: Array, noise: Array, steps: int, kept: int
) -> Array:
    """Return the outputs of the last `kept` of `steps` steps, ``(draws, runs, kept, p)``.

    Run r begins in ``states[:, r]``, one state for all draws or one for each, at row ``starts[r]`` of `u`
    ``(time, m)`` and `noise` ``(draws, time, p)``.
    """
    terms = [piece.term for piece in g.pieces if isinstance(piece, Bumps)]
    built_in = not any(isinstance(part, Opaque) for term in terms for part in term.parts)
    back_end = compiled_roll_out if built_in and g.offset.is_cpu else torch_roll_out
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
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        with progress("simulating", "runs", len(jobs)) as bar:
            for task, _ in zip(tasks, pool.map(run, tasks), strict=True):
                bar.update(len(task))
    finally:
        pool.shutdown(cancel_futures=True)
    return y


@torch.no_grad()
def torch_roll_out(
    form: Form, g: Expansion, states: Array, starts: Times, u: Array, noise: Array, steps: int, kept: int
) -> Array:
    """`roll_out` for any kernel on any device."""
    device, (draws, _, outputs), order = g.offset.device, noise.shape, states.shape[2]
    projection, transition = _Product(form.projection, device), _Product(form.transition, device)
    known = np.concatenate(
        [np.broadcast_to(u, (draws, *u.shape)), noise, np.ones_like(noise[..., :1])], axis=2
    )
    signals, y = tensor(known, device), g.offset.new_empty(draws, len(starts), kept, outputs)
    batches = blocks(len(starts), draws * _centres(g), cells=1 << 22)
    with progress("simulating", "steps", steps * len(batches)) as bar:
        for runs in batches:
            x = tensor(states[:, runs], device).expand(draws, -1, -1)
            times = torch.as_tensor(starts[runs], device=device)
            for step in range(steps):
                v = torch.cat([x, signals[:, times + step]], 2)
                following = transition(torch.cat([v, g(projection(v))], 2))
                following = following.nan_to_num(CEILING).clamp(-CEILING, CEILING)
                x = following[..., :order]
                if step >= steps - kept:
                    y[:, runs, step - steps + kept] = following[..., order:]
                bar.update()
    return array(y)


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


def _centres(g: Expansion) -> int:
    return sum(piece.weights.shape[2] for piece in g.pieces)
