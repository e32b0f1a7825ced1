"""Matrix-valued kernels. A scalar kernel on its own means k·I."""

from dataclasses import replace
from typing import Any

from ..data.lags import Layout
from .parameters import Declaration, Setting
from .spec import Composite, Kernel, Scope, as_kernel
from .terms import Term


class PerOutput(Composite):
    """κ = diag(k₁ … k_p): independent outputs, each with its own kernel and noise.

    Parameters
    ----------
    *kernels : Kernel
        One per output, in order; or a single one, which each output then tunes for itself.
    """

    def __init__(self, *kernels: Any) -> None:
        super().__init__(*kernels)

    def inner(self, layout: Layout, output: int | None) -> list[tuple[Kernel, Layout, int | None]]:
        count = len(layout.y_names)
        if len(self.kernels) not in (1, count):
            raise ValueError(
                f"PerOutput has {len(self.kernels)} kernels for the outputs {list(layout.y_names)}"
            )
        return [(self.kernels[i % len(self.kernels)], layout, i) for i in range(count)]

    def terms(self, scope: Scope) -> list[Term]:
        return [
            replace(term, output=output)
            for output, kernel in enumerate(self.kernels)
            for term in kernel.terms(scope)
            if term.output in (None, output)
        ]


class Coregional(Composite):
    """κ = k·B: outputs that vary together. Sums of these give Σ k_q·B_q, and a full p×p Σ_N.

    Parameters
    ----------
    kernel : Kernel
    coupling : (p, p) array, optional
        B, symmetric and positive semi-definite. `interpolate` takes the identity if it is left out.
    """

    def __init__(self, kernel: Any, *, coupling: Setting = None) -> None:
        super().__init__(as_kernel(kernel), coupling=coupling)

    def declarations(self, layout: Layout) -> dict[str, Declaration]:
        count = len(layout.y_names)
        return {
            "coupling": Declaration((count, count), spread=2.0, domain="covariance", labels=layout.y_names)
        }

    def terms(self, scope: Scope) -> list[Term]:
        mixing = Term(scope.vector.new_ones(()), (), self.value("coupling", scope))
        return [mixed for term in self.kernels[0].terms(scope) for mixed in term.times(mixing)]
