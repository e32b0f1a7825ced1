"""What the approximate updates share: a normal posterior that fades, and the pieces of data that move it."""

from collections.abc import Iterator

import numpy as np

from ..data.channels import Channels
from ..data.record import Array
from ..data.stretches import stretches

_LEAST_ROWS, _LEAST_RUN = 20, 5  # fewer go to finding the first state
_SHORTEST_PIECE, _MEMORY_SHARE = 200, 0.5
_FORGOTTEN, _TELLING = 1e-4, 0.01
_MOVING = 0.01  # of an input's variance in training


def pieces(
    channels: Channels, signals: list[Array], forgetting: float, lead: int = 0
) -> Iterator[tuple[list[Array], float]]:
    """Yield experiments whose rows weigh alike, and the share of what came before them that is kept.

    A row needs the `lead` inputs before it. Rows count towards forgetting only as far as the inputs move.
    """
    masks = [_usable(channels, each, lead) for each in signals]
    if (most := max(int(mask.sum()) for mask in masks)) < _LEAST_ROWS:
        raise ValueError(
            f"a model with states learns from {_LEAST_ROWS} measured rows or more in a record, and this has "
            f"{most}; they need {lead + _LEAST_RUN} samples in a row without an input gap, of which the "
            f"first {lead} do not count. Collect more, or use a GP-NARX model, which takes single rows"
        )
    if forgetting == 1:
        yield signals, 1.0
        return
    length, found = max(_SHORTEST_PIECE, _MEMORY_SHARE / (1 - forgetting)), []
    for experiment, mask in zip(signals, masks, strict=True):
        for rows in (
            np.array_split(np.flatnonzero(mask), max(int(mask.sum() // length), 1)) if mask.any() else []
        ):
            piece = experiment[rows[0] - lead : rows[-1] + 1]
            moves = np.nanvar(piece[:, : len(channels.u_names)], axis=0).max() / _MOVING
            found.append((piece, (len(piece) - lead) * min(moves, 1.0)))
    left, skipped = sum(count for _, count in found), 0.0
    for piece, count in found:
        left, skipped = left - count, skipped + count
        if forgetting**left > _FORGOTTEN:
            yield [piece], forgetting**skipped
            skipped = 0.0


def _usable(channels: Channels, signals: Array, lead: int) -> np.ndarray:
    """Mark the rows with a measured output, in long enough stretches without an input gap."""
    usable, gaps = np.zeros(len(signals), bool), np.isnan(signals[:, : len(channels.u_names)]).sum(axis=1)
    for start, stop in zip(*stretches(gaps == 0), strict=True):
        usable[start + lead : stop] = stop - start >= lead + _LEAST_RUN
    return usable & ~np.isnan(signals[:, channels.outputs]).all(axis=1)


def faded(root: Array, prior: Array, information: Array, kept: float) -> Array:
    """Return the precision of a, where root·a moves the parameters, before new rows add their `information`.

    It fades towards the parameters' `prior` precisions, but only in directions that those rows tell about.
    """
    unit = np.eye(len(information))
    if kept == 1:
        return unit
    values, vectors = np.linalg.eigh(information)
    told = values.clip(0.0) / (values.clip(0.0) + _TELLING * np.clip(values[-1], 1e-100, 1.0))
    fading = vectors * np.sqrt((1 - kept) * told) @ vectors.T
    return unit - fading @ (unit - (root.T * prior) @ root) @ fading
