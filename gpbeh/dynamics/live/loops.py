"""A loop's extended Kalman filter, one sample at a time."""

import math

import numpy as np

from ...data.record import Array
from ..loop.loop import Runs
from ..loop.member import Member
from ..loop.observer import filled
from ..loop.recursions import extended_filter

_RECENT, _START_UP, _DRAWS = 200, 50, 50


class LiveMember:
    """A member after some scaled `past`.

    Its variance is what the state's uncertainty gives the output, plus what the parameters' gave it on the
    last rows of the past, once the filter had settled.
    """

    def __init__(self, member: Member, past: Array) -> None:
        observer, layout = member.observer, member.inputs
        self._inputs, self._outputs = len(layout.u_names), len(layout.y_names)
        coming = np.vstack([past, np.full((1, past.shape[1]), np.nan)])
        *_, (_, last) = observer.follow(layout.everywhere(coming), coming[:, self._inputs :], in_full=True)
        self._x, self._root = last.states[-1].copy(), last.roots[-1].copy()
        self._window = coming[-layout.history - 1 :].copy()
        self._places = layout.places
        self._u, self._y = np.empty((1, len(layout))), np.empty((1, self._outputs))
        self._next = self._x.copy(), self._root.copy()
        results, spare = observer.room(1, in_full=True)
        self._gains, self._surprises = results[2][0], results[3][0]
        self._lower = spare[2][1, : self._outputs, : self._outputs]
        settled, random = _lengthened(member, past, self._x), np.random.default_rng(0)
        recent = np.arange(_START_UP, len(settled))[-_RECENT:]
        deviations = member.runs(settled, recent, 1, 1, _DRAWS, random, with_state=False)[1]
        own_noise = np.square(observer.shocks[member.order :]).sum(axis=1)  # the ensemble's bands replace it
        self._added = np.median(np.square(deviations).mean(axis=(0, 2)), axis=0) - own_noise
        self._filter = observer.noisy.bound(
            extended_filter,
            observer.all_shocks,
            self._u,
            np.zeros(self._u.shape, bool),
            self._y,
            *self._next,
            *results,
            *spare,
        )

    def predict(self, u: Array) -> tuple[Array, Array]:
        self._window[-1, : self._inputs] = u
        self._u[0] = self._window.take(self._places)
        # The filter's update is linear in y, so one pass with y = 0 serves any measurement.
        self._pass(0.0)
        lower = self._lower
        if self._outputs == 1:
            return -lower[0] * self._surprises, np.abs(lower[0] * lower[0] + self._added)
        lower = np.tril(lower)
        return -lower @ self._surprises, np.abs(np.square(lower).sum(axis=1) + self._added)

    def observe(self, y: Array) -> None:
        if math.isnan(sum(y.tolist())):
            self._pass(y)
            self._x[:] = self._next[0]
        else:
            self._x[:] = self._next[0] + self._gains.dot(y)
        self._root[:] = self._next[1]
        if len(self._window) > 1:
            self._window[:-1] = self._window[1:]

    def _pass(self, y: Array | float) -> None:
        self._y[0], self._next[0][:], self._next[1][:] = y, self._x, self._root
        self._filter()


def _lengthened(member: Member, past: Array, state: Array) -> Array:
    """Return a short past followed by the member's own run from `state`, on the same inputs backwards."""
    if len(past) >= 2 * _START_UP:
        return past
    signals = np.pad(past, ((0, 2 * _START_UP - len(past)), (0, 0)), "symmetric" if len(past) else "constant")
    u, runs = (
        filled(member.inputs.everywhere(signals)),
        Runs.of(np.array([len(past)]), len(signals) - len(past)),
    )
    signals[len(past) :, len(member.inputs.u_names) :] = member.observer.noisy.run(u, runs, state[None])[1]
    return signals
