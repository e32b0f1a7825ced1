"""Gaussian-process system identification: simulations with bands and error certificates.

Public names load on first use, so importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULES = {
    "examples": "data.examples",
    "kernels": "kernels",
    "plot": "report.plot",
    "signals": "data.signals",
}
_HOMES = {
    "Autoregressive": "methods.autoregressive",
    "Behaviour": "methods.subspace.behaviour",
    "Comparison": "bayes.comparison",
    "Decomposition": "methods.decomposition.result",
    "DivergenceWarning": "errors",
    "Draws": "bayes.draws",
    "Ensemble": "methods.simulation_error.ensemble",
    "EntanglementWarning": "errors",
    "Equilibrium": "control.equilibrium",
    "ExcitationWarning": "errors",
    "ExtrapolationWarning": "errors",
    "InfeasibleWarning": "errors",
    "Interpolant": "methods.interpolation",
    "Lags": "data.lags",
    "Likelihood": "bayes.distribution",
    "MPC": "control.mpc",
    "Membership": "methods.subspace.membership",
    "Mixture": "methods.mixture",
    "Model": "dynamics.model",
    "Narx": "methods.narx",
    "NoInterpolantError": "errors",
    "Plan": "control.mpc",
    "Prediction": "dynamics.prediction",
    "PriorError": "errors",
    "Record": "data.record",
    "Response": "control.responses",
    "SamplingWarning": "errors",
    "Stepper": "dynamics.live.stepper",
    "System": "methods.subspace.system",
    "Validation": "report.validation",
    "behaviour": "methods.subspace.behaviour",
    "compare": "bayes.compare",
    "decompose": "methods.decomposition.decompose",
    "design": "control.design",
    "equilibrium": "control.equilibrium",
    "excitation": "data.excitation",
    "fit": "methods.fit",
    "frequency_response": "control.responses",
    "identify": "methods.subspace.identify",
    "initial_state": "control.export",
    "interpolate": "methods.interpolation",
    "likelihood": "bayes.distribution",
    "linearize": "control.export",
    "load": "archive.file",
    "prior_predictive": "bayes.sample",
    "read": "data.reading",
    "regressors": "data.regressors",
    "sample": "bayes.sample",
    "save": "archive.file",
    "step_response": "control.responses",
    "to_control": "control.export",
    "validate": "report.validation",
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
    from .control.design import design as design
    from .control.equilibrium import Equilibrium as Equilibrium
    from .control.equilibrium import equilibrium as equilibrium
    from .control.export import initial_state as initial_state
    from .control.export import linearize as linearize
    from .control.export import to_control as to_control
    from .control.mpc import MPC as MPC
    from .control.mpc import Plan as Plan
    from .control.responses import Response as Response
    from .control.responses import frequency_response as frequency_response
    from .control.responses import step_response as step_response
    from .data import examples as examples
    from .data import signals as signals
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
    from .errors import InfeasibleWarning as InfeasibleWarning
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
    from .report.validation import Validation as Validation
    from .report.validation import validate as validate


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
