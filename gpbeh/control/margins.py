"""Chance constraints: how far inside its limits a planned output must stay."""

import numpy as np
from scipy.special import ndtri

from ..data.record import Array
from ..dynamics.model import PATHS, Model
from .problem import Problem
from .tracking import Tracking
from .values import held

TOLERANCE = 1e-3  # of an output's range

_STALE_PLANS, _STALE_MOVE = 10, 0.1  # paths are drawn again after so many plans, or such a share of a range
_MOST_WIDENING, _MOST_GROWTH, _ROOM, _TAIL_CHECKS = 3.0, 5.0, 0.1, 8


class Margins:
    """The model's band along a plan, kept while the plan stays much the same."""

    def __init__(self, model: Model, tracking: Tracking, confidence: float) -> None:
        self._model, self._tracking, self._reach = model, tracking, float(ndtri(confidence))
        self._u_spans, self._y_spans = np.split(tracking.plant.spans, [tracking.plant.inputs])
        self._drawn_along: Array | None = None
        self._spread, self._uses = np.zeros((1, len(self._y_spans))), 0

    def has_moved(self, u: Array) -> bool:
        """Whether these inputs are far from those of the last band."""
        if self._drawn_along is None:
            return True
        return bool((np.abs((u - self._drawn_along).mean(axis=0)) > _STALE_MOVE * self._u_spans).any())

    def impose(self, problem: Problem, u: Array, authority: Array) -> Array:
        """Set a problem's output limits, inside the true ones by the band along `u`. Return that margin.

        `authority` is how far the inputs can move each output at each step. The reference moves inside too.
        """
        limits, errors = problem.limits, np.sqrt(self._tracking.scatter)
        if not limits.is_limited.any():
            return np.zeros_like(authority)
        if self._reach and (self.has_moved(u) or not self._uses % _STALE_PLANS):
            self._draw(u)
        self._uses += 1
        # Where recent errors are larger than the band says, they set its size.
        widening = (errors / self._spread[0].clip(1e-300)).clip(1.0, _MOST_WIDENING)
        spread = np.maximum(widening * self._spread, errors)
        # A margin that grows leaves room for the next measurement's news, or the input would chatter.
        spread = np.maximum(spread, spread[0] * (1 + _ROOM * np.arange(len(u))[:, None].clip(max=3)))
        # Feedback keeps an unstable plant far inside its open-loop band.
        spread = np.minimum(spread, _MOST_GROWTH * held(spread, self._tracking.plant.history + 1)[-1])
        margin = held(limits.is_limited * (self._reach * spread + TOLERANCE * self._y_spans), len(authority))
        # Limits on outputs that the inputs can barely move yet would only make them slam.
        least = np.minimum(held(spread, len(authority)), 0.1 * authority[: len(u)].max(axis=0))
        rows = np.arange(len(authority))[:, None]
        is_checked = (rows < len(u)) | (rows[::-1] % max((len(rows) - len(u)) // _TAIL_CHECKS, 1) == 0)
        inset = np.where(is_checked & (authority > least.clip(1e-9)), margin, -np.inf)
        problem.floor, problem.ceiling = limits.y_low + inset, limits.y_high - inset
        problem.reference = problem.reference.clip(limits.y_low + margin[-1], limits.y_high - margin[-1])
        return margin

    def _draw(self, u: Array) -> None:
        past = self._tracking.recent
        signals = np.vstack([past, np.pad(u, ((0, 0), (0, len(self._y_spans))), constant_values=np.nan)])
        paths = self._model.run_scaled(signals, len(u), PATHS, self._uses, len(past))[1]
        paths -= np.median(paths, axis=0)
        reach = 6 * np.quantile(np.abs(paths), 0.68, axis=0)  # one path that diverges must not set the margin
        self._spread, self._drawn_along = np.nan_to_num(paths.clip(-reach, reach).std(axis=0)), u
