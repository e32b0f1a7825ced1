"""With A and C known, the output is linear in whatever drives [x⁺; y]."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg import block_diag
from torch import Tensor

from ...core.least_squares import triangle
from ...data.record import Array
from ...dynamics.kalman import Filter
from ...tensors import array, blocks, tensor
from .projection import LEAST_NOISE, Dynamics
from .series import Series

# An unknown state is this many times the noise: it then biases a fit by the square of the inverse.
DIFFUSE = 1e8

_KEPT_CELLS = 1 << 23


@dataclass(frozen=True, eq=False)
class Regressors:
    """Each of the signals that `values` gives for some rows, entering [x⁺; y] along each of `directions`."""

    directions: Array
    count: int
    values: Callable[[slice], Tensor]

    @property
    def size(self) -> int:
        """The number of coefficients, which run direction by direction."""
        return self.directions.shape[1] * self.count


@dataclass(frozen=True, eq=False)
class Errors:
    """The errors of a fitted simulation, ``(time, p)``: NaN at gaps and where a first state absorbs them."""

    values: Array
    outputs: Array
    parameters: float

    @cached_property
    def counts(self) -> Array:
        """How many errors each output has."""
        return (~np.isnan(self.values)).sum(axis=0).clip(1)

    @cached_property
    def noise(self) -> Array:
        """Each output's standard deviation of error, made up for the parameters that were fitted."""
        spare = np.maximum(self.counts - self.parameters / len(self.counts), 0.1 * self.counts)
        return np.sqrt(np.nansum(np.square(self.values), axis=0) / spare).clip(LEAST_NOISE)

    @cached_property
    def redundancy(self) -> float:
        """How many rows are worth one independent row: Bartlett's sum of products of autocorrelations."""
        length = len(self.values)
        lags, size = min(length // 16, 300), next_fast_len(length + 300, real=True)
        signals = np.nan_to_num([self.values, self.outputs - self.values])
        products = irfft(np.abs(rfft(signals, size, axis=1)) ** 2, size, axis=1)[:, : lags + 1]
        correlations = products[:, 1:] / products[:, :1].clip(1e-300)
        taper = np.linspace(1, 0, lags, endpoint=False)
        # A fit takes away just the errors that resemble it, so the errors' own colour counts too.
        shared = max((taper @ (correlations[0] * each)).mean() for each in correlations)
        return float(np.clip(1 + 2 * shared, 1.0, max(length / 20, 1.0)))

    def cost(self, redundancy: float) -> float:
        """Return the Bayesian information criterion per row, for rows of this `redundancy`."""
        rows = max(float(self.counts.sum()) / redundancy, 8.0)
        squares = (np.nansum(np.square(self.values), axis=0) / self.counts).clip(LEAST_NOISE**2)
        spare = max(1 - self.parameters / self.counts.sum(), 1e-3)
        return float(np.log(squares).mean() + self.parameters * np.log(rows) / rows / spare)


class Regression:
    """The output, the offsets and some regressors, whitened for white `noise` and a `walk` on the sensors.

    The state is unknown at the start and after each row without inputs.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        series: Series,
        noise: Array,
        regressors: Sequence[Regressors],
        walk: Array | None = None,
    ) -> None:
        self.dynamics, self.series, self.regressors = dynamics, series, regressors
        self.noise = noise.clip(1e-4 * noise.max())
        self.walk = np.empty(0) if walk is None else walk
        self.width = len(noise) + sum(each.size for each in regressors) + 1
        self._kept: list[tuple[Tensor, Array]] = []

    def rows(self) -> Iterator[Tensor]:
        """Yield blocks of [offsets, regressors, output], one row for each sample and output."""
        return (block for block, _ in self._blocks())

    def triangle(self, penalty: Tensor | None = None) -> Tensor:
        """Return the `triangle` of the rows, with a `penalty` on each column."""
        return triangle(self.rows, penalty=penalty)

    def errors(self, coefficients: Tensor, parameters: float) -> Errors:
        """Return what these coefficients leave of the output."""
        parts = []
        for block, weights in self._blocks():
            left = array(block[:, -1] - block[:, :-1] @ coefficients).reshape(weights.shape) * self.noise
            parts.append(np.where(weights * self.noise.max() > DIFFUSE**-0.5, left, np.nan))
        return Errors(np.vstack(parts), array(self.series.y), parameters)

    def states(self, coefficients: Tensor) -> Tensor:
        """Return the states that these coefficients give, ``(time, order)``."""
        source, order = self.filter(), self.dynamics.order
        source.directions *= np.append(array(coefficients), -np.ones(len(self.noise)))
        parts = []
        for rows in self._slices:
            values, scales = self._columns(rows)
            parts.append(source.track(array(values), scales, self.series.seen[rows]).states[:, :order])
        return tensor(np.vstack(parts), coefficients.device)

    def whitened(self, rows: slice, source: Filter) -> tuple[Tensor, Array]:
        """Return the next block from a `filter`, and its weights."""
        block, weights = source.whiten(*self._columns(rows), self.series.seen[rows])
        block, outputs = block.flatten(0, 1), len(self.noise)
        if outputs > 1:
            block = torch.cat([block[:, :-outputs], block[:, -outputs:].sum(1, keepdim=True)], 1)
        return block, weights

    def filter(self) -> Filter:
        """Return a filter at the start of the series, on the state [x; sensor noise; its walk]."""
        order, outputs = self.dynamics.order, len(self.noise)
        columns = [each.directions.repeat(each.count, axis=1) for each in self.regressors]
        directions = np.hstack([self.dynamics.offsets, *columns, np.eye(order + outputs)[:, order:]])
        walks = len(self.walk)
        A = block_diag(self.dynamics.A, np.diag(np.repeat([0.0, 1.0], [outputs, walks])))
        return Filter(
            A,
            np.hstack([self.dynamics.C, np.eye(outputs), np.eye(outputs, walks)]),
            np.diag(np.concatenate([np.full(order, DIFFUSE * self.noise.max()), self.noise, self.walk])),
            np.insert(directions, [order] * (outputs + walks), 0.0, axis=0),
            np.zeros_like(A),
        )

    @property
    def _slices(self) -> list[slice]:
        return blocks(len(self.series), self.width * len(self.noise) + 4 * self.dynamics.order)

    def _columns(self, rows: slice) -> tuple[Tensor, Array]:
        """Return the filter's values and the size of its shocks."""
        y, outputs = self.series.y[rows], len(self.noise)
        columns = [
            part for each in self.regressors for part in [each.values(rows)] * each.directions.shape[1]
        ]
        scales = np.ones((len(y), self.dynamics.order + outputs + len(self.walk)))
        after_input = self.series.driven[max(rows.start - 1, 0) : rows.stop - 1]
        scales[len(y) - len(after_input) :, : self.dynamics.order] = ~after_input[:, None]
        return torch.cat([torch.ones_like(y), *columns, y], 1), scales

    def _blocks(self) -> Iterator[tuple[Tensor, Array]]:
        if self._kept:
            yield from self._kept
            return
        source, width, kept = self.filter(), self.width * len(self.noise), []
        for rows in self._slices:
            yield (block := self.whitened(rows, source))
            kept += [block] * (len(self.series) * width <= _KEPT_CELLS)
        self._kept = kept


def everywhere(dynamics: Dynamics, values: Tensor) -> Regressors:
    """Return signals that may enter every state and output."""
    return Regressors(np.eye(dynamics.order + len(dynamics.C)), values.shape[1], values.__getitem__)


def penalties(like: Tensor, *groups: tuple[int, float]) -> Tensor:
    """Return a penalty per column from (columns, penalty) pairs; the output's own column gets none."""
    return tensor(np.concatenate([*(np.full(*group) for group in groups), [0.0]]), like.device)
