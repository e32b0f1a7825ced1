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
        for column in sorted(
            {column for term in block.operator.terms for part in term.parts for column in part.columns}
        ):
            z = np.tile(np.median(centres, axis=0), (200, 1))
            z[:, column] = along = np.linspace(centres[:, column].min(), centres[:, column].max(), len(z))
            features = (bank.values(z) @ bank.whitening)[:, feature : feature + count]
            line = np.linalg.qr(np.vander(along, 2))[0]
            features = features - line @ (line.T @ features)
            mean = features @ loop.weights[weight : weight + count]
            reach = ndtri((1 + level) / 2) * np.linalg.norm(features @ root[weight : weight + count], axis=1)
            label = bank.layout.labels[column].removesuffix("(t)")
            options.append(Curve(f"g{number + 1}", label, along, mean, mean - reach, mean + reach))
        found.append(max(options, key=lambda curve: curve.mean.std()))
    return found
