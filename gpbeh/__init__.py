"""Gaussian-process system identification: simulations with bands and error certificates.

Public names load on first use, so importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULES = {"examples": "data.examples", "kernels": "kernels", "plot": "report.plot"}
_HOMES = {
    "Autoregressive": "methods.autoregressive",
    "Behaviour": "methods.subspace.behaviour",
    "Comparison": "bayes.comparison",
    "Decomposition": "methods.decomposition.result",
    "DivergenceWarning": "errors",
    "Draws": "bayes.draws",
    "Ensemble": "methods.simulation_error.ensemble",
    "EntanglementWarning": "errors",
    "ExcitationWarning": "errors",
    "ExtrapolationWarning": "errors",
    "Interpolant": "methods.interpolation",
    "Lags": "data.lags",
    "Likelihood": "bayes.distribution",
    "Membership": "methods.subspace.membership",
    "Mixture": "methods.mixture",
    "Model": "dynamics.model",
    "Narx": "methods.narx",
    "NoInterpolantError": "errors",
    "Prediction": "dynamics.prediction",
    "PriorError": "errors",
    "Record": "data.record",
    "SamplingWarning": "errors",
    "Stepper": "dynamics.live.stepper",
    "System": "methods.subspace.system",
    "behaviour": "methods.subspace.behaviour",
    "compare": "bayes.compare",
    "decompose": "methods.decomposition.decompose",
    "excitation": "data.excitation",
    "fit": "methods.fit",
    "identify": "methods.subspace.identify",
    "interpolate": "methods.interpolation",
    "likelihood": "bayes.distribution",
    "load": "archive.file",
    "prior_predictive": "bayes.sample",
    "read": "data.reading",
    "regressors": "data.regressors",
    "sample": "bayes.sample",
    "save": "archive.file",
}
__all__ = sorted([*_MODULES, *_HOMES])

if TYPE_CHECKING:
    from . import kernels as kernels
    from .archive.file import load as load
    from .archive.file import save as save
    from .bayes.compare import compare as compare
    from .bayes.comparison import Comparison as Comparison
    from .bayes.distribution import Likelihood as Likelihood
    from .bayes.distribution import likelihood as likelihood
    from .bayes.draws import Draws as Draws
    from .bayes.sample import prior_predictive as prior_predictive
    from .bayes.sample import sample as sample
    from .data import examples as examples
    from .data.excitation import excitation as excitation
    from .data.lags import Lags as Lags
    from .data.reading import read as read
    from .data.record import Record as Record
    from .data.regressors import regressors as regressors
    from .dynamics.live.stepper import Stepper as Stepper
    from .dynamics.model import Model as Model
    from .dynamics.prediction import Prediction as Prediction
    from .errors import DivergenceWarning as DivergenceWarning
    from .errors import EntanglementWarning as EntanglementWarning
    from .errors import ExcitationWarning as ExcitationWarning
    from .errors import ExtrapolationWarning as ExtrapolationWarning
    from .errors import NoInterpolantError as NoInterpolantError
    from .errors import PriorError as PriorError
    from .errors import SamplingWarning as SamplingWarning
    from .methods.autoregressive import Autoregressive as Autoregressive
    from .methods.decomposition.decompose import decompose as decompose
    from .methods.decomposition.result import Decomposition as Decomposition
    from .methods.fit import fit as fit
    from .methods.interpolation import Interpolant as Interpolant
    from .methods.interpolation import interpolate as interpolate
    from .methods.mixture import Mixture as Mixture
    from .methods.narx import Narx as Narx
    from .methods.simulation_error.ensemble import Ensemble as Ensemble
    from .methods.subspace.behaviour import Behaviour as Behaviour
    from .methods.subspace.behaviour import behaviour as behaviour
    from .methods.subspace.identify import identify as identify
    from .methods.subspace.membership import Membership as Membership
    from .methods.subspace.system import System as System
    from .report import plot as plot


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
