"""g and its gradient at one point: in machine code for built-in kernels, and through torch for the rest."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from ...data.record import Array
from ..compiled import EXP, MATERN, RBF, Packed, part_values
from ..vector_math import OPTIONS, dot, exp, inlined

_STEP = 1e-5


class Tables(NamedTuple):
    """A bank's terms, each with its variance as weights, and where each adds to the row of kernel values."""

    packed: Packed
    offsets: NDArray[np.int64]


def expand(
    source: Any, dual: Array, z: Array, kernel: Array, value: Array, gradient: Array, scratch: Array
) -> None:
    """Fill the `kernel` values at z, g's `value` and, unless it is empty, its `gradient` ``(q, d)``.

    This body serves a Bank of kernels that only torch knows, by central differences.
    """
    steps = _STEP * np.eye(len(z))[: len(z) * (gradient.size > 0)]
    values = source.values(np.vstack([z, z + steps, z - steps]))
    kernel[:], value[:] = values[0], dual @ values[0]
    if gradient.size:
        gradient[:] = dual @ np.subtract(*np.split(values[1:], 2)).T / (2 * _STEP)


@overload(expand, jit_options=OPTIONS | {"forceinline": True})
def _for_tables(source, dual, z, kernel, value, gradient, scratch):  # type: ignore[no-untyped-def]
    return lambda source, dual, z, kernel, value, gradient, scratch: _expand(
        source, dual, z, kernel, value, gradient, scratch
    )


@inlined
def _expand(
    source: Tables, dual: Array, z: Array, kernel: Array, value: Array, gradient: Array, scratch: Array
) -> None:
    g = source.packed
    for j in range(len(kernel)):
        kernel[j] = 0.0
    for i in range(len(gradient)):
        for d in range(len(z)):
            gradient[i, d] = 0.0
    for piece in range(len(g.pieces)):
        first, end, count, _, _, weights = g.pieces[piece]
        at, variance = source.offsets[piece], g.numbers[weights:]
        others, own, total = scratch[0, :count], scratch[1, :count], kernel[at:]
        if first == end:
            for j in range(count):
                total[j] += variance[j]
        # Each part in turn comes last, so that its derivative can multiply the product of the others.
        for last in range(first, end if gradient.size else min(first + 1, end)):
            for j in range(count):
                others[j] = variance[j]
            for part in range(first, end):
                if part != last:
                    part_values(g, part, 0, z, own, scratch)
                    for j in range(count):
                        others[j] *= own[j]
            part_values(g, last, 0, z, own, scratch)
            if last == first:
                for j in range(count):
                    total[j] += others[j] * own[j]
            if gradient.size:
                _add_gradient(g, last, others, own, dual, at, gradient, scratch)
    for i in range(len(value)):
        value[i] = dot(kernel, dual[i])


@inlined
def _add_gradient(
    g: Packed, part: int, others: Array, own: Array, dual: Array, at: int, gradient: Array, scratch: Array
) -> None:
    """Add the slope through one part, just after `part_values` has left its pairings in `scratch`."""
    kind, columns, width, scale, table, _, coefficients, degree = g.parts[part]
    count = len(own)
    s, seen = scratch[2, :count], scratch[3, :width]
    if kind not in (RBF, EXP):
        for j in range(count):
            own[j] = 0.0
        for k in range(degree - 1, -1, -1):
            # A Matérn kernel is p(r)·exp(−r), whose slope has the polynomial p' − p.
            coefficient = (k + 1) * g.numbers[coefficients + k + 1] if k + 1 < degree else 0.0
            coefficient -= g.numbers[coefficients + k] if kind == MATERN else 0.0
            for j in range(count):
                own[j] = own[j] * s[j] + coefficient
        if kind == MATERN:
            for j in range(count):
                own[j] *= -exp(-s[j]) / max(s[j], 1e-8)
    for i in range(len(gradient)):
        weights = dual[i, at:]
        if weights[0] == 0:  # another block's output
            continue
        for j in range(count):
            s[j] = others[j] * own[j] * weights[j]
        total = _sum(s) if kind <= MATERN else 0.0
        for d in range(width):
            slope = dot(s, g.numbers[table + d * count :]) - seen[d] * total
            gradient[i, g.columns[columns + d]] += g.numbers[scale + d] * slope


@inlined
def _sum(values: Array) -> float:
    a = b = c = d = 0.0
    for j in range(0, len(values), 4):
        a, b, c, d = a + values[j], b + values[j + 1], c + values[j + 2], d + values[j + 3]
    return a + b + c + d
