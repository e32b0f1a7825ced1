"""What is split. A `Subject` turns scaled signals into a `View`, and either method turns that into a `Split`.

A group's *solo* is the model's response to that group alone, with the others held still. Where a model is
additive, the solos are the contributions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from ...data.channels import Channels
from ...data.lags import Times
from ...data.record import Array
from ...data.stretches import stretches

SETTLED = 0.5  # a record counts as begun in a steady state if that leaves this share of the transient


@dataclass(frozen=True, eq=False)
class View:
    """Rows as a subject sees them, in scaled units.

    Attributes
    ----------
    output, measured : (rows, p) arrays
        The model's and the plant's, with NaN at gaps.
    target, errors : (rows, p) arrays
        What is regressed on the columns `z`, and how far the measurements put it off.
    solos : (rows, groups and pairs, levels, p) array
        With the other groups at their means first, and then perhaps at other levels.
    rest : (rows, p) array
        The output less the target's part in it: a constant, and what no input accounts for.
    times, settled : (rows,) arrays
        Each row's number after its experiment's start, and whether that began in a steady state.
    """

    output: Array
    measured: Array
    target: Array
    errors: Array
    z: Array
    solos: Array
    rest: Array
    times: Times
    settled: np.ndarray

    @cached_property
    def known(self) -> Times:
        """The rows where no gap hides the output."""
        return np.flatnonzero(~np.isnan(self.output).any(axis=1))

    @property
    def experiments(self) -> list[slice]:
        """The rows of each experiment."""
        return [slice(*ends) for ends in pairwise([*np.flatnonzero(self.times == 0), len(self.times)])]


@dataclass(frozen=True, eq=False)
class Split:
    """Each group's and then each pair's `values`, ``(parts, rows, p)`` in the output's scaled units.

    The default method adds their `variances`, and for training rows the values with their fold `held` out.
    """

    values: Array
    variances: Array | None = None
    held: Array | None = None


@dataclass(frozen=True, eq=False)
class Subject(ABC):
    """`columns` lists those of z for each group, and then for each pair. They rest at `centre`.

    Rows begin at `start`. Solos are built on if they leave less than `trust` standard deviations.
    """

    trust: ClassVar[float] = 0.1

    channels: Channels
    columns: list[list[int]]
    centre: Array
    start: int

    @abstractmethod
    def view(self, signals: Array) -> View:
        """Return the rows ``signals[start:]``."""

    @property
    def label(self) -> str:
        """Which output of the model this is, in words."""
        return "free run"

    @property
    def ages(self) -> Array:
        """How far back each column of z looks, as a share of the longest window."""
        return np.zeros(len(self.centre))

    def views(self, experiments: list[Array], least: int) -> View:
        """Return the views of experiments one after another, if they know at `least` so many rows."""
        views = [self.view(each) for each in experiments if len(each) > self.start]
        if (count := sum(len(view.known) for view in views)) < least or len(views) < len(experiments):
            raise ValueError(
                f"too few rows: the model's output is known at {count}, where {least} are needed and each "
                f"record must be longer than {self.start}; with feedback, a run starts from measured outputs"
            )
        return View(*(np.concatenate([getattr(view, each.name) for view in views]) for each in fields(View)))

    def through(self, values: Array, view: View) -> Array:
        """Return what parts of the target, ``(rows, p, …)``, add to the output. It may overwrite them."""
        return values

    def alone(self, z: Array, columns: list[int]) -> Array:
        """Return `z` with all but some `columns` at rest."""
        return np.where(np.isin(np.arange(len(self.centre)), columns), z, self.centre)

    def unbroken(self, signals: Array, history: int) -> Iterator[tuple[slice, Array]]:
        """Yield the rows and signals of each free run: from `history` whole rows to a gap in the inputs."""
        gaps = np.append(0, np.isnan(signals).any(axis=1).cumsum())
        driven = ~np.isnan(signals[:, : len(self.channels.u_names)].sum(axis=1))
        for first, stop in zip(*stretches(driven), strict=True):
            times = np.arange(first + self.start, stop)
            for time in times[gaps[times] == gaps[times - history]][:1]:
                yield slice(time - self.start, stop - self.start), signals[time - self.start : stop]


def spread_of(values: Array) -> Array:
    """Return each column's standard deviation over the rows that it has, or 0 if it has none."""
    return np.asarray(np.ma.masked_invalid(values).std(axis=0).filled(0.0))
