"""Model files: a JSON header and plain arrays in one .npz. Nothing in them is executed."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import __version__
from ..data.channels import Channels
from ..data.record import Record
from ..dynamics.model import Model
from ..files import FilePath, replacing
from ..kernels.text import code_names
from ..methods.mixture import Mixture
from ..methods.narx import Narx
from ..methods.simulation_error.ensemble import Ensemble
from ..methods.subspace.system import System
from ..tensors import Device, usable_device
from .ensembles import ensemble_entries, ensemble_from
from .entries import Arrays, named
from .models import mixture_entries, mixture_from, single_entries, single_from

FORMAT_VERSION = 1

_CHANNEL_ARRAYS = ("offset", "scale", "low", "high")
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
    if isinstance(model, Ensemble):
        names = code_names(*(kernel for each in model.members for kernel in each.observer.loop.bank.kernels))
        own, stored = ensemble_entries(model, names)
    elif isinstance(model, Mixture):
        names = code_names(*(member.kernel for member in model.members))
        own, stored = mixture_entries(model, names)
    elif isinstance(model, Narx | System):
        own, stored = single_entries(model, names := code_names(model.kernel))
    else:
        raise ValueError(f"save takes a model and then a path; got {type(model).__name__} first")
    header = {
        "format": "gpbeh",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "model": type(model).__name__,
        "u_names": model.u_names,
        "y_names": model.y_names,
        "dt": model.dt,
        "is_timed": model.channels.is_timed,
        "code": list(names.values()),
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header | own).encode(), np.uint8)} | stored
    arrays |= named("channels", model.channels, _CHANNEL_ARRAYS)
    with replacing(path) as stream:
        np.savez(stream, **arrays)


def load(path: FilePath, *, code: Any = None, device: Device = "cpu") -> Any:
    """Read a model that `save` wrote, as the kind of Model that it was.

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


def is_model_file(path: FilePath) -> bool:
    """Whether a file has a model's entries, whatever its version."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return {"header.npy", "channels.scale.npy"} <= set(archive.namelist())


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


def _model(header: dict[str, Any], arrays: Arrays, code: dict[str, Any], device: torch.device) -> Model:
    if not all(
        each.dtype in (np.float64, np.int64, np.uint8) and np.isfinite(each).all() for each in arrays.values()
    ):
        raise ValueError("it holds values that are not finite numbers of full precision")
    names = tuple(header["u_names"]), tuple(header["y_names"])
    empty = Record(  # it checks the names and dt
        *(np.empty((0, len(own))) for own in names),
        dt=header["dt"],
        u_names=names[0],
        y_names=names[1],
        is_timed=bool(header.get("is_timed")),
    )
    offset, scale, low, high = (
        arrays[f"channels.{name}"].reshape(len(empty.names)) for name in _CHANNEL_ARRAYS
    )
    channels = Channels(*names, empty.dt, offset, scale, low, high, empty.is_timed)
    if header["model"] == "Ensemble":
        return ensemble_from(header, arrays, channels, code)
    reader = mixture_from if header["model"] == "Mixture" else single_from
    return reader(header, arrays, channels, code, device)
