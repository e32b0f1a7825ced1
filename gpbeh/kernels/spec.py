"""Kernels as plain descriptions that name signals, and their sums and products."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..data.lags import Lags, Layout
from ..data.record import Record
from ..tensors import Device
from .parameters import Declaration, Fixed, Free, ParameterVector, Setting, plain
from .terms import Term

if TYPE_CHECKING:
    from .module import SignalKernel


@dataclass(frozen=True, eq=False)
class Scope:
    """What a kernel needs to make its terms: the columns, the parameter vector and any weights by lag."""

    layout: Layout
    vector: Tensor
    weights: Tensor | None = None

    def scale(self, columns: list[int], own: Tensor | None = None) -> Tensor:
        """Return what multiplies each of `columns`: a kernel's `own` scale and the root of the weight."""
        scale = (self.vector.new_ones(()) if own is None else own).expand(len(columns))
        return scale if self.weights is None else scale * self.weights[columns].sqrt()


class Kernel:
    """A kernel on lagged signals. Combine kernels with ``+`` and ``*``.

    Signals are named as ``"u"`` (all inputs), ``"y"`` (all past outputs), a channel's name, or one lag such
    as ``"pump(t-2)"``; a kernel that names none acts on all. A parameter left out is learned, a number
    fixes it, and a Pyro or torch distribution is its prior.

    Attributes
    ----------
    arguments : tuple
        Signal names and inner kernels.
    settings : dict
        Parameters and options. They can also be read as attributes: ``kernel.lengthscale``.
    """

    def __init__(self, *arguments: Any, **settings: Setting) -> None:
        lists = (argument if isinstance(argument, list | tuple) else [argument] for argument in arguments)
        self.arguments = tuple(item for items in lists for item in items)
        self.settings = {name: plain(setting) for name, setting in settings.items()}
        self._check_arguments()

    def _check_arguments(self) -> None:
        if len(self.signals) < len(self.arguments):
            raise ValueError(
                f"{type(self).__name__} takes signal names first and its parameters by keyword; "
                f"got {list(self.arguments)}"
            )

    @property
    def signals(self) -> tuple[str, ...]:
        """The signals that this kernel names."""
        return tuple(argument for argument in self.arguments if isinstance(argument, str))

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The kernels inside this one."""
        return tuple(argument for argument in self.arguments if isinstance(argument, Kernel))

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("settings", ()):
            return self.settings[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def to_gpytorch(self, data: Record, lag: int | Lags, *, device: Device = "cpu") -> SignalKernel:
        """Build a float64 GPyTorch kernel on the regressors of `data`, as `Lags.layout` orders them.

        Parameters left out become trainable, and their priors are registered with GPyTorch. A matrix-valued
        kernel gives p rows per regressor, interleaved like GPyTorch's ``MultitaskKernel``.
        """
        from .module import SignalKernel  # importing GPyTorch takes a third of a second

        return SignalKernel(self, Layout.of(lag, data.u_names, data.y_names), device)

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        """Return this kernel's own parameters."""
        return {}

    def inner(self, layout: Layout, output: int | None) -> list[tuple[Kernel, Layout, int | None]]:
        """Return each inner kernel with the columns it sees and the only output it serves, or None."""
        return [(kernel, layout, output) for kernel in self.kernels]

    def terms(self, scope: Scope) -> list[Term]:
        """Return the terms of a registered kernel."""
        raise NotImplementedError

    def registered(self, layout: Layout, vector: ParameterVector, output: int | None = None) -> Kernel:
        """Return a copy whose parameters read their values from `vector`."""
        own = {
            name: vector.add(f"{type(self).__name__} {name}", self.settings[name], declaration, output)
            for name, declaration in self.declarations(layout).items()
        }
        inner = [
            kernel.registered(columns, vector, only) for kernel, columns, only in self.inner(layout, output)
        ]
        return self._with(inner, own)

    def fixed(self, vector: Tensor) -> Kernel:
        """Return a registered kernel with a number for every parameter."""
        parameters = {name: item for name, item in self.settings.items() if isinstance(item, Fixed | Free)}
        values = {name: parameter.value(vector).tolist() for name, parameter in parameters.items()}
        return self._with([kernel.fixed(vector) for kernel in self.kernels], values)

    def value(self, name: str, scope: Scope) -> Tensor:
        """Return a registered parameter's value."""
        return self.settings[name].value(scope.vector)

    def walk(self) -> Iterator[Kernel]:
        """Yield this kernel and all those inside it."""
        yield self
        for kernel in self.kernels:
            yield from kernel.walk()

    def _with(self, kernels: list[Kernel], settings: dict[str, Any]) -> Kernel:
        twin = copy.copy(self)
        twin.arguments, twin.settings = (*self.signals, *kernels), self.settings | settings
        return twin

    def __add__(self, other: Any) -> Kernel:
        return Sum(self, other)

    def __radd__(self, other: Any) -> Kernel:
        return self if isinstance(other, int) and other == 0 else Sum(other, self)  # so that sum() works

    def __mul__(self, other: Any) -> Kernel:
        return Product(self, other)

    def __rmul__(self, other: Any) -> Kernel:
        return Product(other, self)

    def __repr__(self) -> str:
        shown = {name: setting for name, setting in self.settings.items() if setting is not None}
        words = [
            *map(repr, self.arguments),
            *(f"{name}={_brief(setting)}" for name, setting in shown.items()),
        ]
        return f"{type(self).__name__}({', '.join(words)})"


class Composite(Kernel):
    """A kernel made of others. GPyTorch kernels among them are wrapped in `Custom`."""

    def _check_arguments(self) -> None:
        self.arguments = tuple(map(as_kernel, self.arguments))
        if not self.arguments:
            raise ValueError(f"{type(self).__name__} needs a kernel")


class Sum(Composite):
    """The sum of kernels, as ``+`` makes it."""

    def __init__(self, *kernels: Any) -> None:
        super().__init__(*(kernel.kernels if isinstance(kernel, Sum) else kernel for kernel in kernels))

    def terms(self, scope: Scope) -> list[Term]:
        return [term for kernel in self.kernels for term in kernel.terms(scope)]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.kernels))


class Product(Composite):
    """The product of kernels, as ``*`` makes it. Matrix-valued kernels multiply elementwise."""

    def __init__(self, *kernels: Any) -> None:
        super().__init__(*(kernel.kernels if isinstance(kernel, Product) else kernel for kernel in kernels))

    def terms(self, scope: Scope) -> list[Term]:
        terms = self.kernels[0].terms(scope)
        for kernel in self.kernels[1:]:
            terms = [term for right in kernel.terms(scope) for left in terms for term in left.times(right)]
        return terms

    def __repr__(self) -> str:
        return " * ".join(
            f"({kernel})" if isinstance(kernel, Sum) else repr(kernel) for kernel in self.kernels
        )


def as_kernel(kernel: Any) -> Kernel:
    """Return a Kernel as it is, and a GPyTorch kernel as a `Custom` on all signals."""
    from .user import Custom  # a subclass, so it cannot be imported first

    return kernel if isinstance(kernel, Kernel) else Custom(kernel)


def _brief(setting: Any) -> str:
    if isinstance(setting, list):
        return f"[{', '.join(map(_brief, setting))}]"
    return f"{setting:.4g}" if isinstance(setting, float) else repr(setting)
