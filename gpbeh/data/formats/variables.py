"""The variables of a MATLAB or NumPy file as columns."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import MissingColumnError
from ...memory import require_memory
from ..names import is_name, matches
from .table import Arrays

Variables = dict[str, np.ndarray]


def matlab_variables(path: Path) -> Variables:
    """Return the arrays of a .mat file of either generation. A struct's fields are called NAME.FIELD."""
    from scipy.io import loadmat, matlab

    with path.open("rb") as stream:
        if matlab.matfile_version(stream)[0] < 2:
            return dict(_flattened(loadmat(stream, simplify_cells=True)))
    import h5py

    found: Variables = {}

    def take(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and name[0] != "#" and not (item.external or item.is_virtual):
            attributes = item.attrs
            is_other = "MATLAB_empty" in attributes or "MATLAB_object_decode" in attributes
            if not is_other and attributes.get("MATLAB_class") not in (b"char", "char"):
                require_memory(item.size, f"the variable {name!r}", "save the signals alone")
                found[name.replace("/", ".")] = np.asarray(item).T

    with h5py.File(path, "r") as file:
        file.visititems(take)
    return found


def numpy_variables(path: Path) -> Variables:
    """Return the arrays of a .npz or .npy file. Nothing in it is unpickled."""
    if path.suffix.lower() == ".npy":
        return dict(_flattened({"": np.load(path, mmap_mode="r")}))
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as content:
        assert isinstance(content.zip, zipfile.ZipFile)
        size = sum(entry.file_size for entry in content.zip.infolist())
        require_memory(size / 8, "its arrays", "save the signals alone")
        if "channels.scale" in content and "header" in content:
            raise ValueError("it is a gpbeh model, not data")
        return dict(_flattened(dict(content)))


def variable_table(variables: Variables, wanted: Sequence[str | int]) -> Arrays:
    """Return every series along the axis that the `wanted` variables share. A matrix gives NAME[0], …."""
    arrays = {name: np.squeeze(values) for name, values in variables.items()}
    scalars = {name: float(a) for name, a in arrays.items() if not a.ndim and a.dtype.kind in "iuf"}
    arrays = {name: values for name, values in arrays.items() if values.ndim in (1, 2) and values.size}
    if not arrays:
        raise ValueError("it has no vector or matrix; save the signals as plain arrays, not as an object")
    chosen = {_variable(column, arrays) for column in wanted if isinstance(column, str) and is_name(column)}
    shapes = {name: arrays[name].shape for name in sorted(chosen)}
    shared = (
        set.intersection(*map(set, shapes.values())) if shapes else {max(a.shape) for a in arrays.values()}
    )
    if not shared:
        raise ValueError(f"the chosen variables share no axis that could be time: their shapes are {shapes}")
    rows, names, columns = max(shared), [], []
    for name, values in arrays.items():
        if values.shape == (rows, rows) and (name in chosen or not chosen):
            raise ValueError(f"{name!r} is square, so either axis could be time; save each signal apart")
        if values.shape.count(rows) == 1:
            series = np.atleast_2d(values.T if len(values) == rows else values)
            names += [name] if len(series) == 1 else [f"{name}[{i}]" * bool(name) for i in range(len(series))]
            columns += list(series)
    return Arrays(names, columns, scalars)


def _variable(column: str, arrays: Variables) -> str:
    names = list(arrays)
    if found := matches(column, names) or matches(column.rpartition("[")[0], names):
        return names[found[0]]
    listing = ", ".join(f"{name!r} {values.shape}" for name, values in arrays.items())
    raise MissingColumnError(f"no variable {column!r}; the series are {listing}")


def _flattened(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in content.items():
        if isinstance(value, np.ndarray) and value.dtype.names:
            value = {field: value[field] for field in value.dtype.names}
        if name.startswith("__") or name == "None":  # SciPy's names for what it could not decode
            continue
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}." * bool(name))
        elif isinstance(value, np.ndarray | int | float):
            yield prefix + name, np.asarray(value)
