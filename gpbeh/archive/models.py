"""GP-NARX models, their mixtures and identified systems as header entries and plain arrays, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..core.factors import Dense, Factor, LowRank, NoiseFree
from ..core.posterior import Posterior
from ..core.solved import Solved
from ..data.channels import Channels
from ..dynamics.disturbance import Disturbance
from ..kernels import Kernel
from ..kernels.hyperparameters import Hyperparameters
from ..kernels.operator import Operator
from ..kernels.text import from_data, to_data
from ..methods.interpolation import Interpolant
from ..methods.mixture import Mixture
from ..methods.narx import Narx
from ..methods.subspace.drive import Drive
from ..methods.subspace.features import Features, static_hyperparameters
from ..methods.subspace.projection import Dynamics
from ..methods.subspace.system import System
from ..tensors import tensor
from .entries import (
    Arrays,
    Header,
    check_kernel,
    check_shapes,
    disturbance_entries,
    disturbance_from,
    kernel_values,
    layout_from,
    named,
)

# A dense Cholesky factor is quick to compute again, and would be nearly all of the file.
_FACTOR_ARRAYS = {
    "Dense": ("centres", "targets"),
    "NoiseFree": ("sites", "targets", "pivots", "columns"),
    "LowRank": ("centres", "lower", "moments", "sums"),
    "Solved": ("centres", "lower", "moments", "sums", "sites", "targets", "coefficients"),
}
_DYNAMICS_ARRAYS = ("A", "C", "singular_values")
_FEATURE_ARRAYS = ("centres", "lower", "mean")
_DRIVE_ARRAYS = ("weights", "mixing", "offset", "root", "gauge")


def single_entries(model: Narx | System, names: Mapping[int, str]) -> tuple[Header, Arrays]:
    """Return the entries of a model with one kernel, whose pieces of user code have these `names`."""
    header, arrays = narx_entries(model) if isinstance(model, Narx) else system_entries(model)
    header |= {"model": type(model).__name__, "kernel": to_data(model.kernel, names)}
    return header, arrays | disturbance_entries("disturbance", model.disturbance)


def single_from(
    header: Header, arrays: Arrays, channels: Channels, code: Mapping[str, Any], device: torch.device
) -> Any:
    """Undo `single_entries`."""
    reader: Any = {"Narx": narx_from, "Interpolant": narx_from, "System": system_from}[header["model"]]
    disturbance = disturbance_from("disturbance", arrays, len(channels.y_names))
    return reader(header, arrays, channels, from_data(header["kernel"], code), disturbance, device)


def mixture_entries(model: Mixture, names: Mapping[int, str]) -> tuple[Header, Arrays]:
    """Return each member's entries, under its own number."""
    pairs, arrays = [single_entries(member, names) for member in model.members], {"weights": model.weights}
    for number, (_, own) in enumerate(pairs):
        arrays |= {f"member{number}.{name}": values for name, values in own.items()}
    return {"members": [header for header, _ in pairs], "report": model.report}, arrays


def mixture_from(
    header: Header, arrays: Arrays, channels: Channels, code: Mapping[str, Any], device: torch.device
) -> Mixture:
    """Undo `mixture_entries`."""
    members = []
    for number, entry in enumerate(header["members"]):
        at = f"member{number}."
        own = {name.removeprefix(at): values for name, values in arrays.items() if name.startswith(at)}
        members.append(single_from(entry | {"model": "Narx"}, own, channels, code, device))
    check_shapes((arrays["weights"], (max(len(members), 1),)))
    return Mixture(channels, tuple(members), arrays["weights"], str(header["report"]))


def narx_entries(model: Narx) -> tuple[Header, Arrays]:
    """Return what is particular to a GP-NARX model or an interpolant."""
    kinds = [type(factor).__name__ for factor in model.posterior.factors]
    header: Header = {"columns": model.layout.columns, "factors": kinds, "rows": model.rows}
    arrays = {"noise": model.noise}
    for number, (kind, factor) in enumerate(zip(kinds, model.posterior.factors, strict=True)):
        arrays |= named(f"factor{number}", factor, _FACTOR_ARRAYS[kind])
        arrays[f"factor{number}.check"] = kernel_values(factor.operator, factor.centres)
    return header | ({"tolerance": model.tolerance} if isinstance(model, Interpolant) else {}), arrays


