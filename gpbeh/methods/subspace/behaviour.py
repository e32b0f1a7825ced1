"""The exact Gram form: what noise-free windows say of a system before any model is identified."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from ...core.hankel import Windows
from ...data.channels import Channels, Experiments, experiments
from ...data.record import Array, Record
from ...errors import ExcitationWarning, warn, whole_number
from ...kernels.text import kernel_from
from ...tensors import EPSILON, Device, array, usable_device
from .features import Features, static_hyperparameters
from .membership import SPAN_TOLERANCE, Membership, sliding_sums
from .projection import Dynamics, column_groups
from .series import Series

_WIDEST = 4000
_WIDEST_SPREAD = 1e4
_RANK_CUT = 1e4 * EPSILON


def behaviour(
    data: Experiments, *, kernel: Any, lag: int, tolerance: float = SPAN_TOLERANCE, device: Device = "cpu"
) -> Behaviour:
    """Apply the nonlinear fundamental lemma to noise-free data from x⁺ = Ax + Bφ(u), y = Cx + Dφ(u).

    Nothing is tuned or rescaled. For noisy data, or a kernel of infinite rank, use `identify`.

    Parameters
    ----------
    data : Record or list of Records
    kernel : Kernel, its text, or a GPyTorch kernel
        A kernel on one sample of the inputs whose features span φ. A parameter left out is 1.
    lag : int
        The horizon L. Windows hold L past and L future samples.
    tolerance : float
        Relative size under which a residual, a singular value or a distance counts as zero.
    device : str or torch.device

    Examples
    --------
    >>> import gpbeh as gb
    >>> train, test = gb.examples.valve(300, noise=0).split(0.7)
    >>> exact = gb.behaviour(train, kernel="polynomial(degree=3)", lag=4)
    >>> exact.order, bool(exact.membership(test).is_member.all())
    (3, True)
    """
    records, device = experiments(data), usable_device(device)
    channels = Channels.of(records, standardise=False)
    hyperparameters = static_hyperparameters(kernel_from(kernel), channels.u_names, device, learn=False)
    series = Series.of([channels.align(record) for record in records], len(channels.u_names), device)
    (operator,) = hyperparameters.operators(hyperparameters.start)
    found = Behaviour.of(channels, series, operator, whole_number("lag", lag, 1), tolerance)
    if found.excitation_rank < found.required_rank:
        warn(
            f"the input features have excitation rank {found.excitation_rank}, and the lemma needs "
            f"{found.required_rank}, so some trajectories of the system lie outside the span of these data",
            ExcitationWarning,
        )
    return found


@dataclass(frozen=True, eq=False, repr=False)
class Behaviour:
    """The span of a system's windows of 2·`lag` samples.

    Each Gram matrix of the paper is Ψ'Ψ for the kernel's pivoted-Cholesky features Ψ, so all comes from
    a QR factor of their windows: the same numbers, at a cost linear in the length.

    Attributes
    ----------
    is_centred : bool
        Whether Π and the states have their mean removed. They have if the features span the constants, which
        would otherwise show as a false state with pole 1.
    """

    channels: Channels
    series: Series
    features: Features
    lag: int
    tolerance: float
    is_centred: bool

    @classmethod
    def of(
        cls,
        channels: Channels,
        series: Series,
        operator: Any,
        lag: int,
        tolerance: float,
        *,
        centre: bool = False,
    ) -> Behaviour:
        """Factor the windows, and refuse data outside the lemma. `centre` allows for offsets."""
        if not 0 < tolerance < 1:
            raise ValueError(f"tolerance must lie between 0 and 1, such as 1e-6; got {tolerance!r}")
        series.require_windows(lag, 2)
        limit = _WIDEST // (2 * lag) - series.y.shape[1]
        features = Features.of(operator, series.inputs, 0.0, max(limit, 0) + 1)
        if len(features) > limit:
            raise ValueError(
                f"at lag {lag}, windows of this kernel's features pass the limit of {_WIDEST} values; use a "
                "shorter lag, a kernel of lower rank, or gb.identify's default method"
            )
        spread = float(features.lower[0, 0] / features.lower.diagonal().min())
        if spread > _WIDEST_SPREAD and not any(term.is_stationary for term in operator.terms):
            raise ValueError(
                f"on these inputs the kernel's features differ in size by {spread:.0e}, so rounding hides "
                "the "
                "small ones; shift and scale u to about ±1, or use gb.identify, which does"
            )
        features = replace(features, mean=torch.zeros_like(features.mean))
        basis = torch.linalg.qr(features(series.inputs)).Q
        constant = float((1 - basis @ basis.sum(0)).square().mean()) < 1e-10
        found = cls(channels, series, features, lag, tolerance, centre or constant)
        found._check()
        return found

    @property
    def projection(self) -> Array:
        """Π = O·X, the oblique projection of the future outputs on the past, ``(p·lag, windows)``."""
        past = self._groups[1]
        rows = torch.cat([block[:, past] @ self._past_weights for block in self._windows.rows()])
        return array(rows - self.is_centred * rows.mean(0)).T

    @property
    def singular_values(self) -> Array:
        """Of Π."""
        return self._svd[0].copy()

    @property
    def order(self) -> int:
        """The rank of Π."""
        return int((self._svd[0] > self.tolerance * self._future_size).sum())

    @property
    def observability(self) -> Array:
        """O = [C; CA; …], ``(p·lag, order)``."""
        values, directions = self._svd
        return directions[:, : self.order] * np.sqrt(values[: self.order])

    @property
    def states(self) -> Array:
        """X', the state in the middle of each window, ``(windows, order)``: x(lag) … x(T − lag)."""
        return self.projection.T @ self.observability / self._svd[0][: self.order]

    @property
    def A(self) -> Array:
        """``(order, order)``."""
        return self.dynamics().A

    @property
    def C(self) -> Array:
        """``(p, order)``."""
        return self.observability[: len(self.channels.y_names)]

    @property
    def poles(self) -> NDArray[np.complex128]:
        """The eigenvalues of A, slowest first."""
        return self.dynamics().poles

    @cached_property
    def excitation_rank(self) -> int:
        """The rank of the Gram matrix of input windows of 2·`lag` + `order` samples."""
        windows = Windows(self.features(self.series.u), self.series.whole, 2 * self.lag + self.order)
        if not len(windows):
            return 0
        every = torch.arange(windows.depth * len(self.features), device=self.series.u.device)
        return len(_balanced_svd(windows.triangle(every)[:, 1:])[1])

    @property
    def required_rank(self) -> int:
        """The excitation rank at which the data span every trajectory. Constant features count once."""
        values = self.features(self.series.inputs)
        varying = len(_balanced_svd(values - values.mean(0), values)[1])
        return (2 * self.lag + self.order) * varying + len(self.features) - varying

    def dynamics(self, order: int | None = None) -> Dynamics:
        """Return A and C from the shift structure of O."""
        outputs, (values, directions) = len(self.channels.y_names), self._svd
        order = self.order if order is None else order
        observability = directions[:, :order] * np.sqrt(values[:order].clip(1e-300))
        if not order:
            raise ValueError("the outputs follow the inputs without memory, so the system has no state")
        if np.linalg.matrix_rank(directions[:-outputs, :order], 1e-9) < order:
            raise ValueError(
                f"a horizon of {self.lag} is too short to show how {order} states move; raise lag"
            )
        return Dynamics.of(observability, outputs, values / len(self._windows) ** 0.5)

    def predict(self, u: Any, past: Record) -> Array:
        """Return the outputs ``(lag, p)`` for the `lag` inputs `u` that follow `past`, without a model."""
        before, future = self.channels.align(past, "past")[-self.lag :], self.channels.inputs(u)
        if len(before) < self.lag or len(future) != self.lag:
            raise ValueError(
                f"the predictor takes {self.lag} or more past samples and exactly {self.lag} inputs; "
                f"got {len(before)} and {len(future)}"
            )
        signals = np.vstack([before, np.pad(future, ((0, 0), (0, len(self.channels.y_names))))])
        if not np.isfinite(signals).all():
            raise ValueError(f"the predictor needs the last {self.lag} samples of past, and u, without a gap")
        (window,) = self._windows_of(signals)[1].rows()
        known = torch.cat(self._groups[:2])
        return array(window[0, known] @ self._weights(self._upper[:, 1:])[0]).reshape(self.lag, -1)

    def membership(self, data: Record) -> Membership:
        """Return each window's distance d from the span of the data. It is a trajectory if d = 0."""
        signals, depth = self.channels.align(data), 2 * self.lag
        if len(signals) < depth:
            raise ValueError(f"the record has {len(signals)} samples, and a window has {depth}")
        u, windows = self._windows_of(signals)
        missed = self.features.missed(u, windows.signal[:, : len(self.features)])
        missed[missed < _RANK_CUT * self.features.operator.diagonal(u)] = 0.0
        outputs, hidden = len(self.channels.y_names), sliding_sums(array(missed), depth)
        return Membership.by_span(self._parity, windows, outputs, self.tolerance, hidden)

    def __repr__(self) -> str:
        return (
            f"Behaviour of order {self.order} from {len(self._windows)} windows of {2 * self.lag} samples; "
            f"excitation rank {self.excitation_rank} of {self.required_rank}"
        )

    def _check(self) -> None:
        _, misfit, rank = self._weights(self._spread)
        if rank >= len(self._windows) - self.is_centred:
            raise ValueError(
                f"too little data: the {len(self._windows)} windows are all independent, so they show no "
                f"relation; lag {self.lag} with {len(self.features)} feature(s) needs more than "
                f"{2 * self.lag * len(self.features)} plus the order"
            )
        if misfit > self.tolerance * self._future_size:
            raise ValueError(
                f"the past and the inputs leave {misfit / self._future_size:.2g} of the future outputs "
                f"unexplained, over the tolerance of {self.tolerance:g}. The exact form needs noise-free "
                "data "
                "near size 1, a kernel that spans φ and a lag that shows every state; otherwise use "
                "gb.identify's default method"
            )

    def _windows_of(self, signals: Array) -> tuple[Tensor, Windows]:
        series = Series.of([signals], len(self.channels.u_names), self.series.u.device)
        return series.u, series.windows(self.features(series.u), 2 * self.lag)

    @cached_property
    def _windows(self) -> Windows:
        return self.series.windows(self.features(self.series.u), 2 * self.lag)

    @cached_property
    def _groups(self) -> tuple[Tensor, ...]:
        return column_groups(len(self.features), self.series.y.shape[1], self.lag, self.series.u.device)

    @cached_property
    def _upper(self) -> Tensor:
        """The QR factor of [1, future φ, past, future outputs]."""
        return self._windows.triangle(torch.cat(self._groups))

    @property
    def _spread(self) -> Tensor:
        return self._upper[int(self.is_centred) :, 1:]

    @property
    def _future_size(self) -> float:
        return float(self._spread[:, -len(self._groups[2]) :].norm())

    def _weights(self, upper: Tensor) -> tuple[Tensor, float, int]:
        """Return the weights of the future outputs, the norm of what they miss, and the rank."""
        count = len(self._groups[2])
        known, future = upper[:, :-count], upper[:, -count:]
        left, values, right = _balanced_svd(known, self._upper[:, 1:-count])
        weights = (right / values) @ (left.T @ future)
        return weights, float((future - known @ weights).norm()), len(values)

    @cached_property
    def _past_weights(self) -> Tensor:
        return self._weights(self._spread)[0][len(self._groups[0]) :]

    @cached_property
    def _svd(self) -> tuple[Array, Array]:
        past = self._spread[:, len(self._groups[0]) : -len(self._groups[2])]
        _, values, right = torch.linalg.svd(past @ self._past_weights, full_matrices=False)
        return array(values), array(right.T)

    @cached_property
    def _parity(self) -> Tensor:
        """Orthonormal rows that annul [1, window] for each window in the span."""
        upper = self._upper[:, 1:][:, torch.cat(self._groups).argsort()]
        size = upper.norm(dim=0).clamp_min(1e-300)
        _, values, right = torch.linalg.svd(upper / size, full_matrices=False)
        null = right[values <= max(1e-3 * self.tolerance, _RANK_CUT) * values[0]] / size
        return pad(torch.linalg.qr(null.T).Q.T, (1, 0))


def _balanced_svd(matrix: Tensor, like: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Return U, s, V with matrix·V = U·s, at its rank once the columns of `like` have unit length."""
    size = (matrix if like is None else like).norm(dim=0).clamp_min(1e-300)
    left, values, right = torch.linalg.svd(matrix / size, full_matrices=False)
    kept = values > _RANK_CUT * max(float(values[0]), 1.0)
    return left[:, kept], values[kept], (right[kept] / size).T
