"""Kernels made from a user's code: explicit feature maps and GPyTorch kernels."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.lags import Layout
from ..data.record import Array
from ..tensors import array, tensor
from .parameters import Declaration, ParameterVector, Setting
from .priors import seeded
from .spec import Kernel, Scope
from .terms import Opaque, Term

_RAW_SPREAD = 3.0
_FINITE_KINDS = {
    f"{kind}Kernel" for kind in ("Additive", "Constant", "Linear", "Polynomial", "Product", "Scale")
}


class UserKernel(Kernel):
    """A kernel that holds `code`. A model file keeps only its name and parameters."""

    def __init__(
        self, code: Any, *signals: str | Sequence[str], name: str | None, **settings: Setting
    ) -> None:
        self.code = code
        self.origin = code  # the user's own object, by which copies of it know each other
        super().__init__(*signals, name=name or getattr(code, "__name__", type(code).__name__), **settings)

    def stored(self) -> dict[str, Any]:
        """Return the settings that rebuild this kernel from its code."""
        return self.settings


class Features(UserKernel):
    """k = variance · φ(z)'φ(z₂) for a feature map φ.

    Parameters
    ----------
    function : callable
        φ. It takes a float64 tensor ``(rows, columns)`` and returns ``(rows, features)``. Under `fit` the
        columns are standardised.
    *signals : str
    variance : number or distribution, optional
    name : str, optional
        What `load` calls this code; by default the function's name.
    """

    def __init__(
        self,
        function: Callable[[Tensor], Any],
        *signals: str | Sequence[str],
        variance: Setting = None,
        name: str | None = None,
    ) -> None:
        if not callable(function):
            raise ValueError(f"{type(self).__name__} takes the feature map first; got {function!r}")
        super().__init__(function, *signals, name=name, variance=variance)

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        return {"variance": Declaration()}

    def terms(self, scope: Scope) -> list[Term]:
        columns = scope.layout.select(self.signals)
        features = partial(self._features, outputs=len(scope.layout.y_names))
        part = Opaque(
            columns,
            scope.scale(columns),
            lambda a, b: features(a) @ features(b).T,
            lambda a: features(a).square().sum(1),
            isinstance(self, RankOne),
            scope.weights is None,
        )
        return [Term(self.value("variance", scope), (part,))]

    def _features(self, z: Tensor, outputs: int) -> Tensor:
        features = tensor(self.code(z), z.device)
        if features.ndim not in (1, 2) or len(features) != len(z):
            shapes = f"{tuple(z.shape)} into {tuple(features.shape)}"
            raise ValueError(
                f"the feature map {self.name!r} turned shape {shapes}; it must give (rows, features)"
            )
        return features[:, None] if features.ndim == 1 else features


class RankOne(Features):
    """κ = variance · φ(z)φ(z₂)ᵀ, a p×p kernel whose functions are the multiples of φ.

    The parameters are those of `Features`, and φ returns one column per output.
    """

    def _features(self, z: Tensor, outputs: int) -> Tensor:
        features = super()._features(z[:, :-1], outputs)
        if features.shape[1] != outputs:
            raise ValueError(
                f"RankOne's {self.name!r} gives {features.shape[1]} column(s) for {outputs} output(s)"
            )
        return features.gather(1, z[:, -1:].long())


class Custom(UserKernel):
    """Any GPyTorch kernel, on the named signals. It is copied, and the copy is kept as `code`.

    `fit` learns its trainable parameters, starting from their present values and under the priors that it
    carries. `interpolate` takes them as they are.

    Parameters
    ----------
    kernel : gpytorch.kernels.Kernel
    *signals : str
    name : str, optional
        What `load` calls this code; by default the name of its class.
    state : dict, optional
        Values for the entries of its ``state_dict``.
    """

    def __init__(
        self,
        kernel: Any,
        *signals: str | Sequence[str],
        name: str | None = None,
        state: dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(kernel, torch.nn.Module) or not hasattr(kernel, "num_outputs_per_input"):
            raise ValueError(
                f"expected a kernel such as RBF('u') + Linear('y') or a GPyTorch one; got {kernel!r}"
            )
        module = copy.deepcopy(kernel).double().eval()
        for key, entry in module.state_dict().items():
            if state and key in state and np.shape(state[key]) == entry.shape:
                entry.copy_(tensor(state[key], entry.device))
        super().__init__(module, *signals, name=name, raw=None)
        self.origin = kernel

    def stored(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "state": {key: entry.tolist() for key, entry in self.code.state_dict().items()},
        }

    def registered(self, layout: Layout, vector: ParameterVector, output: int | None = None) -> Kernel:
        twin = copy.copy(self)
        twin.code = copy.deepcopy(self.code).to(vector.device)
        probe = tensor(np.zeros((2, len(layout.select(self.signals)))), vector.device)
        try:
            outputs = len(twin.code(probe, probe).to_dense()) // 2
        except (RuntimeError, IndexError) as error:
            raise ValueError(
                f"the kernel {self.name} fails on its {probe.shape[1]} column(s): {error}"
            ) from error
        if outputs not in (1, len(layout.y_names)):
            raise ValueError(
                f"the kernel {self.name} has {outputs} outputs, and the data {len(layout.y_names)}"
            )
        return Kernel.registered(twin, layout, vector, output)

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        start = np.concatenate([[], *(array(entry).ravel() for entry in self._trainable().values())])
        if not list(self.code.named_priors()) or not len(start):
            return {"raw": Declaration(start.shape, start, _RAW_SPREAD, "real")}
        with torch.enable_grad():
            raw = tensor(start, next(self.code.parameters()).device).requires_grad_()
            own = _slopes(self._call(_with_priors, raw)[0], raw) != 0
        spread = np.where(array(own), np.inf, _RAW_SPREAD)
        prior = partial(self._log_prior, own), partial(self._draw, start, array(own))
        return {"raw": Declaration(start.shape, start, spread, "real", *prior)}

    def _log_prior(self, own: Tensor, raw: Tensor) -> Tensor:
        """GPyTorch's priors are on constrained values, each of which follows one of the `own` raw entries."""
        with torch.enable_grad():
            raw = raw if raw.requires_grad else raw.detach().requires_grad_()
            total, density = self._call(_with_priors, raw)
            return density + _slopes(total, raw)[own].abs().log().sum()

    def _draw(self, start: Array, own: Array, random: np.random.Generator) -> Array:
        twin = copy.copy(self)
        twin.code = copy.deepcopy(self.code).cpu()
        with seeded(random):
            for name, module, *_ in twin.code.named_priors():
                module.sample_from_prior(name.rpartition(".")[2])
        drawn = np.concatenate([array(entry).ravel() for entry in twin._trainable().values()])
        return np.where(own, drawn, random.normal(start, _RAW_SPREAD))

    def fixed(self, vector: Tensor) -> Kernel:
        values = self._unflattened(self.settings["raw"].value(vector))
        state = {key: entry.tolist() for key, entry in values.items()}
        twin = Custom(self.code, *self.signals, name=self.name, state=state)
        twin.code.requires_grad_(False)
        twin.origin = self.origin
        return twin

    def terms(self, scope: Scope) -> list[Term]:
        columns, raw = scope.layout.select(self.signals), self.value("raw", scope)
        probe = raw.new_zeros(1, len(columns))
        matrix_valued = self.code.num_outputs_per_input(probe, probe) > 1
        cross, own = (_cross_at_sites, _own_at_sites) if matrix_valued else (_cross, _own)
        functions = partial(self._call, cross, raw), partial(self._call, own, raw)
        kinds = {type(each).__name__ for each in (self.code, *self.code.sub_kernels())}
        part = Opaque(columns, scope.scale(columns), *functions, matrix_valued, kinds <= _FINITE_KINDS)
        return [Term(raw.new_ones(()), (part,))]

    def _trainable(self) -> dict[str, Tensor]:
        return {key: entry for key, entry in self.code.named_parameters() if entry.requires_grad}

    def _unflattened(self, raw: Tensor) -> dict[str, Tensor]:
        trainable = self._trainable()
        pieces = raw.split([entry.numel() for entry in trainable.values()])
        return {
            key: piece.reshape(entry.shape)
            for (key, entry), piece in zip(trainable.items(), pieces, strict=True)
        }

    def _call(self, function: Callable[..., Tensor], raw: Tensor, *rows: Tensor) -> Tensor:
        values = {f"kernel.{key}": value for key, value in self._unflattened(raw).items()}
        return torch.func.functional_call(_Eager(self.code, function), values, rows)


