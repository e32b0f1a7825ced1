"""Each kind of model as a `Plant`."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag, orth

from ..core.expansion import Bumps, Expansion
from ..core.posterior import Posterior
from ..data.channels import Channels
from ..data.lags import Layout
from ..data.record import Array
from ..dynamics.drawn import DrawnModel
from ..dynamics.form import Sparse, register
from ..dynamics.loop.bank import Bank, Block
from ..dynamics.loop.member import Member
from ..dynamics.model import Model
from ..errors import whole_number
from ..kernels.operator import Operator
from ..methods.mixture import Mixture
from ..methods.narx import Narx
from ..methods.simulation_error.ensemble import Ensemble
from ..methods.subspace.system import System
from ..tensors import array, tensor
from .plant import Deviations, Plant


def weights_of(model: Model) -> Array:
    """Return the weights of a model's members, weightiest first."""
    if not isinstance(model, Model):
        raise ValueError(f"expected a fitted model, as gb.fit returns; got {type(model).__name__}")
    return np.sort(model.weights)[::-1] if isinstance(model, Ensemble | Mixture) else np.ones(1)


def plant_of(model: Model, member: int) -> Plant:
    """Return a model's `member`, counted from the weightiest."""
    count = len(weights_of(model))
    if whole_number("member", member) >= count:
        raise ValueError(f"member is {member}, but the model has only {count}, counted from 0")
    if not model.u_names:
        raise ValueError("the model has no input to act with")
    own: Any = model
    if isinstance(model, Ensemble | Mixture):
        own = model.members[np.argsort(-model.weights, kind="stable")[member]]
    if isinstance(own, Member):
        plant: Plant = _MemberPlant(own, model.channels)
    else:
        plant = _NarxPlant(own) if isinstance(own, Narx) else _SystemPlant(own)
    plant.label = f"member {member} of {count}" * (count > 1)
    return plant


class _DrawnPlant(Plant):
    """A model's form, with its mean function's affine part moved into W."""

    def __init__(self, model: DrawnModel, layout: Layout) -> None:
        self._model, self.channels, self.history = model, model.channels, model.history
        (form, self._mean), outputs = model._dynamics, len(model.y_names)
        order, functions = form.transition.height - outputs, self._mean.offset.shape[1]
        noise = order + self.inputs + np.arange(outputs)
        one = noise[-1] + 1
        transition = _dense(form.transition, one + 1 + functions)
        self.P = np.ascontiguousarray(np.delete(_dense(form.projection, one + 1), noise, axis=1))
        self.shocks, self._mixing = transition[:, noise], transition[:, one + 1 :]
        self.W = np.ascontiguousarray(np.delete(transition, noise, axis=1))
        self.W[:, : self.P.shape[1]] += self._mixing @ array(self._mean.slope[0]) @ self.P
        self.W[:, self.P.shape[1] - 1] += self._mixing @ array(self._mean.offset[0])
        self.source, self.dual = _tables(self._mean, layout)
        self.noise = np.sqrt(model.disturbance.covariance.diagonal())

    def state(self, past: Array) -> Array:
        coming, start = np.pad(past, ((0, 1), (0, 0))), np.array([len(past)])
        return next(self._model._states(coming, start, 0, np.random.default_rng(0)))[0, 0]

    def deviations(self, count: int, near: Array, random: np.random.Generator) -> Deviations:
        draws = self._model._draw(count, np.pad(near, ((self.history, 0), (0, 0)), "edge"), random)

        def at(points: Array) -> Array:
            z = tensor(self.seen(points)[None], draws.offset.device)
            return self._mixing @ array((draws(z) - self._mean(z)).permute(1, 2, 0))

        return at


class _NarxPlant(_DrawnPlant):
    measures_state = True

    def __init__(self, model: Narx) -> None:
        super().__init__(model, model.layout)
        held, middle = (
            register(model.layout),
            model.channels.scaled((model.channels.low + model.channels.high) / 2),
        )
        self.state_names, self.is_noise = list(held.labels), np.zeros(len(held), bool)
        self.rest = middle[[channel for channel, _ in held.columns]]
        self.shocks, self.entries, self._narx = self.shocks * self.noise, self._mixing, model

    @property
    def centres(self) -> Array:  # type: ignore[override]
        return array(self._narx._sampler.factors[0].centres[:, : len(self.P)])

    def doubt(self, z: Array) -> Array:
        thinned = Posterior(tuple(self._narx._sampler.factors))
        return array(thinned.marginals(tensor(z, self._narx.device))[1].diagonal(0, 1, 2))


class _SystemPlant(_DrawnPlant):
    def __init__(self, model: System) -> None:
        super().__init__(model, Layout.of(0, model.u_names, ("φ",)))
        self._drive, noises = model.drive, len(model.disturbance.companion)
        self.state_names, self.is_noise = _named(model.order, noises, ())
        self.rest = np.pad(model.states.mean(axis=0), (0, noises))
        self.entries, self.centres = self._mixing @ model.drive.gains, array(model.drive.features.centres)

    def doubt(self, z: Array) -> Array:
        return array(self._drive.doubt(tensor(z, self._drive.offset.device)))


