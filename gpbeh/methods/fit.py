"""`fit`: from measured records to a model."""

from concurrent.futures import Executor
from typing import Any

from ..core.factorise import Method, require_room_for
from ..data.channels import Channels, Experiments, experiments
from ..data.excitation import warn_of_poor_excitation, warn_of_two_levels
from ..data.lags import Lags, Layout
from ..data.spikes import without_spikes
from ..errors import one_of, warn, whole_number
from ..executors import check_executor
from ..kernels import RBF, Kernel, Linear, PerOutput
from ..kernels.parameters import Setting
from ..kernels.text import kernel_from
from ..progress import progress
from ..tensors import Device, threads_for_torch, usable_device
from .automatic.arena import threads
from .automatic.automatic import fit_automatically
from .automatic.plan import Plan
from .automatic.requests import refined_narx, state_space
from .lag_choice import choose_lag
from .one_step import OneStepFit
from .simulation_error.ensemble import Ensemble
from .simulation_error.table import Table

OBJECTIVES = ("one-step", "simulation")

_CHECKED_LAG = 4
_HIGHEST_ORDER = 30
_SHORT_RUN = 12
_LEAST_ROWS = 60  # below this, held-out blocks are too short to choose among many models


def fit(
    data: Experiments,
    *,
    kernel: Any = None,
    lag: int | Lags | None = None,
    noise: Setting = None,
    exact: bool = False,
    rank: int | None = None,
    objective: str | None = None,
    order: int | None = None,
    projection: int | None = None,
    effort: str = "standard",
    seed: int = 0,
    device: Device = "cpu",
    executor: Executor | None = None,
) -> Any:
    """Fit a model that simulates, with bands.

    With no settings it fits many kinds of model, judges them by free run on held-out blocks, and returns the
    robust average of the best as an `Ensemble`. A `kernel`, `lag` or `noise` asks for one GP-NARX model, and
    an `order` for one GP state-space model. Results do not depend on units or offsets.

    Parameters
    ----------
    data : Record or list of Records
        A list holds separate experiments. Gaps are allowed.
    kernel : Kernel, its text, or a GPyTorch kernel, optional
        For GP-NARX, by default ``RBF() + Linear()`` tuned for each output. With `order`, it sees z1, z2, ….
    lag : int or Lags, optional
        L means u(t−L) … u(t) and y(t−L) … y(t−1). By default the lag, up to 10, that runs free best on the
        last quarter of the data when fitted to the rest.
    noise : number, one number per output, or distribution, optional
        Variance of GP-NARX's one-step noise, in standardised units. A number also makes it white.
    exact : bool
        Ask for a one-step GP-NARX model whose mean stays exact beyond 3,000 rows, where it would turn to low
        rank. The cost grows with the square of the rows or faster, so this suits a GPU.
    rank : int, optional
        Ask for a one-step GP-NARX model on at most so many centres, whatever its rows.
    objective : "one-step" or "simulation", optional
        What a GP-NARX model minimises. "one-step", its default, gives a `Narx` by marginal likelihood;
        "simulation" goes on from there to the free-run error, and gives an `Ensemble` of one.
    order : int, optional
        The number of states of a GP state-space model.
    projection : int, optional
        The GP then sees only so many learned directions of the states and inputs. 0 gives a linear model.
    effort : "quick", "standard" or "thorough"
        How much a simulation-error fit tries.
    seed : int
        The same seed gives the same model.
    device : str or torch.device
        For one-step fits. Simulation-error fits are sequential, and run on the CPU, which is faster at that.
    executor : concurrent.futures.Executor, optional
        Where the candidates run, or the shards of a long one-step fit. The result is the same.

    Examples
    --------
    >>> import gpbeh as gb
    >>> train, test = gb.examples.two_tanks(600).split(0.8)
    >>> run = gb.fit(train, effort="quick").simulate(test.u[10:], past=test[:10])
    >>> bool(run.score(test[10:]).fit[0] > 85)
    True
    """
    method = Method(exact, None if rank is None else whole_number("rank", rank, 1), executor)
    if exact and rank:
        raise ValueError("exact and rank exclude each other; leave one out")
    if (exact or rank) and (order is not None or objective == "simulation"):
        raise ValueError(
            f"{'exact' if exact else 'rank'} belongs to a one-step GP-NARX model, not a simulation-error fit"
        )
    objective = objective or ("one-step" if exact or rank else None)
    _check_options(lag, noise, objective, order, projection)
    check_executor(executor)
    records, device, seed = (
        without_spikes(experiments(data)),
        usable_device(device),
        whole_number("seed", seed),
    )
    channels = Channels.of(records, standardise=True)
    signals = channels.ordered(records)
    table, chosen = Table.of(channels, signals), None if kernel is None else kernel_from(kernel)
    plan = Plan.of(effort, table.rows, len(channels.y_names))
    if not channels.u_names and (order or objective == "simulation"):
        raise ValueError("a simulation-error fit needs an input; without one, use the one-step objective")
    is_open = all(each is None for each in (kernel, lag, noise)) and objective != "one-step"
    is_automatic = is_open and channels.u_names and (objective or table.rows >= _LEAST_ROWS)
    if order or is_automatic or objective == "simulation":
        own = 0 if lag is None else Layout.of(lag, channels.u_names, channels.y_names).history
        plan.require_room(len(table), len(channels.u_names), len(channels.y_names), own)
    if lag is None:  # its choice comes first
        require_room_for(method, table.rows, len(channels.names))
    with threads_for_torch(), progress("fitting", "steps") as bar, threads(bar.update, executor) as spread:
        checked = Layout.of(_CHECKED_LAG, channels.u_names, channels.y_names)
        model: Any = None
        if order:
            model = state_space(table, order, projection, chosen, plan, seed, spread)
        elif is_automatic:
            model = fit_automatically(table, plan, seed, spread)
        if model is None:
            one_step = OneStepFit(
                channels, chosen or _default_kernel(channels), noise, method, device, bar.update
            )
            layout = (
                choose_lag(one_step, signals)
                if lag is None
                else Layout.of(lag, channels.u_names, channels.y_names)
            )
            model = one_step(signals, layout, trial=objective == "simulation")
            if objective == "simulation":
                model = refined_narx(table, layout, model.kernel, plan, spread)
            # Poor inputs are what makes a short lag win, so a chosen one is checked deeper.
            checked = checked if lag is None and 0 < layout.history < _CHECKED_LAG else layout
    warn_of_poor_excitation(signals, checked)
    if isinstance(model, Ensemble):
        warn_of_two_levels(table.columns(table.inputs()), channels.u_names)
        if table.spans(table.inputs())[1].max(initial=0) < _SHORT_RUN:
            warn(
                f"the inputs never run {_SHORT_RUN} samples without a gap, so longer runs and their bands "
                "are unchecked"
            )
    return model


def _check_options(
    lag: Any, noise: Any, objective: str | None, order: int | None, projection: int | None
) -> None:
    if objective is not None:
        one_of("objective", objective, OBJECTIVES)
    if order is None and projection is not None:
        raise ValueError("projection belongs to a state-space model, so give its order too")
    if order is None:
        return
    if whole_number("order", order, 1) > _HIGHEST_ORDER:
        raise ValueError(f"order is {order}, over the limit of {_HIGHEST_ORDER}")
    if lag is not None or noise is not None or objective == "one-step":
        raise ValueError(
            "order asks for a state-space model, which takes no lag, noise or one-step objective"
        )
    whole_number("projection", projection or 0)


def _default_kernel(channels: Channels) -> Kernel:
    kernel = RBF() + Linear()
    return kernel if len(channels.y_names) == 1 else PerOutput(kernel)
