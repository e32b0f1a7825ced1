"""Step and frequency responses about an equilibrium, with credible bands.

Each posterior draw moves the response by its first-order effect, the shift of the equilibrium included.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.record import Array
from ..dynamics.averaging import path_edges
from ..dynamics.model import PATHS, Model
from ..dynamics.prediction import check_level
from ..errors import whole_number
from ..memory import require_memory
from ..tensors import threads_for_torch
from .choice import resting
from .equilibrium import checked_levels
from .plant import Deviations, Plant, Run, carried
from .values import per_channel

_SMALL = 3e-3  # of a signal's range: small enough to be linear, and far above rounding
_FREQUENCIES, _OUTLYING = 200, 3.0


@dataclass(frozen=True, eq=False, repr=False)
class Response:
    """What each input does to each output, in outputs per unit of input.

    Attributes
    ----------
    along : (n,) array
        Times after the step, or frequencies in radians per unit of time.
    mean : (n, p, m) array
        Complex for a frequency response.
    paths : (paths, n, p, m) array
        Posterior draws, without measurement noise.
    """

    along: Array
    mean: np.ndarray
    paths: np.ndarray
    u_names: tuple[str, ...]
    y_names: tuple[str, ...]
    dt: float
    turns: Array | float = 0.0

    @property
    def is_frequency(self) -> bool:
        """Whether it is a frequency response."""
        return np.iscomplexobj(self.mean)

    @property
    def phase(self) -> Array:
        """A frequency response's phase in degrees, with the whole `turns` that it has made since zero."""
        return np.angle(self.mean, deg=True) + 360 * self.turns

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """Return the edges of the credible band: of a step response, or of a frequency response's gain."""
        return _edges(np.abs(self.paths) if self.is_frequency else self.paths, level)

    def phase_interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """Return the edges of the credible band of the `phase`."""
        return _edges(self.phase + np.angle(self.paths * self.mean.conj(), deg=True), level)

    def __repr__(self) -> str:
        kind = "frequency" if self.is_frequency else "step"
        return f"Response({kind}, {len(self.along)} points, {list(self.y_names)} from {list(self.u_names)})"


def step_response(
    model: Model,
    u: Any = None,
    *,
    y: Any = None,
    size: Any = None,
    steps: int | None = None,
    member: int | None = None,
    paths: int = PATHS,
    seed: int = 0,
) -> Response:
    """Step each input in turn from an equilibrium, and return the outputs' change over the step's size.

    Parameters
    ----------
    model : Model
    u, y
        As for `equilibrium`.
    size : number, one per input, or dict by name, optional
        By default so small that the response is the linearisation's.
    steps : int, optional
        By default until it settles.
    member : int, optional
        One member of an average. By default all count, so the band takes in their disagreement.
    paths, seed : int
        The draws behind the band.

    Examples
    --------
    >>> import gpbeh as gb
    >>> step = gb.step_response(gb.fit(gb.examples.two_tanks(600, noise=0.001), lag=2), u=3.0)
    >>> step.mean[-1].round(1)
    array([[2.5]])
    """
    members, weights = resting(model, member, u, y)
    plant, rest = members[0]
    scale, count = model.channels.scale[: plant.inputs], plant.settling(rest.slopes[0])
    count = count if steps is None else whole_number("steps", steps, 1)
    sizes = (
        per_channel("size", size, model.u_names, 0.1 * _SMALL * plant.spans[: plant.inputs] * scale) / scale
    )
    if not (np.isfinite(sizes) & (sizes != 0)).all():
        raise ValueError(f"size must be finite and not 0; got {size!r}")

    def draws(plant: Plant, rest: Run, share: int, random: np.random.Generator) -> tuple[Array, Array]:
        level = rest.points[:, plant.order :]
        runs = [plant.run(rest.end, np.tile(level + step, (count, 1))) for step in np.diag(sizes)]
        near = np.vstack([run.signals for run in (rest, *runs)])
        deviations = plant.deviations(share, near, random)
        start = _shift(rest, deviations)
        before = carried(rest.slopes, deviations(rest.points), start)[0]
        moved = [carried(run.slopes, deviations(run.points), start)[0] - before for run in runs]
        return np.stack([run.y - rest.y for run in runs], 2) / sizes, np.stack(moved, 2) / sizes[:, None]

    return _pooled(model, members, weights, model.dt * np.arange(count, dtype=float), draws, paths, seed)


