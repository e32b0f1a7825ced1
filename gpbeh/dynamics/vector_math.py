"""Loops over centres that compile to vector instructions.

numba calls the C library's exp and cos one number at a time, which would be nine tenths of a simulation. The
polynomials here are accurate to a few units in the last place.
"""

import math

import numpy as np
from numba import njit

from ..data.record import Array

# Compiled code allocates nothing, so it can do without reference counts, on which threads would contend.
OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
inlined = njit(forceinline=True, **OPTIONS)

_EXP_SERIES = tuple((1 / math.factorial(k), 1 / math.factorial(k + 1)) for k in range(12, -1, -2))
_COS_SERIES = tuple((-(math.pi**2)) ** k / math.factorial(2 * k) for k in range(10, -1, -1))
_LOG2_HIGH, _LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = (
    1.5 * 2.0**52 + 1023
)  # adding it leaves the nearest integer, plus the exponent bias, in the low bits


@inlined
def exp(x: float) -> float:
    """Return eˣ, with x held within [−300, 709] to keep clear of denormals and infinity."""
    x = min(max(x, -300.0), 709.0)
    shifted = x * (1 / math.log(2)) + _ROUNDER
    whole = shifted - _ROUNDER
    rest = x - whole * _LOG2_HIGH - whole * _LOG2_LOW
    value, square = 0.0, rest * rest
    for even, odd in _EXP_SERIES:  # in pairs, which halves the chain of dependent steps
        value = value * square + (odd * rest + even)
    return value * np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)


@inlined
def cos(x: float) -> float:
    """Return cos x, as 2·cos²(x/2) − 1 on the nearest turn."""
    turns = x * (0.5 / math.pi)
    square = (turns - np.floor(turns + 0.5)) ** 2
    half = 0.0
    for coefficient in _COS_SERIES:
        half = half * square + coefficient
    return 2 * half * half - 1


@inlined
def add_pairings(total: Array, centres: Array, z: Array, distance: bool) -> None:
    """Add each centre's squared distance from `z`, or inner product with it. `centres` is a flat (D, M)."""
    count, done = len(total), 0
    while done + 4 <= len(z):  # four columns at a time, to spare loads and stores of `total`
        z0, z1, z2, z3 = z[done], z[done + 1], z[done + 2], z[done + 3]
        c0, c1 = centres[done * count :], centres[(done + 1) * count :]
        c2, c3 = centres[(done + 2) * count :], centres[(done + 3) * count :]
        if distance:
            for j in range(count):
                total[j] = (
                    total[j] + (c0[j] - z0) ** 2 + (c1[j] - z1) ** 2 + (c2[j] - z2) ** 2 + (c3[j] - z3) ** 2
                )
        else:
            for j in range(count):
                total[j] = total[j] + c0[j] * z0 + c1[j] * z1 + c2[j] * z2 + c3[j] * z3
        done += 4
    for column in range(done, len(z)):
        z0, c0 = z[column], centres[column * count :]
        for j in range(count):
            total[j] += (c0[j] - z0) ** 2 if distance else c0[j] * z0


@njit(forceinline=True, **OPTIONS | {"fastmath": {"contract", "reassoc"}})
def dot(a: Array, b: Array) -> float:
    """Return the inner product of `a` with as much of `b`."""
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@inlined
def add_rows(out: Array, gains: Array, rows: Array) -> None:
    """Add gains·rows to `out`. Pairs of rows halve its loads and stores."""
    for k in range(0, len(gains), 2):
        other = min(k + 1, len(gains) - 1)
        a, b, first, second = gains[k], gains[other] * (other > k), rows[k], rows[other]
        if a != 0 or b != 0:
            for j in range(rows.shape[1]):
                out[j] = out[j] + a * first[j] + b * second[j]