def narx_from(
    header: Header,
    arrays: Arrays,
    channels: Channels,
    kernel: Kernel,
    disturbance: Disturbance,
    device: torch.device,
) -> Narx:
    """Undo `narx_entries`."""
    layout = layout_from(channels.u_names, channels.y_names, header["columns"])
    noise = tensor(arrays["noise"].reshape(len(layout.y_names)), device)
    setting = noise.tolist() if len(header["factors"]) > 1 else 0.0  # a list keeps the outputs apart
    hyperparameters = Hyperparameters(kernel, setting, layout, device, learn=False)
    factors = []
    operators = hyperparameters.operators(hyperparameters.start)
    for number, (kind, operator) in enumerate(zip(header["factors"], operators, strict=True)):
        stored = {name: tensor(arrays[f"factor{number}.{name}"], device) for name in _FACTOR_ARRAYS[kind]}
        factors.append(_factor(kind, operator, noise, stored))
        sites, dual = factors[-1].mean_terms
        check_shapes((dual, (len(sites), 1 if operator.coupled else len(operator.outputs))))
        check_kernel(operator, factors[-1].centres, arrays[f"factor{number}.check"])
    posterior = Posterior(tuple(factors))
    posterior.marginals(noise.new_zeros(1, len(layout)))  # arrays that do not fit each other fail here
    kernel = hyperparameters.kernel(hyperparameters.start)
    parts = channels, layout, kernel, posterior, disturbance, int(header["rows"])
    return Narx(*parts) if header["model"] == "Narx" else Interpolant(*parts, header["tolerance"])


def system_entries(system: System) -> tuple[Header, Arrays]:
    """Return what is particular to an identified system."""
    features = system.drive.features
    arrays = named("dynamics", system.dynamics, _DYNAMICS_ARRAYS) | named(
        "drive", system.drive, _DRIVE_ARRAYS
    )
    arrays |= named("features", features, _FEATURE_ARRAYS) | {
        "features.check": kernel_values(features.operator, features.centres),
        "states": system.states,
        "wander": system.wander,
        "surprises": np.nan_to_num(system.surprises, nan=-1.0),
    }
    return {"lag": system.lag, "reflected": system.dynamics.reflected}, arrays


def system_from(
    header: Header,
    arrays: Arrays,
    channels: Channels,
    kernel: Kernel,
    disturbance: Disturbance,
    device: torch.device,
) -> System:
    """Undo `system_entries`."""
    hyperparameters = static_hyperparameters(kernel, channels.u_names, device, learn=False)
    (operator,) = hyperparameters.operators(hyperparameters.start)
    features = Features(operator, *(tensor(arrays[f"features.{name}"], device) for name in _FEATURE_ARRAYS))
    check_kernel(operator, features.centres, arrays["features.check"])
    A, C, singular_values = (arrays[f"dynamics.{name}"] for name in _DYNAMICS_ARRAYS)
    system = System(
        channels,
        hyperparameters.kernel(hyperparameters.start),
        Dynamics(A, C, int(header["lag"]), singular_values, int(header["reflected"])),
        Drive(features, *(tensor(arrays[f"drive.{name}"], device) for name in _DRIVE_ARRAYS)),
        disturbance,
        arrays["states"],
        np.where(arrays["surprises"] < 0, np.nan, arrays["surprises"]),
        arrays.get("wander", np.zeros(len(channels.y_names))),
    )
    _check_shapes(system)
    return system


def _check_shapes(system: System) -> None:
    """Raise if the arrays do not fit each other, before compiled code, which checks nothing, reads them."""
    (n, p, q), drive, rank = (
        (system.order, len(system.y_names), system.nonlinear_channels),
        system.drive,
        len(system.drive.features),
    )
    shapes: list[tuple[Any, tuple[int, ...]]] = [
        (system.dynamics.A, (n, n)),
        (system.dynamics.C, (p, n)),
        (system.wander, (p,)),
        (system.states, (max(len(system.states), 1), n)),
        (drive.features.centres, (rank, len(system.u_names))),
        (drive.features.lower, (rank, rank)),
        (drive.features.mean, (rank,)),
        (drive.weights, (q, rank)),
        (drive.mixing, (n + p, q)),
        (drive.offset, (n + p,)),
        (drive.gauge, (q + 1, q)),
        (drive.root, ((n + p) * (q + 1) + q * rank, drive.root.shape[1])),
    ]
    check_shapes(*shapes)


def _factor(kind: str, operator: Operator, noise: torch.Tensor, stored: dict[str, torch.Tensor]) -> Factor:
    if kind == "Dense":
        return Dense.of(operator, noise, stored["centres"], stored["targets"])
    if kind == "LowRank":
        return LowRank(operator, noise, **stored)
    if kind == "Solved":
        return Solved(operator, noise, **stored)
    pivots = stored.pop("pivots").long()
    return NoiseFree(
        operator, noise, stored["sites"][pivots], stored["columns"][pivots], pivots=pivots, **stored
    )
