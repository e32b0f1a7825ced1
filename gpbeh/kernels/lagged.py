"""Kernels that know the lags: the lag-additive Hammerstein kernel, and weights that decay."""

from dataclasses import replace
from typing import Any

from ..data.lags import Layout
from .parameters import Declaration, Setting
from .scalar import RBF
from .spec import Composite, Kernel, Scope, as_kernel
from .terms import Term


class Hammerstein(Kernel):
    """k = Σ_i k₀(u(t−i), u₂(t−i)): one static kernel k₀ applied at each lag, with the same parameters.

    It spans the g of a plant that is a static nonlinearity followed by linear dynamics.

    Parameters
    ----------
    *arguments : signal names and at most one kernel
        The signals default to ``"u"`` and k₀ to ``RBF()``. The channels need equally many lags; their delays
        may differ.

    Examples
    --------
    >>> from gpbeh.kernels import Matern
    >>> Hammerstein("pump", Matern(nu=1.5, ard=False))
    Hammerstein('pump', Matern(nu=1.5, ard=False))
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)

    def _check_arguments(self) -> None:
        static = [as_kernel(argument) for argument in self.arguments if not isinstance(argument, str)]
        if len(static) > 1:
            raise ValueError("Hammerstein takes one static kernel; join several with +")
        self.arguments = (*(self.signals or ("u",)), static[0] if static else RBF())

    def inner(self, layout: Layout, output: int | None) -> list[tuple[Kernel, Layout, int | None]]:
        return [(self.kernels[0], self._samples(layout)[0], output)]

    def terms(self, scope: Scope) -> list[Term]:
        static, samples = self._samples(scope.layout)
        terms = self.kernels[0].terms(Scope(static, scope.vector))
        gains = [scope.scale(columns).square().mean() for columns in samples]
        return [
            term.moved(columns, gain) for columns, gain in zip(samples, gains, strict=True) for term in terms
        ]

    def _samples(self, layout: Layout) -> tuple[Layout, list[list[int]]]:
        """Return the layout of one sample, and the columns of each sample in the window."""
        by_channel: dict[int, list[int]] = {}
        for column in sorted(layout.select(self.signals), key=lambda column: layout.columns[column][0]):
            by_channel.setdefault(layout.columns[column][0], []).append(column)
        if len(set(map(len, by_channel.values()))) > 1:
            raise ValueError(
                "Hammerstein needs equally many lags on its channels; add one Hammerstein per channel"
            )
        static = replace(layout, columns=tuple((channel, 0) for channel in by_channel))
        return static, [list(sample) for sample in zip(*by_channel.values(), strict=True)]


class Decay(Composite):
    """A kernel in which each sample of a channel counts `rate` times as much as the next newer one.

    A column's weight is rateᵃᵍᵉ. It multiplies the column's share of inner products and of squared
    distances, and in `Hammerstein` the term of its lag.

    Parameters
    ----------
    kernel : Kernel
        Give it ``ard=False``: one lengthscale per column could undo the decay.
    rate : number in (0, 1] or distribution, optional
    """

    def __init__(self, kernel: Any, *, rate: Setting = None) -> None:
        super().__init__(as_kernel(kernel), rate=rate)

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        return {"rate": Declaration(centre=1.5, spread=2.0, domain="fraction")}

    def terms(self, scope: Scope) -> list[Term]:
        weights = self.value("rate", scope) ** scope.vector.new_tensor(scope.layout.ages)
        if scope.weights is not None:
            weights = weights * scope.weights
        return self.kernels[0].terms(replace(scope, weights=weights.clamp_min(1e-300)))
