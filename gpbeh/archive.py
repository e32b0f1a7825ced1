"""Model files: a JSON header and plain arrays in one .npz. Nothing in them is executed."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import __version__
from .core.factors import Dense, Factor, LowRank, NoiseFree
from .core.posterior import Posterior
from .data.channels import Channels
from .data.lags import Layout
from .dynamics.disturbance import Disturbance
from .dynamics.model import Model
from .files import FilePath, replacing
from .kernels.hyperparameters import Hyperparameters
from .kernels.operator import Operator
from .kernels.text import code_names, from_data, to_data
from .methods.interpolation import Interpolant
from .methods.narx import Narx
from .tensors import Device, array, tensor, usable_device

FORMAT_VERSION = 1

Arrays = dict[str, np.ndarray]

_CHANNEL_ARRAYS = ("offset", "scale", "low", "high")
# A dense Cholesky factor is quick to compute again, and would be nearly all of the file.
_FACTOR_ARRAYS = {
    "Dense": ("centres", "targets"),
    "NoiseFree": ("sites", "targets", "pivots", "columns"),
    "LowRank": ("centres", "lower", "moments", "sums"),
}
_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)


def save(model: Model, path: FilePath) -> None:
    """Write a model to `path`, exactly as named. An existing file is replaced only once the new one is whole.

    An exact model's file holds its training rows. A user's own kernel is stored by its name and parameters.
    """
    if not isinstance(model, Narx):
        raise ValueError(f"save takes a model and then a path; got {type(model).__name__} first")
    names, factors = code_names(model.kernel), model.posterior.factors
    header = {
        "format": "gpbeh",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "model": type(model).__name__,
        "u_names": model.u_names,
        "y_names": model.y_names,
        "dt": model.dt,
        "columns": model.layout.columns,
        "kernel": to_data(model.kernel, names),
        "code": list(names.values()),
        "factors": [type(factor).__name__ for factor in factors],
        "rows": model.rows,
    } | ({"tolerance": model.tolerance} if isinstance(model, Interpolant) else {})
    arrays: dict[str, Any] = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "noise": model.noise,
    }
    arrays |= {f"channels.{name}": getattr(model.channels, name) for name in _CHANNEL_ARRAYS}
    arrays |= {
        f"disturbance.{each.name}": getattr(model.disturbance, each.name) for each in fields(Disturbance)
    }
    for number, factor in enumerate(factors):
        arrays |= {
            f"factor{number}.{name}": array(getattr(factor, name))
            for name in _FACTOR_ARRAYS[type(factor).__name__]
        }
        arrays[f"factor{number}.check"] = _check_values(factor.operator, factor.centres)
    with replacing(path) as stream:
        np.savez(stream, **arrays)


def load(path: FilePath, *, code: Any = None, device: Device = "cpu") -> Narx:
    """Read a model that `save` wrote.

    Parameters
    ----------
    path : str or path
    code : callable, GPyTorch kernel, or a list or dict of them, optional
        The feature maps and GPyTorch kernels that the model was fitted with: in their order in the kernel, or
        by name. They get the saved parameters, and are checked against saved kernel values.
    device : str or torch.device
    """
    device = usable_device(device)
    header, arrays = _read(Path(path))
    supplied = _by_name(code, header["code"], path)
    try:
        return _model(header, arrays, supplied, device)
    except _DAMAGE as error:
        cause = "is damaged, or `code` is not what it was fitted with" if supplied else "is damaged"
        raise ValueError(f"{path} {cause} ({type(error).__name__}: {error})") from error


def _read(path: Path) -> tuple[dict[str, Any], Arrays]:
    with path.open("rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as content:
                assert content.zip
                if sum(entry.file_size for entry in content.zip.infolist()) > path.stat().st_size:
                    raise ValueError("it claims more data than it holds")
                header, arrays = json.loads(content["header"].tobytes()), dict(content)
            if header["format"] != "gpbeh":
                raise ValueError("its header is another program's")
            if header["version"] <= FORMAT_VERSION:
                return header | {"code": [str(name) for name in header["code"]]}, arrays
        except (*_DAMAGE, OSError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{path} is not a whole gpbeh model file; it is truncated, or another kind of file ({error})"
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, which is newer than this gpbeh; upgrade it"
    )


def _by_name(code: Any, names: list[str], path: FilePath) -> dict[str, Any]:
    if not isinstance(code, Mapping):
        given = [] if code is None else code if isinstance(code, list | tuple) else [code]
        code = dict(zip(names, given, strict=False))
    if missing := [name for name in names if name not in code]:
        raise ValueError(
            f"{path} uses your own kernel code, which a model file does not hold. The code for {missing} is "
            f"missing; in Python, pass it as gb.load(path, code={{{missing[0]!r}: ...}})"
        )
    return {name: code[name] for name in names}


def _model(header: dict[str, Any], arrays: Arrays, code: dict[str, Any], device: torch.device) -> Narx:
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise ValueError("it holds numbers that are not finite")
    names = tuple(header["u_names"]), tuple(header["y_names"])
    layout = Layout(*names, tuple((int(channel), int(lag)) for channel, lag in header["columns"]))
    ranges = (arrays[f"channels.{name}"].reshape(len(layout.names)) for name in _CHANNEL_ARRAYS)
    channels = Channels(*names, float(header["dt"]), *ranges)
    disturbance = Disturbance(*(arrays[f"disturbance.{each.name}"] for each in fields(Disturbance)))

    noise = tensor(arrays["noise"].reshape(len(layout.y_names)), device)
    setting = noise.tolist() if len(header["factors"]) > 1 else 0.0  # a list keeps the outputs apart
    hyperparameters = Hyperparameters(from_data(header["kernel"], code), setting, layout, device, learn=False)
    factors = []
    operators = hyperparameters.operators(hyperparameters.start)
    for number, (kind, operator) in enumerate(zip(header["factors"], operators, strict=True)):
        stored = {name: tensor(arrays[f"factor{number}.{name}"], device) for name in _FACTOR_ARRAYS[kind]}
        factors.append(_factor(kind, operator, noise, stored))
        saved, found = arrays[f"factor{number}.check"], _check_values(operator, factors[-1].centres)
        if not np.allclose(found, saved, rtol=0, atol=1e-7 * np.abs(saved).max(initial=0.0)):
            raise ValueError("the kernel no longer gives the saved values")
    posterior = Posterior(tuple(factors))
    posterior.marginals(noise.new_zeros(1, len(layout)))  # arrays that do not fit each other fail here

    parts = (
        channels,
        layout,
        hyperparameters.kernel(hyperparameters.start),
        posterior,
        disturbance,
        int(header["rows"]),
    )
    return Narx(*parts) if header["model"] == "Narx" else Interpolant(*parts, header["tolerance"])


def _factor(kind: str, operator: Operator, noise: torch.Tensor, stored: dict[str, torch.Tensor]) -> Factor:
    if kind == "Dense":
        return Dense.of(operator, noise, stored["centres"], stored["targets"])
    if kind == "LowRank":
        return LowRank(operator, noise, **stored)
    pivots = stored.pop("pivots").long()
    return NoiseFree(
        operator, noise, stored["sites"][pivots], stored["columns"][pivots], pivots=pivots, **stored
    )


def _check_values(operator: Operator, centres: torch.Tensor) -> np.ndarray:
    sample = centres[:: max(len(centres) // 16, 1) | 1]
    return array(operator.dense(sample, sample))
