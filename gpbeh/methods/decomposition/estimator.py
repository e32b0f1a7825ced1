"""A fitted scikit-learn kernel regressor, taken apart."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...data.record import Array

Gram = Callable[[Array, Array], Array]

SUPPORTED = (
    "a gpbeh Model, or a fitted scikit-learn SVR, KernelRidge or GaussianProcessRegressor, bare or after "
    "scalers in a pipeline"
)


@dataclass(frozen=True, eq=False)
class Estimator:
    """The `whole` predicts a multiple of gram(scaled rows, centres)·dual, plus a constant.

    `gamma` is set if the kernel is exp(−γ·distance²).
    """

    whole: Any
    scalers: list[Any]
    centres: Array
    dual: Array
    gram: Gram
    gamma: float | None

    @classmethod
    def of(cls, whole: Any) -> Estimator:
        """Look inside pipelines, searches and scalers of the target."""
        *scalers, last = _steps(whole)
        return cls(whole, [each for each in scalers if each not in (None, "passthrough")], *_kernel_sum(last))

    @property
    def names(self) -> list[str]:
        """Those of its columns, if it was fitted to a table."""
        return list(getattr(self.whole, "feature_names_in_", ()))

    @property
    def width(self) -> int:
        """How many columns it takes."""
        return int(self.whole.n_features_in_)

    def scaled(self, rows: Array) -> Array:
        """Return rows as the kernel sees them."""
        table = self._table(rows)
        for scaler in self.scalers:
            table = scaler.transform(table)
        if np.shape(table) != rows.shape:
            raise ValueError(f"the pipeline does more than scale each column; decompose takes {SUPPORTED}")
        return np.asarray(table, dtype=float)

    def sums(self, rows: Array) -> Array:
        """Return the kernel sum, which is far quicker than `predict`."""
        return self.gram(self.scaled(rows), self.centres) @ self.dual

    def predict(self, rows: Array) -> Array:
        """Return its own prediction, ``(rows, p)``."""
        return np.asarray(self.whole.predict(self._table(rows)), dtype=float).reshape(len(rows), -1)

    def _table(self, rows: Array) -> Any:
        return pd.DataFrame(rows, columns=self.names) if self.names else rows


def _steps(estimator: Any) -> list[Any]:
    for inner in ("best_estimator_", "regressor_"):
        if hasattr(estimator, inner):
            return _steps(getattr(estimator, inner))
    *scalers, last = [step for _, step in getattr(estimator, "steps", [("", estimator)])]
    return [*scalers, *([last] if last is estimator else _steps(last))]


def _kernel_sum(estimator: Any) -> tuple[Array, Array, Gram, float | None]:
    """Return the centres, their weights, the kernel, and its γ if it is exp(−γ·distance²)."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.metrics.pairwise import pairwise_kernels
    from sklearn.svm import SVR, NuSVR

    kind = type(estimator).__name__
    is_wrapper = kind.endswith(("SearchCV", "TargetRegressor"))
    if not is_wrapper and not isinstance(estimator, SVR | NuSVR | KernelRidge | GaussianProcessRegressor):
        raise ValueError(f"cannot explain a {kind}; decompose takes {SUPPORTED}")
    if not hasattr(estimator, "alpha_") and not hasattr(estimator, "dual_coef_"):
        raise ValueError(f"this {kind} is not fitted; call its fit first")
    if isinstance(estimator, GaussianProcessRegressor):
        centres = np.asarray(estimator.X_train_, dtype=float)
        return centres, estimator.alpha_.reshape(len(centres), -1), estimator.kernel_, None
    is_ridge = isinstance(estimator, KernelRidge)
    if estimator.kernel == "precomputed" or (callable(estimator.kernel) and not is_ridge):
        raise ValueError(f"this {kind} keeps no support vectors, so fit it with a named kernel such as 'rbf'")
    centres = np.asarray(estimator.X_fit_ if is_ridge else estimator.support_vectors_, dtype=float)
    if not len(centres):
        raise ValueError(f"this {kind} has no support vectors, so it is constant; lower its epsilon")
    gamma = (estimator.gamma or 1 / centres.shape[1]) if is_ridge else estimator._gamma
    named = {"gamma": gamma, "degree": estimator.degree, "coef0": estimator.coef0}
    settings = (estimator.kernel_params or {}) if callable(estimator.kernel) else named
    gram = partial(pairwise_kernels, metric=estimator.kernel, filter_params=True, **settings)
    dual = estimator.dual_coef_.reshape(len(centres), -1)
    return centres, dual, gram, gamma if estimator.kernel == "rbf" else None
