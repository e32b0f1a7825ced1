"""A member's functions along one direction each."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ...data.record import Array
from ...tensors import array
from .member import Member


@dataclass(frozen=True, eq=False)
class Curve:
    """One output of g and its credible band, less its best straight line, in the model's units."""

    name: str
    direction: str
    along: Array
    mean: Array
    low: Array
    high: Array


def curves_of(member: Member, level: float) -> list[Curve]:
    """Follow each output of g along the column of z in which it bends most, with the others central.

    The straight line is left out because the linear part of the model can stand in for it.
    """
    loop, found = member.observer.loop, []
    bank, root = loop.bank, member.root[len(loop.free) :]
    blocks = [block for block in bank.blocks for _ in block.operator.outputs]
    for number, (block, (feature, weight, count)) in enumerate(zip(blocks, bank.links, strict=True)):
        if block.is_affine:
            continue
        centres, options = array(block.centres)[:, : len(bank.layout)], []
        for column in block.operator.columns:
            z = np.tile(np.median(centres, axis=0), (200, 1))
            z[:, column] = along = np.linspace(centres[:, column].min(), centres[:, column].max(), len(z))
            features = (bank.values(z) @ bank.whitening)[:, feature : feature + count]
            line = np.linalg.qr(np.vander(along, 2))[0]
            features = features - line @ (line.T @ features)
            mean = features @ loop.weights[weight : weight + count]
            reach = ndtri((1 + level) / 2) * np.linalg.norm(features @ root[weight : weight + count], axis=1)
            label, scale = _direction(member, column)
            options.append(
                Curve(_name(member, number), label, along / scale, mean, mean - reach, mean + reach)
            )
        found.append(max(options, key=lambda curve: curve.mean.std()))
    return found


def _direction(member: Member, column: int) -> tuple[str, float]:
    """Return the name of a column of z, and its size in the units that the name has."""
    loop, (places,) = member.observer.loop, member.observer.loop.P[column, :-1].nonzero()
    if loop.bank.layout.u_names == member.inputs.u_names:
        return loop.bank.layout.labels[column], 1.0
    if len(places) != 1:
        return f"learned direction {column + 1}", float(member.spread[column])
    names = [*(f"state {i + 1}" for i in range(loop.order)), *member.inputs.labels]
    return names[places[0]], float(loop.P[column, places[0]])


def _name(member: Member, number: int) -> str:
    """Say where an output of g enters."""
    loop = member.observer.loop
    places = [*(f"state {i + 1}" for i in range(loop.order)), *member.inputs.y_names]
    (rows,) = loop.entries[:, number].nonzero()
    return (
        f"added to {places[rows[-1]]}"
        if len(rows) == 1 or 1 in loop.entries[:, number]
        else f"function {number + 1}"
    )