def frequency_response(
    model: Model,
    u: Any = None,
    *,
    y: Any = None,
    frequencies: Any = None,
    member: int | None = None,
    paths: int = PATHS,
    seed: int = 0,
) -> Response:
    """Return the frequency response of the linearisation about an equilibrium.

    Parameters
    ----------
    model, u, y, member, paths, seed
        As for `step_response`.
    frequencies : array, optional
        In radians per unit of time, up to π/dt. By default they span the dynamics.
    """
    members, weights = resting(model, member, u, y)
    plant, rest = members[0]
    if frequencies is None:
        frequencies = np.geomspace(0.2 / plant.settling(rest.slopes[0]), np.pi, _FREQUENCIES) / model.dt
    along = np.array(frequencies, float, ndmin=1)
    if (
        along.ndim > 1
        or not len(along)
        or not ((along >= 0) & (along * model.dt <= np.pi * (1 + 1e-9))).all()
    ):
        raise ValueError(f"frequencies must be a list of values from 0 to π/dt = {np.pi / model.dt:g}")

    def draws(plant: Plant, rest: Run, share: int, random: np.random.Generator) -> tuple[Any, Any]:
        order, F = plant.order, rest.slopes[0]
        deviations = plant.deviations(share, rest.signals, random)
        step = _SMALL * min(plant.spans.min(), 1.0)
        above, below = (rest.points + sign * step * np.eye(F.shape[1]) for sign in (1, -1))
        bends = (
            (plant.slopes(above[:order]) - plant.slopes(below[:order])) / (2 * step) if order else F[None][:0]
        )
        changes = (deviations(above) - deviations(below)).transpose(1, 0, 2) / (2 * step)
        changes += np.tensordot(bends, _shift(rest, deviations), (0, 0))
        left, right = _resolved(F, order, along * model.dt)
        return F[order:] @ right, np.einsum("wpi,ijs,wjm->wpms", left, changes, right, optimize=True)

    found, F, order = _pooled(model, members, weights, along, draws, paths, seed), rest.slopes[0], plant.order
    # The given frequencies may be too far apart to unwrap the phase on.
    fine = np.union1d(np.geomspace(1e-5, np.pi, _FREQUENCIES), np.linspace(1e-5, np.pi, 6 * order + 2))
    fine = np.union1d(fine, along * model.dt)
    unwrapped = np.unwrap(np.angle(F[order:] @ _resolved(F, order, fine)[1]), axis=0)
    apart = unwrapped[np.searchsorted(fine, along * model.dt)] - np.angle(found.mean)
    return replace(found, turns=np.rint(apart / (2 * np.pi)))


def _resolved(F: Array, order: int, angles: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return [C·R, I] and [R·B; I] at each angle, with R = (zI − A)⁻¹."""
    resolvent = np.linalg.inv(np.exp(1j * angles)[:, None, None] * np.eye(order) - F[:order, :order])
    left = F[order:, :order] @ resolvent @ np.eye(order, len(F)) + np.eye(len(F))[order:]
    return left, np.eye(F.shape[1], order) @ resolvent @ F[:order, order:] + np.eye(F.shape[1])[:, order:]


def _shift(rest: Run, deviations: Deviations) -> np.ndarray:
    """Return how far each draw moves the state at rest."""
    order = len(rest.end)
    return np.linalg.lstsq(
        np.eye(order) - rest.slopes[0, :order, :order], deviations(rest.points)[0, :order]
    )[0]


def _pooled(
    model: Model,
    members: list[tuple[Plant, Run]],
    weights: Array,
    along: Array,
    draws: Callable[[Plant, Run, int, np.random.Generator], tuple[Any, Any]],
    paths: int,
    seed: int,
) -> Response:
    """Average the members' responses, less those far from the first, and share the paths out by weight."""
    cells = 100 * len(along) * whole_number("paths", paths, 2)
    require_memory(cells, "the response", "ask for fewer points or paths")
    checked_levels(model, members[0][1])
    random = np.random.default_rng(whole_number("seed", seed))
    counts = np.diff(path_edges(weights, paths)).tolist()
    with threads_for_torch():
        found = [draws(*pair, max(count, 1), random) for pair, count in zip(members, counts, strict=True)]
    means = np.array([mean for mean, _ in found])
    distances = np.abs(means - means[0]).mean(axis=(1, 2, 3))
    kept = weights * (distances <= _OUTLYING * np.sort(distances)[len(distances) // 2])
    drawn = [
        own + np.moveaxis(moved, 3, 0)[:count] for (own, moved), count in zip(found, counts, strict=True)
    ]
    u_scale, y_scale = np.split(model.channels.scale, [len(model.u_names)])
    units = y_scale[:, None] / u_scale
    return Response(
        along,
        np.tensordot(kept / kept.sum(), means, 1) * units,
        np.vstack(drawn) * units,
        model.u_names,
        model.y_names,
        model.dt,
    )


def _edges(paths: Array, level: float) -> tuple[Array, Array]:
    check_level(level)
    low, high = np.quantile(paths, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return low, high
