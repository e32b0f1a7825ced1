"""`compare`: which kernel and lag the data favour."""

from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from ..data.channels import Channels, Experiments
from ..data.excitation import warn_of_poor_excitation
from ..data.lags import Lags, Layout, union_of
from ..errors import NoInterpolantError, PriorError, warn, whole_number
from ..executors import check_executor
from ..kernels import RBF, Hammerstein, Kernel, Linear, PerOutput, Volterra
from ..kernels.parameters import Setting
from ..kernels.text import kernel_from
from ..methods.one_step import narx_hyperparameters
from ..progress import progress
from ..tensors import Device
from .candidates import Outcome, judge
from .comparison import Comparison, Key
from .rows import Rows
from .workers import workers


def compare(
    data: Experiments,
    *,
    kernels: Mapping[str, Any] | Iterable[Any] | None = None,
    lags: Mapping[int | Lags, float] | Iterable[int | Lags] = (1, 2, 3, 4, 5),
    kernel_prior: Mapping[str, float] | None = None,
    noise: Setting = None,
    seed: int = 0,
    device: Device = "cpu",
    executor: Executor | None = None,
) -> Comparison:
    """Rank every kernel at every lag by its evidence, all on the rows that the longest lag allows.

    Parameters
    ----------
    data : Record or list of Records
    kernels : dict of kernels by name, or list, optional
        Each as for `sample`. By default "linear", "volterra", "hammerstein" and "rbf".
    lags : list of ints or Lags, or a dict of their prior weights
    kernel_prior : dict, optional
        Each kernel's prior weight. By default they are equal.
    noise : number or distribution, or one per output, optional
        With 0, the kernel that interpolates the data with the lowest rank wins.
    seed : int
    device : str or torch.device
    executor : concurrent.futures.Executor, optional
        Where the candidates run, such as a Dask client's ``get_executor()``. The result is the same.

    Examples
    --------
    >>> import gpbeh as gb
    >>> kernels = {"linear": "linear", "cubic": "polynomial(u, degree=3, ard=false) + linear(y)"}
    >>> ranking = gb.compare(gb.examples.valve(200), kernels=kernels, lags=[1, 3])
    >>> print(*ranking.table.loc[0, ["kernel", "lag"]])
    cubic 3
    """
    check_executor(executor)
    rows, random = Rows.of(data, device), np.random.default_rng(whole_number("seed", seed))
    layouts, lag_weights = _layouts(lags, rows.channels)
    by_lag = {
        lag: _default_kernels(layout) if kernels is None else _kernels(kernels)
        for lag, layout in layouts.items()
    }
    named = next(iter(by_lag.values()))
    kernel_weights = _shares(
        "kernel_prior", dict.fromkeys(named, 1) if kernel_prior is None else kernel_prior
    )
    if set(kernel_weights) != set(named):
        raise ValueError(f"kernel_prior names {list(kernel_weights)}, but the kernels are {list(named)}")
    priors = {(name, lag): kernel_weights[name] * lag_weights[lag] for name in named for lag in layouts}
    rows, longest = rows.common_to([*layouts.values()]), union_of([*layouts.values()])

    tasks, errors = {}, {}
    for (name, lag), own in zip(priors, random.spawn(len(priors)), strict=True):
        try:
            hyperparameters = narx_hyperparameters(by_lag[lag][name], noise, layouts[lag], rows.device)
            tasks[name, lag] = partial(judge, rows, hyperparameters, longest, own)
        except Exception as error:  # a user's kernel code may raise anything
            errors[name, lag] = error
            if all(isinstance(errors.get((name, other)), PriorError) for other in layouts):
                raise PriorError(f"in the kernel {name!r}, {error}") from error
    outcomes = {key: Outcome.of_error(error) for key, error in errors.items()}
    with (
        workers(len(tasks), rows.device, executor, batched=rows.device.type != "cpu") as results,
        progress("comparing", "candidates", len(tasks)) as bar,
    ):
        order = sorted(tasks, key=lambda key: -len(layouts[key[1]]))  # the slowest first
        for key, outcome in zip(order, results([tasks[key] for key in order]), strict=True):
            outcomes[key] = outcome
            bar.update()
    _report(outcomes, priors)
    comparison = Comparison({key: outcomes[key] for key in priors}, priors)
    warn_of_poor_excitation(rows.signals, comparison.draws().target.hyperparameters.layout)
    return comparison


def _default_kernels(layout: Layout) -> dict[str, Kernel]:
    kernels: dict[str, Kernel] = {"linear": Linear()}
    if layout.u_names:
        feedback = [Linear("y")] if layout.has_outputs else []
        kernels["volterra"] = sum(feedback, start=Volterra("u", degree=2))
        kernels["hammerstein"] = sum(feedback, start=Hammerstein())
    kernels["rbf"] = RBF()
    return {name: each if len(layout.y_names) == 1 else PerOutput(each) for name, each in kernels.items()}


def _kernels(given: Any) -> dict[str, Kernel]:
    if not isinstance(given, Mapping):
        listed = given if isinstance(given, list | tuple) else [given]
        names = [each if isinstance(each, str) else repr(kernel_from(each)) for each in listed]
        given = {
            name if names.count(name) == 1 else f"{name} #{number + 1}": listed[number]
            for number, name in enumerate(names)
        }
    if not given:
        raise ValueError("kernels is empty; give one or more, as in kernels={'rbf': RBF()}")
    return {str(name): kernel_from(kernel) for name, kernel in given.items()}


def _layouts(lags: Any, channels: Channels) -> tuple[dict[Hashable, Layout], dict[Hashable, float]]:
    """Return each lag's layout and prior by its label: a whole number, or the regressors in words."""
    layouts: dict[Hashable, Layout] = {}
    weights = {}
    for lag in lags if isinstance(lags, Iterable) else [lags]:
        layout = Layout.of(lag, channels.u_names, channels.y_names)
        label = str(layout) if isinstance(lag, Lags) else int(lag)
        layouts[label], weights[label] = layout, lags[lag] if isinstance(lags, Mapping) else 1
    if not layouts:
        raise ValueError("lags is empty; give one or more, as in lags=[1, 2, 3]")
    return layouts, _shares("the prior of lags", weights)


def _shares(name: str, weights: Mapping[Any, Any]) -> dict[Any, float]:
    try:
        values = np.array([float(each) for each in weights.values()])
    except AttributeError, TypeError, ValueError:
        values = np.array([np.nan])
    if not ((values >= 0).all() and 0 < values.sum() < np.inf):
        raise PriorError(f"{name} must be a dict of weights, none below 0 and not all 0; got {weights!r}")
    return dict(zip(weights, (values / values.sum()).tolist(), strict=True))


def _report(outcomes: dict[Key, Outcome], priors: dict[Key, float]) -> None:
    """Warn of candidates that failed, or raise if none is left."""
    failed = [
        f"{name} at lag {lag}: {each.note}" for (name, lag), each in outcomes.items() if each.has_failed
    ]
    if not any(each.draws is not None and priors[key] for key, each in outcomes.items()):
        if failed:
            raise ValueError(f"no candidate could be judged; {failed[0]}")
        raise NoInterpolantError("no candidate interpolates the data; for noisy data leave noise out")
    if failed:
        warn(f"{len(failed)} candidate(s) failed and have probability 0; see the table's notes. {failed[0]}")