class _Eager(torch.nn.Module):
    """GPyTorch evaluates late, after `functional_call` has put the old parameters back. This is in time."""

    def __init__(self, kernel: torch.nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.kernel, self.function = kernel, function

    def forward(self, *rows: Tensor) -> Tensor:
        return self.function(self.kernel, *rows)


def _with_priors(kernel: Any) -> Tensor:
    """Return the sum of the values that have priors, and their log density."""
    pairs = [(read(module), prior) for _, module, prior, read, _ in kernel.named_priors()]
    return torch.stack([torch.stack([each.sum(), prior.log_prob(each).sum()]) for each, prior in pairs]).sum(
        0
    )


def _slopes(total: Tensor, raw: Tensor) -> Tensor:
    return torch.autograd.grad(total + 0 * raw.sum(), raw, create_graph=True)[0]


def _cross(kernel: Any, a: Tensor, b: Tensor) -> Tensor:
    return kernel(a, b).to_dense()


def _own(kernel: Any, a: Tensor) -> Tensor:
    return kernel(a, diag=True)


def _cross_at_sites(kernel: Any, a: Tensor, b: Tensor) -> Tensor:
    outputs = kernel.num_outputs_per_input(a, b)
    (rows_a, places_a), (rows_b, places_b) = _interleaved(a, outputs), _interleaved(b, outputs)
    return _cross(kernel, rows_a, rows_b)[places_a][:, places_b]


def _own_at_sites(kernel: Any, a: Tensor) -> Tensor:
    rows, places = _interleaved(a, kernel.num_outputs_per_input(a, a))
    return _own(kernel, rows)[places]


def _interleaved(sites: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
    """Return the rows of `sites` without repeats, and each site's place in their interleaved Gram matrix."""
    rows = sites[:, :-1]
    is_new = (rows != rows.roll(1, 0)).any(1)
    is_new[0] = True
    return rows[is_new], (is_new.cumsum(0) - 1) * outputs + sites[:, -1].long()