class _MemberPlant(Plant):
    """A member's loop, with a shift register for the past inputs that it reads."""

    def __init__(self, member: Member, channels: Channels) -> None:
        self._member, self.channels, self._held = member, channels, register(member.inputs)
        observer, loop, held = member.observer, member.observer.noisy, self._held.columns
        order, width, self.history = loop.order, loop.P.shape[1], member.inputs.history
        samples = [*held, *((channel, 0) for channel in range(self.inputs))]
        unit = np.eye(len(samples))
        read = unit[[samples.index(column) for column in member.inputs.columns]]
        shift = unit[[samples.index((channel, lag - 1)) for channel, lag in held]]
        self._reading, self._places = block_diag(np.eye(order), read, 1.0), [order] * len(held)
        self.P = loop.P @ self._reading
        self.W = self._widened(np.hstack([loop.W[:, :width] @ self._reading, loop.entries]))
        self.W[order : order + len(held), order : order + len(samples)] = shift
        self.source, self.dual = loop.bank.source, loop.bank.dual(loop.weights)
        # Functions that enter at one place can trade against each other, so only their sum is in doubt.
        self._sums = orth(loop.entries.T) if loop.entries.size else np.empty((0, 0))
        self.shocks, self.entries = (
            self._widened(observer.all_shocks),
            self._widened(loop.entries @ self._sums),
        )
        self.state_names, self.is_noise = _named(member.order, order - member.order, self._held.labels)
        self.rest = np.pad(observer.pool.mean(axis=0), (0, len(self.is_noise) - member.order))
        self.noise = np.linalg.norm(self.shocks[self.order :], axis=1)
        self.noise = np.maximum(self.noise, np.sqrt(observer.disturbance.covariance.diagonal()))
        places = [array(block.centres[:, : len(self.P)]) for block in loop.bank.blocks]
        self.centres = np.vstack([np.empty((0, len(self.P))), *places])
        # Weights can trade against the linear part without changing a run, so that is held fixed.
        fixed, weights = np.split(member.root, [len(loop.free)])
        shared = np.linalg.qr(fixed.T)[0]
        self._root = weights - weights @ shared @ shared.T

    def state(self, past: Array) -> Array:
        coming, member = np.pad(past, ((0, 1), (0, 0)), constant_values=np.nan), self._member
        u, y = member.inputs.everywhere(coming), coming[:, self.inputs :]
        *_, (_, last) = member.observer.follow(u, y, past=len(past))
        return np.append(last.states[-1], self._held.everywhere(coming)[-1])

    def doubt(self, z: Array) -> Array:
        bank = self._member.observer.loop.bank
        features = bank.values(z) @ bank.whitening
        missed = (bank.missed(z, features) * self._member.amplitudes**2) @ self._sums**2
        roots = [features[:, f : f + count] @ self._root[w : w + count] for f, w, count in bank.links]
        return np.square(np.tensordot(self._sums, roots, (0, 0))).sum(axis=2).T + missed

    def deviations(self, count: int, near: Array, random: np.random.Generator) -> Deviations:
        draws, reading = self._member.deviations(count, random), self._reading[:-1, :-1].T
        return lambda points: self._widened(draws(points @ reading))

    def _widened(self, matrix: Array) -> Array:
        """Give the loop's rows of [x⁺; y] room for the register."""
        return np.ascontiguousarray(np.insert(matrix, self._places, 0.0, axis=-2))


class _ThroughTorch:
    """The curved part of a function whose kernels only torch knows, as a source of values."""

    def __init__(self, g: Expansion) -> None:
        self._g = replace(g, slope=0 * g.slope, offset=0 * g.offset)

    def values(self, z: Array) -> Array:
        return array(self._g(tensor(z[None], self._g.offset.device))[0])


def _tables(g: Expansion, layout: Layout) -> tuple[Any, Array]:
    """Return the source and the dual of a function's curved part."""
    pieces, outputs = [piece for piece in g.pieces if isinstance(piece, Bumps)], g.offset.shape[1]
    blocks = (Block(Operator((each.term,), (0,)), each.centres, each.centres[:0]) for each in pieces)
    bank, duals = Bank((), layout, tuple(blocks)), [np.empty((outputs, 0))]
    if not bank.is_compiled:
        return _ThroughTorch(g), np.eye(outputs)
    for piece, block in zip(pieces, bank.blocks, strict=True):
        after = outputs - piece.first - piece.weights.shape[1]
        duals.append(np.pad(array(piece.weights[0]), ((piece.first, after), (0, bank.padding(block)))))
    return bank.source, np.ascontiguousarray(np.hstack(duals))


def _dense(matrix: Sparse, width: int) -> Array:
    dense = np.zeros((matrix.height, width))
    dense[matrix.rows, matrix.columns] = matrix.values
    return dense


def _named(states: int, noises: int, held: tuple[str, ...]) -> tuple[list[str], np.ndarray]:
    """Return the names of [x; noise; past inputs], and which are noise."""
    names = [*(f"x[{i}]" for i in range(states)), *(f"noise[{i}]" for i in range(noises)), *held]
    return names, np.repeat([False, True, False], [states, noises, len(held)])
