"""An identified system's filter, one sample at a time."""

import numpy as np

from ...data.lags import Layout
from ...data.record import Array
from ...dynamics.kalman_loops import find_gains, track
from ...dynamics.live.moments import features_of
from ...dynamics.loop.bank import Block
from ...tensors import array
from .tracker import Prior, Tracker


class LiveTracker:
    """A tracker after some scaled `past`."""

    def __init__(self, tracker: Tracker, prior: Prior, past: Array, u_names: tuple[str, ...]) -> None:
        tracker.advanced(source := tracker.started(prior), past)
        drive, features, (outputs, order) = tracker.drive, tracker.drive.features, source.C.shape
        block = Block(features.operator, features.centres, features.lower)
        self._features, self._centre = features_of(block, Layout.of(0, u_names, ("φ",))), array(features.mean)
        mixed = tracker.directions[:, 1:-outputs]
        self._weights = mixed @ array(drive.gauge[:-1].T @ drive.weights)
        self._constant = tracker.directions[:, 0] + mixed @ array(drive.gauge[-1])
        self._doubts = array(drive.doubt_roots.mT) * (not features.is_linear)
        self._prior = array(drive.gauge[:-1].square().sum(0)) * (not features.is_linear)
        self._source, self._x, self._root = source, source.state[:, 0].copy(), source.root
        self._scales, self._seen = np.ones((1, source.shocks.shape[1])), np.ones((1, outputs), bool)
        self._found = np.zeros((1, outputs, order)), np.zeros((1, outputs)), np.empty((1, order, order))
        self._work = np.zeros((order + 2, order + source.shocks.shape[1]))
        self._spare = np.empty((1, outputs)), np.empty((1, order)), np.empty(order)

    def predict(self, u: Array) -> tuple[Array, Array]:
        (features, missed), C = self._features(u), self._source.C
        features = features - self._centre
        self._drive = self._weights.dot(features) + self._constant
        doubt = np.square(self._doubts.dot(features)).sum(axis=1) + missed * self._prior
        np.sqrt(doubt, out=self._scales[0, len(C) :])
        self._seen[:] = True
        self._find_gains()
        return C.dot(self._x) + self._drive[-len(C) :], np.square(C.dot(self._found[2][0])).sum(axis=1)

    def observe(self, y: Array) -> None:
        if (gaps := np.isnan(y)).any():
            self._seen[0], y = ~gaps, np.where(gaps, 0.0, y)
            self._find_gains()
        self._drive[-len(y) :] -= y
        track(self._source.A, self._source.C, self._found[0], self._drive[None], self._x, *self._spare)
        self._root = self._next_root

    def _find_gains(self) -> None:
        source, self._next_root = self._source, self._root.copy()
        self._found[0][:] = 0.0
        system = source.A, source.C, source.shocks
        find_gains(*system, self._scales, self._seen, self._next_root, *self._found, self._work)
