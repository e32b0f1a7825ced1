"""What `decompose` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from ...data.channels import RANGE_MARGIN, Experiments, experiments
from ...data.record import Array
from ...dynamics.prediction import check_level
from ...errors import ExtrapolationWarning, warn
from ...tensors import array, threads_for_torch
from .additive import Additive
from .projectors import Projectors
from .split import Split
from .subjects import NEXT_STEP, Filtered, Step, View
from .unexplained import unexplained_variance

if TYPE_CHECKING:
    import pandas as pd

_GRID = 200


@dataclass(frozen=True, eq=False)
class Effect:
    """A static input's contribution at some `values`: its `mean` and its `std` or None, ``(values, p)``."""

    values: Array
    mean: Array
    std: Array | None


@dataclass(frozen=True, eq=False)
class Explainer:
    """A method fitted to training rows, and what those fix for all later ones, in scaled units.

    Attributes
    ----------
    means : (parts, 1, p) array
    rest : (p,) array
        Where the output settles, less the parts.
    unexplained : (p,) array
        The variance that each band takes on for what no part explains.
    """

    method: Additive | Projectors
    names: list[str]
    pairs: list[tuple[str, str]]
    means: Array
    rest: Array
    unexplained: Array

    @classmethod
    def training(
        cls, method: Additive | Projectors, names: list[str], pairs: list[tuple[str, str]], view: View
    ) -> "Decomposition":
        """Return the decomposition of the rows that a method was fitted to."""
        split, rest, unexplained = method.split(view), _rest(method, view), np.zeros(view.output.shape[1])
        if split.held is not None:
            errors = view.measured - rest - split.held.sum(axis=0)
            unexplained = np.array([unexplained_variance(each) for each in errors.T]) / len(names)
        means = split.values[:, view.known].mean(axis=1, keepdims=True)
        explainer = cls(method, names, pairs, means, np.median(rest[view.known], axis=0), unexplained)
        return explainer.decomposition(view, split, is_new=False)

    def decomposition(self, view: View, split: Split, *, is_new: bool) -> "Decomposition":
        """Return a split in the user's units."""
        subject, count = self.method.subject, len(self.names)
        channels, hidden = subject.channels, 0 * view.output
        zero, scale = channels.offset[channels.outputs], channels.scale[channels.outputs]
        parts, offset = (split.values - self.means + hidden) * scale, self.rest + self.means.sum(axis=(0, 1))
        interaction = (view.output - offset) * scale - parts[:count].sum(axis=0)
        transient = (_rest(self.method, view) - self.rest + hidden) * scale
        apart = interaction - transient
        if not is_new and split.held is not None:
            apart = apart + (split.values - split.held)[:count].sum(axis=0) * scale
        spread = np.nanstd(view.output, axis=0).clip(1e-300) * scale
        std = (
            None if split.variances is None else np.sqrt(split.variances + self.unexplained + hidden) * scale
        )
        return Decomposition(
            contributions=dict(zip(self.names, parts, strict=False)),
            interaction=interaction,
            offset=offset * scale + zero,
            output=view.output * scale + zero,
            measured=view.measured * scale + zero,
            transient=transient,
            pairs=dict(zip(self.pairs, parts[count:], strict=True)),
            std=None if std is None else dict(zip(self.names, std, strict=False)),
            interaction_share=np.nanstd(apart, axis=0) / spread,
            is_held_out=is_new or split.held is not None,
            start=subject.start,
            static={name: self.static_values(name, view.z) for name in self.names if self.is_static(name)},
            _explainer=self,
        )

    def is_static(self, name: str) -> bool:
        """Whether a group is one number that acts at once."""
        subject = self.method.subject
        is_step = isinstance(subject, Step) and not isinstance(subject, Filtered)
        return is_step and len(subject.columns[self.names.index(name)]) == 1

    def static_values(self, name: str, z: Array) -> Array:
        """Return a static group's column of `z`, in the user's units."""
        column, zero, scale = self._static(name)
        return z[:, column] * scale + zero

    def effect(self, name: str, values: Array) -> Effect:
        """Return a static group's contribution at some values of it."""
        subject, (column, zero, scale) = self.method.subject, self._static(name)
        assert isinstance(subject, Step)
        z = np.tile(subject.centre, (len(values), 1))
        z[:, column] = (values - zero) / scale
        view = subject.at(z, np.full((len(z), len(self.rest)), np.nan))
        found = self.decomposition(view, self.method.split(view), is_new=True)
        return Effect(values, found.contributions[name], None if found.std is None else found.std[name])

    def _static(self, name: str) -> tuple[int, float, float]:
        subject = self.method.subject
        assert isinstance(subject, Step)
        (column,) = subject.columns[self.names.index(name)]
        channel = subject.regression.layout.columns[column][0]
        return column, subject.channels.offset[channel], subject.channels.scale[channel]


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
        The response to what happened before the record, which no input accounts for.
    pairs : dict
        For each pair of groups that was asked for, what they do only together.
    std : dict or None
        Of each contribution, as an estimate of the plant's. The published method has none.
    interaction_share : (p,) array
        The standard deviation of the interaction, less the transient, over that of the output.
    is_held_out : bool
        Whether that share is of rows that the split was not fitted to. On training rows, the default method
        holds out each fifth in turn.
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
    static: dict[str, Array]
    _explainer: Explainer

    def __len__(self) -> int:
        return len(self.output)

    @property
    def y_names(self) -> tuple[str, ...]:
        """The outputs, in order."""
        return self._explainer.method.subject.channels.y_names

    @property
    def dt(self) -> float:
        """The time between samples."""
        return self._explainer.method.subject.channels.dt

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

    def apply(self, data: Experiments) -> "Decomposition":
        """Return the same split of the model's output on other data. Nothing is fitted again."""
        method = self._explainer.method
        channels = method.subject.channels
        signals = [channels.align(record) for record in experiments(data)]
        seen = np.vstack(signals)
        if self.label != NEXT_STEP:
            seen[:, channels.outputs] = np.nan
        if outside := channels.first_outside(seen, RANGE_MARGIN):
            message = f"{outside[1]!r} leaves the range of the training data at row {outside[0]}"
            warn(f"{message}, where the split extrapolates", ExtrapolationWarning)
        with threads_for_torch():
            view = method.subject.views([channels.scaled(each) for each in signals], 1)
            return self._explainer.decomposition(view, method.split(view), is_new=True)

    def interval(self, name: str, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper edge of a contribution's credible band."""
        check_level(level)
        if self.std is None:
            raise ValueError("the published method gives no bands; use the default one")
        reach = ndtri((1 + level) / 2) * self.std[self._known(name)]
        return self.contributions[name] - reach, self.contributions[name] + reach

    def effect(self, name: str, values: Sequence[float] | Array | None = None) -> Effect:
        """Return a static input's contribution as a curve, by default over the range of these rows."""
        if self._known(name) not in self.static:
            raise ValueError(
                f"{name!r} acts through several columns or through feedback, so it has no effect curve; "
                "that needs a group of one column, as with lag=0"
            )
        seen = self.static[name]
        grid = np.linspace(np.nanmin(seen), np.nanmax(seen), _GRID) if values is None else values
        return self._explainer.effect(name, np.asarray(grid, dtype=np.float64).ravel())

    def projector(self, name: str) -> Array:
        """Return the published method's oblique projector P for a group, over the known training rows."""
        oblique = self._published.obliques[self._explainer.names.index(self._known(name))]
        return array(oblique.onto @ oblique.along.T)

    def coefficients(self, name: str) -> Array:
        """Return the published method's α for a group, ``(centres, p)``, in the output's units."""
        channels = self._published.subject.channels
        alpha = self._published.coefficients[self._explainer.names.index(self._known(name))]
        return array(alpha) * channels.scale[channels.outputs]

    def summary(self) -> "pd.DataFrame":
        """Return, by output and part, the variance share, the part's size, and the mean width of its band."""
        import pandas as pd

        parts = [*self.contributions.items(), ("interaction", self.interaction)]
        parts += [(f"  of it, {a} × {b}", part) for (a, b), part in self.pairs.items()]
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

    def to_pandas(self) -> "pd.DataFrame":
        """Return a table with, for each output, NAME and NAME:PART, and with bands NAME:GROUP_std."""
        import pandas as pd

        columns = [("", self.output)]
        for name, part in self.contributions.items():
            columns += [(f":{name}", part), *([(f":{name}_std", self.std[name])] if self.std else [])]
        columns += [(":interaction", self.interaction), (":offset", self.offset + 0 * self.output)]
        columns += [(f":{a}*{b}", part) for (a, b), part in self.pairs.items()]
        values = np.stack([values for _, values in columns], axis=2).reshape(len(self), -1)
        index = pd.RangeIndex(self.start, self.start + len(self), name="row")
        return pd.DataFrame(values, index, [name + ending for name in self.y_names for ending, _ in columns])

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
        return "\n  ".join([*lines, "share is of the variance; size and doubt are standard deviations"])

    def _share(self, part: Array) -> Array:
        centred = self.output - np.nanmean(self.output, axis=0)
        return np.nansum(part * centred, axis=0) / np.nansum(centred**2, axis=0).clip(1e-300)

    def _known(self, name: str) -> str:
        if name not in self.contributions:
            raise ValueError(f"{name!r} is not one of the groups {list(self.contributions)}")
        return name

    @property
    def _published(self) -> Projectors:
        if not isinstance(self._explainer.method, Projectors):
            raise ValueError("only method='published' has projectors and their coefficients")
        return self._explainer.method


def _rest(method: Additive | Projectors, view: View) -> Array:
    """Return the output less what the parts and their interaction make of it."""
    return view.rest + method.subject.through(np.tile(method.level, (len(view.rest), 1)), view.runs)
