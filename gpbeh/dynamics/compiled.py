"""The roll-out in machine code, for built-in kernels on the CPU."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from ..core.expansion import Bumps, Expansion, Waves
from ..data.lags import Times
from ..data.record import Array
from ..kernels.terms import Part, Radial, Series
from ..tensors import CPU, array, tensor
from .form import CEILING, Form, Sparse
from .vector_math import OPTIONS, add_pairings, cos, dot, exp, inlined

RBF, MATERN, SERIES, EXP, COS = range(5)
# Tables are padded to this length and held in torch's aligned memory, so that loops run in whole vectors.
LANES = 16


class Packed(NamedTuple):
    """An Expansion as flat arrays. The tables hold sizes, and positions in `numbers` and `columns`."""

    slope: Array
    offset: Array
    pieces: NDArray[np.int64]  # first part, end part, centres, first output, outputs, weights
    parts: NDArray[np.int64]  # kind, columns, width, scale, centres, their step per draw, coefficients, count
    columns: NDArray[np.int64]
    numbers: Array


def pack(expansion: Expansion) -> Packed:
    """Flatten an expansion of built-in kernels."""
    numbers = [expansion.offset.new_empty(0)]
    columns: list[int] = []
    pieces: list[tuple[int, ...]] = []
    parts: list[tuple[int, ...]] = []

    def put(values: Tensor) -> int:
        position = sum(map(len, numbers))
        numbers.append(_padded(values.flatten()))
        return position

    for piece in expansion.pieces:
        first = len(parts)
        if isinstance(piece, Waves):
            width = piece.frequencies.shape[1]
            table = _padded(torch.cat([piece.frequencies, piece.phases[:, None]], 1))
            parts.append(
                (COS, len(columns), width, put(table.new_ones(width)), put(table), table[0].numel(), 0, 0)
            )
            columns += range(width)
        else:
            for part in piece.term.parts:
                kind, scale, coefficients = _recipe(part)
                places = put(scale), put(_padded((piece.centres[:, part.columns] * scale).T))
                parts.append(
                    (kind, len(columns), len(scale), *places, 0, put(coefficients), len(coefficients))
                )
                columns += part.columns
        weights = _padded(piece.weights * (piece.term.variance if isinstance(piece, Bumps) else 1.0))
        pieces.append((first, len(parts), weights.shape[2], piece.first, weights.shape[1], put(weights)))
    tables = np.array(pieces, dtype=np.int64).reshape(-1, 6), np.array(parts, dtype=np.int64).reshape(-1, 8)
    affine = array(expansion.slope.contiguous()), array(expansion.offset.contiguous())
    return Packed(*affine, *tables, np.array(columns, dtype=np.int64), array(torch.cat(numbers)))


def _recipe(part: Part) -> tuple[int, Tensor, Tensor]:
    nothing = part.scale[:0]
    if isinstance(part, Series):
        return (
            (EXP, part.scale, nothing)
            if part.coefficients is None
            else (SERIES, part.scale, part.coefficients)
        )
    assert isinstance(part, Radial)
    if part.smoothness == math.inf:
        return RBF, part.scale, nothing
    return MATERN, part.scale * math.sqrt(2 * part.smoothness), part.polynomial


def _padded(values: Tensor) -> Tensor:
    return torch.nn.functional.pad(values, (0, -values.shape[-1] % LANES))


def runner(
    form: Form,
    expansion: Expansion,
    states: Array,
    starts: Times,
    u: Array,
    noise: Array,
    steps: int,
    y: Array,
) -> Callable[[range], None]:
    """Return a function that fills `y` for a range of jobs, numbered draw by draw. It releases the GIL."""
    packed = pack(expansion)
    sizes = (
        states.shape[2] + u.shape[1] + y.shape[3] + 1 + packed.offset.shape[1],
        form.projection.height,
        form.transition.height,
    )
    room = tensor(np.zeros((7, max(int(packed.pieces[:, 2].max(initial=0)), *sizes))), CPU)
    system = form.projection, form.transition, packed

    def run(jobs: range) -> None:
        _run(*system, states, starts, u, noise, steps, y, jobs.start, jobs.stop, array(_padded(room).clone()))

    return run


@njit(**OPTIONS)
def _run(
    projection: Sparse,
    transition: Sparse,
    g: Packed,
    states: Array,
    starts: Times,
    u: Array,
    noise: Array,
    steps: int,
    y: Array,
    first_job: int,
    end_job: int,
    scratch: Array,
) -> None:
    order, inputs, (_, runs, kept, outputs) = states.shape[2], u.shape[1], y.shape
    one = order + inputs + outputs
    v, z, following = scratch[4], scratch[5, : projection.height], scratch[6, : transition.height]
    v[one] = 1.0
    for job in range(first_job, end_job):
        draw, run = job // runs, job % runs
        for i in range(order):
            v[i] = states[draw % len(states), run, i]
        for step in range(steps):
            time = starts[run] + step
            for i in range(inputs):
                v[order + i] = u[time, i]
            for i in range(outputs):
                v[order + inputs + i] = noise[draw, time, i]
            _multiply(projection, v, z)
            evaluate(g, draw, z, v[one + 1 : one + 1 + g.offset.shape[1]], scratch)
            _multiply(transition, v, following)
            for i in range(order):
                v[i] = _held(following[i])
            if step >= steps - kept:
                for i in range(outputs):
                    y[draw, run, step - steps + kept, i] = _held(following[order + i])


@inlined
def _held(value: float) -> float:
    return max(value, -CEILING) if value < CEILING else CEILING


@inlined
def _multiply(matrix: Sparse, vector: Array, product: Array) -> None:
    for i in range(len(product)):
        product[i] = 0.0
    for k in range(len(matrix.values)):
        product[matrix.rows[k]] += matrix.values[k] * vector[matrix.columns[k]]


@inlined
def evaluate(g: Packed, draw: int, z: Array, value: Array, scratch: Array) -> None:
    """Write one draw's `value` at z."""
    for i in range(len(value)):
        value[i] = g.offset[draw, i] + dot(z, g.slope[draw, i])
    for piece in range(len(g.pieces)):
        first, end, count, output, outputs, weights = g.pieces[piece]
        kernel, other = scratch[0, :count], scratch[1, :count]
        for part in range(first, end):
            part_values(g, part, draw, z, kernel if part == first else other, scratch)
            if part > first:
                for j in range(count):
                    kernel[j] *= other[j]
        for i in range(outputs):
            value[output + i] += dot(kernel, g.numbers[weights + (draw * outputs + i) * count :])


