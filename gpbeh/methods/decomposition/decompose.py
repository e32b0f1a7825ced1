"""`decompose`: from a fitted model to what each input contributes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...core.centres import spread_out
from ...data.channels import Experiments, experiments
from ...data.lags import Lags, Layout
from ...data.record import Array
from ...dynamics.model import Model
from ...errors import EntanglementWarning, one_of, warn
from ...tensors import CPU, Device, threads_for_torch, usable_device
from ..mixture import Mixture
from ..narx import Narx
from .additive import Additive
from .explainer import Explainer
from .features import pool_of
from .free_run import FreeRun
from .groups import Groups, Pairs, grouped, paired
from .projectors import Projectors
from .regression import FreeRuns, Regression, free_runs
from .result import Decomposition
from .steps import Filtered, Step, linear_feedback
from .subject import Subject, View

METHODS = ("additive", "published")

_LEAST_ROWS, _PROBES = 10, 150
_ENTANGLED = 3.0  # degrees
_MOST_GROUPS, _MOST_PAIRS = 100, 200


def decompose(
    model: Any,
    data: Experiments,
    *,
    lag: int | Lags | None = None,
    groups: Groups = None,
    pairs: Pairs = False,
    method: str = "additive",
    one_step: bool = False,
    device: Device = "cpu",
) -> Decomposition:
    """Split a model's output on some data into what each input contributes, by oblique projections.

    Parameters
    ----------
    model : Model, or a fitted scikit-learn SVR, KernelRidge or GaussianProcessRegressor
        An estimator may follow scalers in a pipeline.
    data : Record or list of Records
        Usually the training data. Their outputs start a free run, set the bands, and shrink faint parts.
    lag : int or Lags, optional
        For an estimator, the lags that make its columns, as `gb.regressors` does. By default it is static.
    groups : dict or list, optional
        Channels, or single lags such as ``"pump(t-2)"``, that count as one input. What they leave of each
        channel is a group too.
    pairs : bool, or list of pairs of groups
        Also find what these pairs, or all, do only together.
    method : "additive" or "published"
        "published" takes the paper's projectors. It has no bands, and refuses where their subspaces meet.
    one_step : bool
        For a GP-NARX model or an estimator: split the next step, with past outputs as groups too, instead of
        the free run.
    device : str or torch.device

    Examples
    --------
    >>> import gpbeh as gb
    >>> x = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    >>> data = gb.Record(x, 3 * x[:, 0] + x[:, 1] ** 2)
    >>> parts = gb.decompose(gb.interpolate(data, kernel="polynomial(degree=2)", lag=0), data)
    >>> np.diff(parts.effect("u2", [0.0, 1.0]).mean[:, 0]).round(9)
    array([1.])
    """
    one_of("method", method, METHODS)
    records, device = experiments(data), usable_device(device)
    if isinstance(model, Model) and lag is not None:
        raise ValueError("a gpbeh model knows its own lags, so leave lag out")
    with threads_for_torch():
        source: Regression | Model = model
        if isinstance(model, Narx | Mixture):
            source = Regression.of(model)
        elif not isinstance(model, Model):
            from .foreign import regression_of  # it imports pandas

            source = regression_of(model, records, lag or 0, device)
        signals = [source.channels.scaled(source.channels.align(record)) for record in records]
        subject, names, numbers = _subject(
            source, signals, groups, pairs, one_step=one_step, with_solos=method == "additive"
        )
        fitted: Additive | Projectors
        if method == "additive":
            fitted = Additive.of(subject, view := subject.views(signals, _LEAST_ROWS), numbers, device)
        elif isinstance(subject, Step):
            fitted = Projectors.of(subject, view := subject.views(signals, _LEAST_ROWS), numbers, names)
        else:
            remedy = ", or one_step=True" * isinstance(source, Regression)
            raise ValueError(
                "the published method needs one kernel on lagged signals, with no feedback or a linear one; "
                f"use the default method{remedy}"
            )
        _warn_of_entanglement(fitted.sines, names, subject, view)
        split, both = fitted.split(view, is_training=True), [(names[a], names[b]) for a, b in numbers]
        return Decomposition.of(Explainer.of(fitted, names, both, view, split), view, split)


def _subject(
    source: Regression | Model,
    signals: list[Array],
    groups: Groups,
    pairs: Pairs,
    *,
    one_step: bool,
    with_solos: bool,
) -> tuple[Subject, list[str], list[tuple[int, int]]]:
    """Return what is to be split, the groups' names, and each pair's numbers."""
    channels = source.channels
    if not channels.u_names and not one_step:
        raise ValueError("the model has no inputs; one_step=True splits its next step among the past outputs")
    runs: FreeRuns
    if isinstance(source, Model):
        if one_step:
            raise ValueError(
                f"one_step needs a model of lagged outputs, and this {type(source).__name__} has states"
            )
        start, history = source.first_row(min(map(len, signals))), source.history
        runs = partial(free_runs, source)
    else:
        layout, runs = source.layout, source.free_runs
        start = history = layout.history
        layout.require_rows(signals, _LEAST_ROWS, with_target=False)
        z = np.vstack([layout.regressors(each, layout.times(each, with_target=False)) for each in signals])
        centre, z = z.mean(axis=0), z[spread_out(len(z), _PROBES, CPU).numpy()]
        is_step = one_step or not layout.has_outputs
        feedback = None if is_step or source.is_average else linear_feedback(source, z)
        if is_step or feedback is not None:
            wanted = channels.names if is_step and layout.has_outputs else channels.u_names
            names, columns, numbers = _parts(groups, pairs, layout, wanted)
            parts = channels, columns, centre, start, source, True
            step = Step(*parts) if feedback is None else Filtered(*parts, feedback)
            has_solos = with_solos and (bool(numbers) or step.adds_up(z))
            return replace(step, has_solos=has_solos), names, numbers
    present = Lags(0, 0).layout(channels.u_names, channels.y_names)
    names, inputs, numbers = _parts(groups, pairs, present, channels.u_names, whole=True)
    return FreeRun.of(channels, runs, inputs, len(names), np.vstack(signals), start, history), names, numbers


def _parts(
    groups: Groups, pairs: Pairs, layout: Layout, channels: tuple[str, ...], *, whole: bool = False
) -> tuple[list[str], list[list[int]], list[tuple[int, int]]]:
    """Return the groups' names, the columns of each group and then of each pair, and the pairs."""
    found = grouped(groups, layout, channels, whole=whole)
    names, columns = list(found), list(found.values())
    numbers = paired(pairs, names)
    if len(names) > _MOST_GROUPS or len(numbers) > _MOST_PAIRS:
        raise ValueError(
            f"{len(names)} groups and {len(numbers)} pairs pass the limits of {_MOST_GROUPS} and "
            f"{_MOST_PAIRS}; join channels into groups, or name fewer pairs"
        )
    return names, [*columns, *(columns[a] + columns[b] for a, b in numbers)], numbers


def _warn_of_entanglement(sines: Array, names: list[str], subject: Subject, view: View) -> None:
    """Name each group that the others can imitate, with the one most correlated to it."""
    z, told = view.z[pool_of(view)], set()
    z = (z - z.mean(axis=0)) / z.std(axis=0).clip(1e-100)
    for number, angle in enumerate(np.degrees(np.arcsin(sines.clip(max=1.0)))):
        if angle >= _ENTANGLED:
            continue
        products = np.abs(z[:, subject.columns[number]].T @ z).max(axis=0)
        likeness = [products[own].max(initial=0.0) for own in subject.columns[: len(names)]]
        other = max(set(range(len(names))) - {number}, key=likeness.__getitem__)
        if (pair := frozenset((number, other))) not in told:
            told.add(pair)
            warn(
                f"{names[number]!r} and {names[other]!r} are too entangled to separate: the other inputs can "
                f"imitate {names[number]!r} to within {angle:.1f}°, so the data do not decide the split; put "
                "them in one group, or vary them apart",
                EntanglementWarning,
            )
