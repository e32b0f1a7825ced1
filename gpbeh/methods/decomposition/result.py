"""What `decompose` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from ...data.channels import RANGE_MARGIN, Channels, Experiments, experiments
from ...data.lags import Times
from ...data.record import Array
from ...dynamics.prediction import check_level
from ...errors import ExtrapolationWarning, warn
from ...tensors import array, threads_for_torch
from .explainer import Explainer
from .projectors import Projectors
from .steps import NEXT_STEP, Step
from .subject import Split, View

if TYPE_CHECKING:
    import pandas as pd

_GRID = 200


@dataclass(frozen=True, eq=False)
class Effect:
    """A static input's contribution at some `values`: its `mean` and its `std` or None, ``(values, p)``."""

    values: Array
    mean: Array
    std: Array | None

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper edge of its credible band."""
        return _band(self.mean, self.std, level)


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """A model's output as Σ contributions + interaction + offset, in the output's units.

    Arrays over time are ``(time, p)``. Their rows are ``data[start:]``, of each experiment in turn, and NaN
    where a gap hides the model's output.

    Attributes
    ----------
    contributions : dict
        For each group. They have zero mean on the training rows.
    interaction : array
        What does not add up. The `pairs` and the `transient` are parts of it.
    offset : (p,) array
    output, measured : arrays
        The model's, and the plant's.
    transient : array
        What no input of the record accounts for: the decay of its first state, or an integrator's drift.
    pairs : dict
        For each pair of groups that was asked for, what they do only together.
    std : dict or None
        Of each contribution, as an estimate of the plant's. It needs the default method and measured outputs.
    interaction_share : (p,) array
        The standard deviation of the interaction, less the transient, over that of the output.
    is_held_out : bool
        Whether that share is of rows that the split was not fitted to. On training rows, the default method
        holds out each fifth in turn.
    rows : (time,) array
        Each row's number in its own record.
    static : dict
        The values ``(time,)`` of each group that is one number and acts at once.
    """

    contributions: dict[str, Array]
    interaction: Array
    offset: Array
    output: Array
    measured: Array
    transient: Array
    pairs: dict[tuple[str, str], Array]
    std: dict[str, Array] | None
    interaction_share: Array
    is_held_out: bool
    start: int
    rows: Times
    static: dict[str, Array]
    _explainer: Explainer

    @classmethod
    def of(cls, explainer: Explainer, view: View, training: Split | None = None) -> Decomposition:
        """Split a view, unless that is the `training` one and done, and return it in the user's units."""
        split = training or explainer.method.split(view, is_training=False)
        subject, names, hidden = explainer.method.subject, explainer.names, 0 * view.output
        channels, count = subject.channels, len(names)
        zero, scale = channels.offset[channels.outputs], channels.scale[channels.outputs]
        parts, transient = split.values - explainer.means + hidden, explainer.transient(view) + hidden
        interaction = view.output - explainer.offset - parts[:count].sum(axis=0)
        apart = (
            interaction
            - transient
            + (0 if split.held is None else (split.values - split.held)[:count].sum(axis=0))
        )
        std, static = explainer.std(split, transient), _static_columns(explainer)
        return cls(
            contributions=dict(zip(names, parts * scale, strict=False)),
            interaction=interaction * scale,
            offset=explainer.offset * scale + zero,
            output=view.output * scale + zero,
            measured=view.measured * scale + zero,
            transient=transient * scale,
            pairs=dict(zip(explainer.pairs, parts[count:] * scale, strict=True)),
            std=None if std is None else dict(zip(names, std * scale, strict=False)),
            interaction_share=np.nanstd(apart, axis=0) / np.nanstd(view.output, axis=0).clip(1e-300),
            is_held_out=training is None or split.held is not None,
            start=subject.start,
            rows=subject.start + view.times,
            static={
                name: (view.z[:, column] + hidden[:, 0]) * channels.scale[channel] + channels.offset[channel]
                for name, (column, channel) in static.items()
            },
            _explainer=explainer,
        )

    def __len__(self) -> int:
        return len(self.output)

    @property
    def y_names(self) -> tuple[str, ...]:
        """The outputs, in order."""
        return self._channels.y_names

    @property
    def dt(self) -> float:
        """The time between samples."""
        return self._channels.dt

    @property
    def label(self) -> str:
        """Which output of the model is split, in words."""
        return self._explainer.method.subject.label

    @property
    def shares(self) -> dict[str, Array]:
        """Each contribution's covariance with the output over the output's variance, ``(p,)``.

        With the interaction's they add up to 1. One that works against a correlated input can be negative.
        """
        return {name: self._share(part) for name, part in self.contributions.items()}

    def apply(self, data: Experiments) -> Decomposition:
        """Return the same split of the model's output on other data. Nothing is fitted again."""
        signals = [self._channels.align(record) for record in experiments(data)]
        seen = np.vstack(signals)
        if self.label != NEXT_STEP:
            seen[:, self._channels.outputs] = np.nan
        self._warn_of_range(seen)
        with threads_for_torch():
            view = self._explainer.method.subject.views([self._channels.scaled(each) for each in signals], 1)
            return self.of(self._explainer, view)

    def interval(self, name: str, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper edge of a contribution's credible band."""
        return _band(self.contributions[self._known(name)], self.std[name] if self.std else None, level)

    def effect(self, name: str, values: Sequence[float] | Array | None = None) -> Effect:
        """Return a static input's contribution as a curve, by default over the range of these rows."""
        subject, channels = self._explainer.method.subject, self._channels
        if self._known(name) not in self.static or not isinstance(subject, Step):
            raise ValueError(
                f"{name!r} acts through several columns or through feedback, so it has no effect curve; "
                "that needs a group of one column, as with lag=0"
            )
        (column, channel), seen = _static_columns(self._explainer)[name], self.static[name]
        grid = np.linspace(np.nanmin(seen), np.nanmax(seen), _GRID) if values is None else np.ravel(values)
        self._warn_of_range(np.where(np.arange(len(channels.names)) == channel, grid[:, None], np.nan))
        z = np.tile(subject.centre, (len(grid), 1))
        z[:, column] = (grid - channels.offset[channel]) / channels.scale[channel]
        found = self.of(self._explainer, subject.at(z))
        return Effect(grid.astype(float), found.contributions[name], found.std[name] if found.std else None)

    def projector(self, name: str) -> Array:
        """Return the published method's oblique projector P for a group, over the known training rows."""
        oblique = self._published.obliques[self._explainer.names.index(self._known(name))]
        return array(oblique.onto @ oblique.along.T)

    def coefficients(self, name: str) -> Array:
        """Return the published method's α for a group, ``(centres, p)``, in the output's units."""
        alpha = self._published.coefficients[self._explainer.names.index(self._known(name))]
        return array(alpha) * self._channels.scale[self._channels.outputs]

    def summary(self) -> pd.DataFrame:
        """Return, by output and part, its share of the variance, its size, and its mean `std`.

        Here the transient, where there is one, stands apart from the interaction.
        """
        import pandas as pd

        parts = [*self.contributions.items(), ("interaction", self.interaction - self.transient)]
        parts += [(f"  of it, {a} × {b}", part) for (a, b), part in self.pairs.items()]
        parts += [("transient", self.transient)] * bool(np.nan_to_num(self.transient).any())
        doubts = [np.nanmean(each, axis=0) for each in (self.std or {}).values()]
        doubts += [np.full(len(self.y_names), np.nan)] * (len(parts) - len(doubts))
        values = [
            [self._share(part), np.nanstd(part, axis=0), own]
            for (_, part), own in zip(parts, doubts, strict=True)
        ]
        index = pd.MultiIndex.from_product(
            [self.y_names, [name for name, _ in parts]], names=["output", "part"]
        )
        return pd.DataFrame(np.transpose(values, (2, 0, 1)).reshape(-1, 3), index, ["share", "size", "doubt"])

    def to_pandas(self) -> pd.DataFrame:
        """Return a table with, for each output, NAME and NAME:PART, and with bands NAME:GROUP_std.

        It is indexed by row, and first by experiment if there are several.
        """
        import pandas as pd

        columns = [("", self.output)]
        for name, part in self.contributions.items():
            columns += [(f":{name}", part), *([(f":{name}_std", self.std[name])] if self.std else [])]
        columns += [(":interaction", self.interaction), (":offset", self.offset + 0 * self.output)]
        columns += [
            (":transient", self.transient),
            *((f":{a}*{b}", part) for (a, b), part in self.pairs.items()),
        ]
        values = np.stack([values for _, values in columns], axis=2).reshape(len(self), -1)
        numbers = np.cumsum(self.rows == self.start) - 1
        index = pd.MultiIndex.from_arrays([numbers, self.rows], names=["experiment", "row"])
        labels = [name + ending for name in self.y_names for ending, _ in columns]
        return pd.DataFrame(values, index if numbers.any() else index.droplevel(), labels)

    def __repr__(self) -> str:
        lines, table = [f"Decomposition of the {self.label} on {len(self)} rows"], self.summary()
        width = max(map(len, [*table.index.levels[1], *self.y_names])) + 2
        where = "on held-out rows" if self.is_held_out else "on the training rows"
        for name, share in zip(self.y_names, self.interaction_share, strict=True):
            lines.append(f"{name:{width + 2}}{'share':>7}{'size':>11}{'doubt':>11}")
            for part, row in table.loc[name].iterrows():
                doubt = "" if np.isnan(row["doubt"]) else f"{row['doubt']:11.2g}"
                lines.append(f"  {part:{width}}{row['share']:z7.1%}{row['size']:11.3g}{doubt}")
            lines.append(f"  {where}, the interaction is {share:.0%} of the output's size")
        lines.append("share is of the variance; size and doubt are standard deviations")
        if "transient" in table.index.levels[1]:
            lines.append("the transient is the decay of the first state, or an integrator's drift")
        return "\n  ".join(lines)

    def _share(self, part: Array) -> Array:
        centred = self.output - np.nanmean(self.output, axis=0)
        return np.nansum(part * centred, axis=0) / np.nansum(centred**2, axis=0).clip(1e-300)

    def _known(self, name: str) -> str:
        if name not in self.contributions:
            raise ValueError(f"{name!r} is not one of the groups {list(self.contributions)}")
        return name

    def _warn_of_range(self, signals: Array) -> None:
        if outside := self._channels.first_outside(signals, RANGE_MARGIN):
            message = f"{outside[1]!r} leaves the range of the training data at row {outside[0]}"
            warn(f"{message}, where the split extrapolates", ExtrapolationWarning)

    @property
    def _channels(self) -> Channels:
        return self._explainer.method.subject.channels

    @property
    def _published(self) -> Projectors:
        if not isinstance(self._explainer.method, Projectors):
            raise ValueError("only method='published' has projectors and their coefficients")
        return self._explainer.method


def _static_columns(explainer: Explainer) -> dict[str, tuple[int, int]]:
    """Return the column and the channel of each group that is one number and acts at once."""
    if type(subject := explainer.method.subject) is not Step:
        return {}
    single = {
        name: own[0] for name, own in zip(explainer.names, subject.columns, strict=False) if len(own) == 1
    }
    return {name: (column, subject.regression.layout.columns[column][0]) for name, column in single.items()}


def _band(mean: Array, std: Array | None, level: float) -> tuple[Array, Array]:
    check_level(level)
    if std is None:
        raise ValueError("there are no bands: they need the default method, and measurements of every output")
    return mean - ndtri((1 + level) / 2) * std, mean + ndtri((1 + level) / 2) * std