@inlined
def part_values(g: Packed, part: int, draw: int, z: Array, out: Array, scratch: Array) -> None:
    """Write one part's value at every centre into `out`."""
    kind, columns, width, scale, table, step, coefficients, degree = g.parts[part]
    count, centres = len(out), g.numbers[table + draw * step :]
    s, seen = scratch[2, :count], scratch[3, :width]
    for d in range(width):
        seen[d] = z[g.columns[columns + d]] * g.numbers[scale + d]
    for j in range(count):
        s[j] = 0.0
    add_pairings(s, centres, seen, kind <= MATERN)
    if kind == COS:
        phases = centres[width * count :]
        for j in range(count):
            out[j] = cos(s[j] + phases[j])
    elif kind in (RBF, EXP):
        gain = -0.5 if kind == RBF else 1.0
        for j in range(count):
            out[j] = exp(gain * s[j])
    else:
        if kind == MATERN:
            for j in range(count):
                s[j] = min(np.sqrt(s[j]), 300.0)
        for j in range(count):
            out[j] = 0.0
        for k in range(degree - 1, -1, -1):
            coefficient = g.numbers[coefficients + k]
            for j in range(count):
                out[j] = out[j] * s[j] + coefficient
        if kind == MATERN:
            for j in range(count):
                out[j] *= exp(-s[j])
