"""The linear model that a fit must beat, and free runs over records with gaps."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..data.record import Array, Record, like
from ..data.stretches import stretches
from ..dynamics.model import Model
from ..dynamics.prediction import Prediction
from ..methods.fit import fit
from ..methods.subspace.identify import identify

_BRIDGED = 3  # missing input samples in a row


def best_linear(records: list[Record], most_past: int) -> Model | None:
    """Return whichever of ARX, subspace and output-error fits runs free best on its own records."""
    models: list[Model] = []
    with warnings.catch_warnings(action="ignore"):
        with suppress(ValueError):
            models.append(fit(records, kernel="linear"))
        with suppress(ValueError):
            models.append(system := identify(records, kernel="linear"))
            models.append(fit(records, order=system.order, projection=0, effort="quick"))
        models = [model for model in models if model.history <= most_past]
        return min(models, key=lambda model: _error(model, records, most_past), default=None)


def bridged(data: Record) -> Record:
    """Return a record with straight lines across short gaps in its inputs."""
    u, rows = data.u, np.arange(len(data))
    for column in u.T:
        for first, end in zip(*stretches(np.isnan(column)), strict=True):
            if end - first <= _BRIDGED and first and end < len(u):
                column[first:end] = np.interp(rows[first:end], [first - 1, end], column[[first - 1, end]])
    return like(data, np.hstack([u, data.y]), data.dt)


def free_run(model: Model, data: Record, start: int, paths: int | None, seed: int) -> Prediction:
    """Run free from `start`. After a gap in the inputs, start again as soon as the measurements allow."""
    runs: dict[int, Prediction] = {}
    scaled = model.channels.scaled(model.channels.align(data))
    for first, end in np.transpose(stretches(~np.isnan(data.u.sum(axis=1)))).tolist():
        for row in range(max(start, first + model.history), end):
            try:
                model._check_past(scaled[max(row - model._memory, 0) : row + 1], row)
            except ValueError:
                continue
            runs[row - start] = run = model.simulate(data[row:end], past=data[:row], paths=paths, seed=seed)
            paths = len(run.paths)
            break
    if not runs:
        raise ValueError(
            f"the record has no {model.history + 1} samples in a row without a gap after row {start}"
        )

    def joined(name: str) -> Array:
        whole = np.full((*getattr(run, name).shape[:-2], len(data) - start, len(run.names)), np.nan)
        for row, piece in runs.items():
            whole[..., row : row + len(piece), :] = getattr(piece, name)
        return whole

    outside = (row + each.first_outside for row, each in runs.items() if each.first_outside is not None)
    tables = {"mean": joined("mean"), "paths": joined("paths"), "_held": joined("_held")}
    return replace(run, start=start, first_outside=next(outside, None), **tables)  # type: ignore[arg-type]


def _error(model: Model, records: list[Record], start: int) -> float:
    total = 0.0
    for record in map(bridged, records):
        with suppress(ValueError):
            fits = free_run(model, record, start, 0, 0).score(record).fit
            total += len(record) * float(np.nansum((100 - fits) ** 2))
    return total
