"""The built-in scalar kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from ..data.lags import Layout
from ..data.record import Array
from ..errors import one_of, whole_number
from .parameters import Declaration, Setting
from .spec import Kernel, Scope
from .terms import MATERN_POLYNOMIALS, Part, Radial, Series, Term

HIGHEST_DEGREE = 100

_SHORTER, _LONGER = 0.75, 2.5  # the prior's spread of a log lengthscale, below and above its centre


class Constant(Kernel):
    """k = variance: an unknown offset."""

    def __init__(self, *, variance: Setting = None) -> None:
        super().__init__(variance=variance)

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        return {"variance": Declaration()}

    def terms(self, scope: Scope) -> list[Term]:
        return [Term(self.value("variance", scope), ())]


class Linear(Kernel):
    """k = Σ_d variance_d · z_d·z₂_d.

    Parameters
    ----------
    *signals : str
    variance : number, one number per column, or distribution, optional
    ard : bool
        Learn one variance per column instead of one for all.
    """

    def __init__(self, *signals: str | Sequence[str], variance: Setting = None, ard: bool = False) -> None:
        super().__init__(*signals, variance=variance, ard=ard)

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        labels = _labels(self, layout)
        shape = _per_column(self, "variance", len(labels))
        return {"variance": Declaration(shape, -math.log(len(labels)), labels=labels)}

    def terms(self, scope: Scope) -> list[Term]:
        columns = scope.layout.select(self.signals)
        scale = scope.scale(columns, self.value("variance", scope).sqrt())
        return [Term(scale.new_ones(()), (Series(columns, scale, scale.new_tensor([0.0, 1.0])),))]


class _Scaled(Kernel):
    """variance times a function of the columns divided by their lengthscales."""

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        count = len(labels := _labels(self, layout))
        # Distances between standardised rows grow as √count.
        shape, centre = _per_column(self, "lengthscale", count), 0.5 * math.log(count)
        prior = partial(_against_roughness, centre), partial(_log_lengthscales, centre, shape)
        lengthscale = Declaration(shape, centre, _LONGER, "positive", *prior, labels)
        return {"lengthscale": lengthscale, "variance": Declaration()}

    def terms(self, scope: Scope) -> list[Term]:
        columns = scope.layout.select(self.signals)
        scale = scope.scale(columns, self.value("lengthscale", scope).reciprocal())
        return [Term(self.value("variance", scope), (self._part(columns, scale, scope),))]

    def _part(self, columns: list[int], scale: Tensor, scope: Scope) -> Part:
        raise NotImplementedError


class RBF(_Scaled):
    """k = variance · exp(−r²/2), with r = ‖(z − z₂) / lengthscale‖.

    Parameters
    ----------
    *signals : str
    lengthscale : number, one number per column, or distribution, optional
    variance : number or distribution, optional
    ard : bool
        Learn one lengthscale per column instead of one for all.
    """

    def __init__(
        self,
        *signals: str | Sequence[str],
        lengthscale: Setting = None,
        variance: Setting = None,
        ard: bool = True,
    ) -> None:
        super().__init__(*signals, lengthscale=lengthscale, variance=variance, ard=ard)

    def _part(self, columns: list[int], scale: Tensor, scope: Scope) -> Part:
        return Radial(columns, scale, math.inf)


class Matern(_Scaled):
    """The Matérn kernel, for functions rougher than `RBF` allows, whose other parameters it shares.

    Parameters
    ----------
    nu : 0.5, 1.5 or 2.5
        Smoothness.
    """

    def __init__(
        self,
        *signals: str | Sequence[str],
        nu: float = 2.5,
        lengthscale: Setting = None,
        variance: Setting = None,
        ard: bool = True,
    ) -> None:
        one_of("Matern nu", nu, MATERN_POLYNOMIALS)
        super().__init__(*signals, nu=nu, lengthscale=lengthscale, variance=variance, ard=ard)

    def _part(self, columns: list[int], scale: Tensor, scope: Scope) -> Part:
        return Radial(columns, scale, self.nu)


class Polynomial(_Scaled):
    """k = variance · (offset + s)^degree, with s = Σ_d z_d·z₂_d / lengthscale_d².

    Parameters
    ----------
    degree : int
    offset : number or distribution
        1 unless told otherwise, since the other parameters can stand in for it. 0 keeps only the top degree.
    lengthscale, variance, ard
        As for `RBF`.
    """

    def __init__(
        self,
        *signals: str | Sequence[str],
        degree: int = 2,
        offset: Setting = 1.0,
        lengthscale: Setting = None,
        variance: Setting = None,
        ard: bool = True,
    ) -> None:
        degree = _degree(degree)
        super().__init__(
            *signals, degree=degree, offset=offset, lengthscale=lengthscale, variance=variance, ard=ard
        )

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        return super().declarations(layout) | {"offset": Declaration(domain="non-negative")}

    def _part(self, columns: list[int], scale: Tensor, scope: Scope) -> Part:
        binomials = scale.new_tensor([float(math.comb(self.degree, k)) for k in range(self.degree + 1)])
        powers = scale.new_tensor(range(self.degree, -1, -1))
        return Series(columns, scale, binomials * self.value("offset", scope) ** powers)


class Volterra(_Scaled):
    """The Fock-space kernel of Volterra series: k = variance · Σ_k sᵏ / (k!·ρ_k), with s as in `Polynomial`.

    With neither `weights` nor `degree`, every ρ_k is 1 and the sum is exp(s).

    Parameters
    ----------
    weights : list, function of k, or distribution, optional
        ρ_0, ρ_1, …. An infinite weight removes its degree. A function is taken up to `degree`, or to 100.
    degree : int, optional
        Where the series stops. Its weights are learned unless given.
    lengthscale, variance, ard
        As for `RBF`.
    """

    def __init__(
        self,
        *signals: str | Sequence[str],
        weights: Setting | Callable[[int], float] = None,
        degree: int | None = None,
        lengthscale: Setting = None,
        variance: Setting = None,
        ard: bool = True,
    ) -> None:
        degree = None if degree is None else _degree(degree)
        if callable(weights) and not hasattr(weights, "log_prob"):
            weights = [_weight(weights, k) for k in range((degree or HIGHEST_DEGREE) + 1)]
        if weights is not None and degree is None:
            if not hasattr(weights, "__len__"):
                raise ValueError("Volterra needs a degree, unless its weights are a list or a function")
            degree = _degree(len(weights) - 1)
        super().__init__(
            *signals, weights=weights, degree=degree, lengthscale=lengthscale, variance=variance, ard=ard
        )

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        own = {} if self.degree is None else {"weights": Declaration((self.degree + 1,), domain="weight")}
        return super().declarations(layout) | own

    def _part(self, columns: list[int], scale: Tensor, scope: Scope) -> Part:
        if self.degree is None:
            return Series(columns, scale, None)
        factorials = scale.new_tensor([float(math.factorial(k)) for k in range(self.degree + 1)])
        return Series(columns, scale, 1 / (factorials * self.value("weights", scope)))


def _labels(kernel: Kernel, layout: Layout) -> tuple[str, ...]:
    return tuple(layout.labels[column] for column in layout.select(kernel.signals))


def _per_column(kernel: Kernel, name: str, count: int) -> tuple[int, ...]:
    setting: Any = kernel.settings[name]
    return (count,) if kernel.ard or isinstance(setting, list) or getattr(setting, "batch_shape", ()) else ()


def _degree(degree: Any) -> int:
    if whole_number("degree", degree, 1) > HIGHEST_DEGREE:
        raise ValueError(f"degree is {degree}, over the limit of {HIGHEST_DEGREE}")
    return int(degree)


def _weight(weights: Callable[[int], float], k: int) -> float:
    try:
        return float(weights(k))
    except OverflowError:
        return np.inf


def _against_roughness(centre: float, lengthscale: Tensor) -> Tensor:
    """Narrow the prior's short side. A kernel that is short in many columns would pass for the noise."""
    below = (centre - lengthscale.log()).clamp_min(0.0)
    constant = lengthscale.numel() * math.log(2 * _LONGER / (_SHORTER + _LONGER))
    return constant - 0.5 * (_SHORTER**-2 - _LONGER**-2) * below.square().sum()


def _log_lengthscales(centre: float, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    is_short = random.uniform(size=shape) < _SHORTER / (_SHORTER + _LONGER)
    return centre + np.abs(random.standard_normal(shape)) * np.where(is_short, -_SHORTER, _LONGER)
