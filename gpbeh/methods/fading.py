"""What the approximate updates share: a normal posterior that fades, and the pieces of data that move it."""

from collections.abc import Iterator

import numpy as np

from ..data.channels import Channels
from ..data.record import Array

LEAST_ROWS = 20  # fewer go to finding the first state

_SHORTEST_PIECE, _MEMORY_SHARE = 200, 0.5
_FORGOTTEN, _TELLING = 1e-4, 0.01


def pieces(
    channels: Channels, signals: list[Array], forgetting: float
) -> Iterator[tuple[list[Array], float]]:
    """Yield experiments whose rows weigh alike, and the share of what came before them that is kept."""
    inputs, outputs = slice(len(channels.u_names)), channels.outputs

    def rows(own: Array) -> int:
        return int((~np.isnan(own[:, inputs]).any(axis=1) & ~np.isnan(own[:, outputs]).all(axis=1)).sum())

    if (most := max(map(rows, signals))) < LEAST_ROWS:
        raise ValueError(
            f"a model with states learns from stretches of {LEAST_ROWS} measured rows or more, and this has "
            f"{most}; collect more, or use a GP-NARX model, which takes single rows"
        )
    if forgetting == 1:
        yield signals, 1.0
        return
    length, left, skipped = max(_SHORTEST_PIECE, _MEMORY_SHARE / (1 - forgetting)), sum(map(rows, signals)), 0
    for experiment in signals:
        for piece in np.array_split(experiment, max(int(len(experiment) // length), 1)):
            left, skipped = left - rows(piece), skipped + rows(piece)
            if rows(piece) >= LEAST_ROWS and forgetting**left > _FORGOTTEN:
                yield [piece], forgetting**skipped
                skipped = 0


def faded(root: Array, prior: Array, information: Array, kept: float) -> Array:
    """Return the precision of a, where root·a moves the parameters, before new rows add their `information`.

    It fades towards the parameters' `prior` precisions, but only in directions that those rows tell about.
    Otherwise a plant at rest would wipe the model.
    """
    unit = np.eye(len(information))
    if kept == 1:
        return unit
    values, vectors = np.linalg.eigh(information)
    told = values.clip(0.0) / (values.clip(0.0) + _TELLING * np.clip(values[-1], 1e-100, 1.0))
    fading = vectors * np.sqrt((1 - kept) * told) @ vectors.T
    return unit - fading @ (unit - (root.T * prior) @ root) @ fading
