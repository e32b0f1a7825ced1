"""`identify`: from measured records to a state-space system with a static input nonlinearity."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...data.channels import Channels, Experiments, experiments, fingerprint
from ...data.excitation import warn_of_poor_excitation, warn_of_two_levels
from ...data.lags import Lags
from ...data.record import Array
from ...data.spikes import without_spikes
from ...dynamics.disturbance import Disturbance
from ...errors import one_of, warn, whole_number
from ...kernels import RBF, Kernel, Linear
from ...kernels.text import kernel_from
from ...progress import progress
from ...tensors import Device, array, threads_for_torch, usable_device
from .behaviour import Behaviour
from .choice import Choice
from .features import static_hyperparameters
from .integrating import as_integrator, integrates
from .membership import SPAN_TOLERANCE
from .search import Estimate, Search
from .series import Series
from .system import NOISE_STATES, System
from .tracker import Tracker
from .wander import wander_of

METHODS = ("ridge", "exact")

_WIDEST_WINDOW = 4000
_LEAST_NOISE = 1e-12
_LITTLE_EXPLAINED = 0.8
_KEPT_SURPRISES = 20_000


def identify(
    data: Experiments,
    *,
    kernel: Any = None,
    lag: int | None = None,
    order: int | None = None,
    nonlinear_channels: int | None = None,
    method: str = "ridge",
    seed: int = 0,
    device: Device = "cpu",
) -> System:
    """Identify x⁺ = Ax + Bφ(u), y = Cx + Dφ(u) by kernel subspace identification.

    Signals are standardised first, so results do not depend on units or offsets. Whatever is left out is
    chosen from the data.

    Parameters
    ----------
    data : Record or list of Records
        A list holds separate experiments. Gaps are allowed.
    kernel : Kernel, its text, or a GPyTorch kernel, optional
        The prior of φ, on one sample of the inputs. ``Linear()`` gives N4SID, with φ(u) = u. By default a
        linear term plus an RBF on each input and one on all of them.
    lag : int, optional
        The horizon L: windows hold L past and L future samples. It allows an order up to p·(L − 1).
    order : int, optional
        The number of states.
    nonlinear_channels : int, optional
        The number of columns of φ.
    method : "ridge" or "exact"
        "exact" takes A and C from `behaviour`. It needs `kernel`, `lag` and noise-free data.
    seed : int
        Accepted as by every fitting verb. This fit draws no random numbers.
    device : str or torch.device

    Examples
    --------
    >>> import gpbeh as gb
    >>> train, test = gb.examples.valve().split(0.7)
    >>> system = gb.identify(train)
    >>> system.order, system.poles.round(1).tolist()
    (3, [(0.8+0.3j), (0.8-0.3j), (-0.5+0j)])
    """
    one_of("method", method, METHODS)
    if method == "exact" and (kernel is None or lag is None):
        raise ValueError("method='exact' chooses nothing, so give it a kernel and a lag")
    lag, order, count = (
        None if value is None else whole_number(name, value, least)
        for name, value, least in (
            ("lag", lag, 2),
            ("order", order, 1),
            ("nonlinear_channels", nonlinear_channels, 1),
        )
    )
    records, device = without_spikes(experiments(data)), usable_device(device)
    channels = Channels.of(records, standardise=True)
    chosen = _default_kernel(channels) if kernel is None else kernel_from(kernel)
    hyperparameters = static_hyperparameters(chosen, channels.u_names, device, learn=method == "ridge")
    signals = [channels.scaled(channels.align(record)) for record in records]
    series = Series.of(sorted(signals, key=fingerprint), len(channels.u_names), device)
    with threads_for_torch(), progress("identifying", "steps") as bar:
        choice = Choice(len(channels.y_names), lag, order, bar.update)
        _check_sizes(channels, choice)
        if method == "exact":
            (operator,) = hyperparameters.operators(hyperparameters.start)
            exact = Behaviour.of(
                channels, series, operator, choice.least_horizon, SPAN_TOLERANCE, centre=True
            )
            choice = replace(choice, given=exact.dynamics(order).normalised())
        linear = static_hyperparameters(Linear(), channels.u_names, device, learn=False)
        estimate = Search(
            series, hyperparameters, choice, count, linear if kernel is None and not count else None
        ).run()
        if count and count != estimate.drive.channels:
            raise ValueError(
                f"nonlinear_channels is {count}, but order {estimate.dynamics.order}, "
                f"{len(channels.y_names)} "
                f"output(s) and this kernel's rank on these inputs allow {estimate.drive.channels}"
            )
        if method == "ridge" and integrates(estimate, series):
            estimate = as_integrator(estimate, series)
        system = _system(channels, estimate, series, signals)
        _warn_of_doubts(system, series, choice, curved=kernel is None or not system.is_linear)
    return system


def _default_kernel(channels: Channels) -> Kernel:
    own = [RBF(f"{name}(t)") for name in channels.u_names if len(channels.u_names) > 1]
    return sum(own, start=RBF() + Linear())


def _check_sizes(channels: Channels, choice: Choice) -> None:
    outputs, flat = len(channels.y_names), channels.high - channels.low <= 1e-12 * channels.scale
    for names, constant in ((channels.u_names, flat[:-outputs]), (channels.y_names, flat[-outputs:])):
        if constant.all():
            raise ValueError(f"{list(names)} never change(s), so the data show no response to an input")
    lag, order, least = choice.horizon, choice.order, replace(choice, horizon=None).least_horizon
    if lag and lag < least:
        raise ValueError(
            f"order {order} is above what a horizon of {lag} allows: with {outputs} output(s) that is "
            f"{outputs * (lag - 1)}; lower the order, or raise lag to {least} or more"
        )
    if 2 * (lag or least) * len(channels.names) > _WIDEST_WINDOW:
        raise ValueError(
            f"a horizon of {lag or least} passes the limit of {_WIDEST_WINDOW} values in a window; "
            "decimate the record instead"
        )


def _system(channels: Channels, estimate: Estimate, series: Series, signals: list[Array]) -> System:
    errors, outputs = estimate.errors, len(channels.y_names)
    variances = errors.noise.clip(_LEAST_NOISE) ** 2
    disturbance = Disturbance.like(errors.values, variances, max(2, NOISE_STATES // outputs))
    tracker = Tracker(estimate.dynamics, estimate.drive.standardised(series.inputs), disturbance)
    states, surprises, kept = [], [], _KEPT_SURPRISES // len(signals) + 100
    for experiment in filter(len, signals):
        squares = []
        for rows, _, tracked in tracker.follow(experiment, tracker.first_state(experiment)):
            states.append(tracked.states[:, : estimate.dynamics.order].copy())
            squares.append(np.square(tracked.whitened[: max(kept - rows.start, 0)]).sum(axis=1))
        whole = ~np.isnan(experiment[:kept]).any(axis=1)
        surprises += [
            np.where(whole, np.concatenate(squares), np.nan),
            np.array([np.nan]),
        ]
    return System(
        channels,
        estimate.kernel,
        estimate.dynamics,
        tracker.drive,
        disturbance,
        np.vstack(states),
        np.concatenate(surprises),
        wander_of(errors.values, is_expected=estimate.dynamics.has_integrator),
    )


def _warn_of_doubts(system: System, series: Series, choice: Choice, *, curved: bool) -> None:
    """`curved` says whether a nonlinearity was looked for."""
    used, inputs, lag, order = system.drive.features.inputs, series.inputs, choice.horizon, choice.order
    depth = 2 * lag if lag else min(2 * system.order + 2, 2 * system.lag)
    windows: list[Any] = [depth - 1 if number in used else [] for number in range(len(system.u_names))]
    layout = Lags(windows, 0).layout(system.u_names, system.y_names)
    warn_of_poor_excitation([series.part(max(4000, 20 * depth), system.lag).signals()], layout)
    if curved:
        warn_of_two_levels(array(inputs)[:, used], [system.u_names[number] for number in used])
    if system.dynamics.reflected:
        warn(
            f"{system.dynamics.reflected} unstable pole(s) were reflected into the unit circle, where "
            "they fit as well"
        )
    if system.dynamics.is_unstable:
        warn(
            f"the system is unstable, with a pole of size {system.dynamics.radius:.4g}, so free runs grow "
            "without bound"
        )
    unexplained = float(system.disturbance.covariance.diagonal().mean()) ** 0.5
    if order is None and system.order == len(system.y_names) * (system.lag - 1):
        if lag:
            warn(
                f"order {system.order} is the most that a horizon of {lag} allows; the plant may need a "
                "longer lag"
            )
        elif (
            series.count(2 * system.lag) < 8 * system.lag * len(system.channels.names) and unexplained > 1e-3
        ):
            warn(
                f"order {system.order} is the most that a horizon of {system.lag} allows, and there is "
                "too little "
                "data without gaps for a longer one; the plant's order may be higher"
            )
    if unexplained > _LITTLE_EXPLAINED:
        warn(
            f"the free-run error is {unexplained:.0%} of the outputs' own spread, so this system explains "
            "little. "
            "The data may be mostly noise, have a dead time near the horizon or beyond, or need gb.fit"
        )
