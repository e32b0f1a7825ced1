"""A method fitted to training rows, and what those rows fix for all later ones."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import rfft

from ...data.record import Array
from ...dynamics.disturbance import Disturbance
from .additive import Additive
from .projectors import Projectors
from .subject import Split, View

_ROWS, _FREQUENCIES = 20_000, 512
_FLOOR = 0.25  # the quantile of the errors' spectrum that is taken for white noise
_TRANSIENT_SHARE = 0.5  # of its square, in each band


@dataclass(frozen=True, eq=False)
class Explainer:
    """All in the output's scaled units.

    Attributes
    ----------
    means : (parts, 1, p) array
    rest : (p,) array
        Where the output settles, less the parts.
    unexplained : (p,) array or None
        The variance that each band takes on for what no part explains. None if there are no bands.
    """

    method: Additive | Projectors
    names: list[str]
    pairs: list[tuple[str, str]]
    means: Array
    rest: Array
    unexplained: Array | None

    @classmethod
    def of(
        cls,
        method: Additive | Projectors,
        names: list[str],
        pairs: list[tuple[str, str]],
        view: View,
        split: Split,
    ) -> Explainer:
        """Take a `split` of the training rows."""
        rest, unexplained = _rest(method, view), None
        settled = np.median(rest[view.known], axis=0)
        if split.held is not None and not np.isnan(view.errors[view.known]).all(axis=0).any():
            errors = view.measured - rest - split.held.sum(axis=0)
            unexplained = np.array([_coloured_variance(each) for each in errors.T]) / len(names)
            # The transient also shifts the means that the contributions are taken from.
            unexplained += _TRANSIENT_SHARE * (rest[view.known].mean(axis=0) - settled) ** 2
        return cls(
            method,
            names,
            pairs,
            split.values[:, view.known].mean(axis=1, keepdims=True),
            settled,
            unexplained,
        )

    @property
    def offset(self) -> Array:
        """The constant that the centred parts leave."""
        return self.rest + self.means.sum(axis=(0, 1))

    def transient(self, view: View) -> Array:
        """Return what no input of the record accounts for."""
        return _rest(self.method, view) - self.rest

    def std(self, split: Split, transient: Array) -> Array | None:
        """Return the parts' doubt. The `transient` is some input's doing, but nothing says whose."""
        if split.variances is None or self.unexplained is None:
            return None
        return np.sqrt(split.variances + self.unexplained + _TRANSIENT_SHARE * transient**2)


def _rest(method: Additive | Projectors, view: View) -> Array:
    """Return the output less what the parts and their interaction make of it."""
    return view.rest + method.subject.through(np.tile(method.level, (len(view.rest), 1)), view)


def _coloured_variance(errors: Array) -> float:
    """Return the variance of one output's `errors`, NaN at gaps, less that of their white noise."""
    errors = errors[np.argmax(~np.isnan(errors)) :][:_ROWS]
    seen = errors[~np.isnan(errors)]
    if not len(seen) or not seen.var():
        return 0.0
    noise = Disturbance.like((errors - seen.mean())[:, None], seen.var(keepdims=True))
    spectrum = np.abs(noise.shock[0] / rfft(np.append(1.0, -noise.memory.ravel()), _FREQUENCIES)) ** 2
    return max(float(seen.var() - np.quantile(spectrum, _FLOOR)), 0.0)
