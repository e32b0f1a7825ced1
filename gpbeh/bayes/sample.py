"""`sample` and `prior_predictive`: one kernel and lag, with its hyperparameters uncertain."""

from concurrent.futures import Executor
from typing import Any

import numpy as np

from ..core.centres import choose_centres
from ..core.factors import LowRank
from ..core.posterior import Posterior
from ..core.potential import operators_and_noise
from ..data.channels import Experiments
from ..data.excitation import warn_of_poor_excitation
from ..data.lags import Lags, Layout
from ..dynamics.disturbance import Disturbance
from ..errors import SamplingWarning, one_of, warn, whole_number
from ..executors import check_executor
from ..kernels.hyperparameters import Hyperparameters
from ..kernels.parameters import Setting
from ..kernels.text import kernel_from
from ..memory import require_memory
from ..methods.mixture import Mixture
from ..methods.narx import Narx
from ..methods.one_step import narx_hyperparameters
from ..tensors import Device, array, tensor
from .draws import Draws
from .evidence import WORST_PARETO_K, importance
from .rows import Rows
from .samplers import Chain, variational
from .steering import Steering
from .target import Target
from .warp import Warp
from .workers import workers

METHODS = ("nuts", "laplace", "svi")

_ACCEPTANCE, _WORST_R_HAT = 0.8, 1.05
_CHECKED_DRAWS = 600
_PRIOR_CENTRES, _COPIES = 200, 12


def sample(
    data: Experiments,
    *,
    kernel: Any,
    lag: int | Lags,
    noise: Setting = None,
    method: str = "nuts",
    chains: int = 2,
    draws: int = 500,
    warmup: int = 60,
    acceptance: float = _ACCEPTANCE,
    seed: int = 0,
    device: Device = "cpu",
    executor: Executor | None = None,
) -> Draws:
    """Draw a GP-NARX model's hyperparameters from their posterior.

    Parameters
    ----------
    data : Record or list of Records
    kernel : Kernel, its text, or a GPyTorch kernel
        A parameter left out has a default prior, a Pyro distribution is its prior, and a number fixes it.
    lag : int or Lags
    noise : number or distribution, or one per output, optional
        The noise variance in standardised units. With 0, every draw is an interpolant.
    method : "nuts", "laplace" or "svi"
        "laplace" is importance sampling from a fit at the mode, and "svi" a full-rank normal fit.
    chains, draws : int
        So many chains of so many draws. Chains run in processes.
    warmup : int
        The steps in which NUTS finds its step size. Where the gradient has a stand-in, that sets the step
        size, and 10 are enough.
    acceptance : float
        The rate that NUTS aims at. Nearer 1, steps are smaller and diverge less. Any other than
        the default also turns off the stand-in for the gradient.
    seed : int
    device : str or torch.device
    executor : concurrent.futures.Executor, optional
        Where the chains run, such as a Dask client's ``get_executor()``. The result is the same.

    Examples
    --------
    >>> import gpbeh as gb
    >>> draws = gb.sample(gb.examples.valve(100), kernel="rbf(u)+linear(y)", lag=1, method="laplace")
    >>> draws.summary().index.tolist()
    ['lengthscale[command(t-1)]', 'lengthscale[command(t)]', 'rbf_variance', 'linear_variance', 'noise']
    """
    check_executor(executor)
    one_of("method", method, METHODS)
    if not 0 < acceptance < 1:
        raise ValueError(f"acceptance must lie between 0 and 1; got {acceptance!r}")
    shape = whole_number("chains", chains, 1), whole_number("draws", draws, 1)
    warmup, random = whole_number("warmup", warmup), np.random.default_rng(whole_number("seed", seed))
    rows, hyperparameters = problem(data, kernel, lag, noise, device)
    if not len(hyperparameters.vector.start):
        raise ValueError("every parameter is fixed, so there is nothing to sample; use gb.fit")
    cells = _COPIES * chains * draws * (len(hyperparameters.vector.start) + 1)
    require_memory(cells, f"{chains * draws} draws", "ask for fewer draws or chains")
    result = draws_of(rows, hyperparameters, method, shape, warmup, acceptance, random, executor)
    warn_of_poor_excitation(rows.signals, hyperparameters.layout)
    _warn_of_doubts(result)
    return result


def draws_of(
    rows: Rows,
    hyperparameters: Hyperparameters,
    method: str,
    shape: tuple[int, int],
    warmup: int,
    acceptance: float,
    random: np.random.Generator,
    executor: Executor | None = None,
) -> Draws:
    """Return (chains, draws) vectors from the posterior."""
    chains, draws = shape
    with workers(chains if method == "nuts" else 1, rows.device, executor) as results:
        target = Target.of(rows, hyperparameters)
        warp, statistics, found = Warp.of(target.potential, target.mode), {}, None
        if method == "nuts":
            steering = Steering.of(warp, chains * draws, random) if acceptance == _ACCEPTANCE else None
            tasks = [
                Chain(warp, steering, draws, warmup, acceptance, own).run for own in random.spawn(chains)
            ]
            runs = list(results(tasks))
            w = np.array([each for each, _ in runs])
            statistics = {name: np.array([each[name] for _, each in runs]) for name in runs[0][1]}
        elif method == "laplace":
            found = importance(warp, random, 2 * chains * draws)
            w = found.resampled(chains * draws, random)
        else:
            found = variational(warp, max(chains * draws, _CHECKED_DRAWS), random)
            w = found.w[: chains * draws]
    return Draws(target, warp.points(w).reshape(*shape, -1), method, statistics, found)


def prior_predictive(
    data: Experiments,
    *,
    kernel: Any,
    lag: int | Lags,
    noise: Setting = None,
    draws: int = 50,
    seed: int = 0,
    device: Device = "cpu",
) -> Mixture:
    """Return a model whose sample paths show what the priors expect before any data.

    The `data` give only the channels and their scaling. The other parameters are those of `sample`.

    Examples
    --------
    >>> import gpbeh as gb
    >>> data = gb.examples.valve(100)
    >>> prior = gb.prior_predictive(data, kernel="rbf", lag=gb.Lags(u=2), draws=5)
    >>> prior.simulate(data.u[2:], past=data[:2], paths=20).paths.shape
    (20, 98, 1)
    """
    rows, hyperparameters = problem(data, kernel, lag, noise, device)
    random, members = np.random.default_rng(whole_number("seed", seed)), []
    z, y = rows.seen_by(layout := hyperparameters.layout)
    cells = whole_number("draws", draws, 1) * 2 * min(_PRIOR_CENTRES, len(z)) ** 2
    require_memory(cells, f"{draws} prior draws", "ask for fewer draws")
    for vector in tensor(hyperparameters.vector.draw(draws, random), rows.device):
        (operators, variances), factors = operators_and_noise(hyperparameters, vector, z), []
        unit = variances + 1e-6  # there may be no noise
        for operator in operators:
            sites = operator.sites(z)
            basis = choose_centres(operator, unit, sites, 1e-3, _PRIOR_CENTRES)
            factors.append(LowRank.of(operator, variances, *basis, sites[:0], operator.targets(y)[:0]))
        parts = hyperparameters.kernel(vector), Posterior(tuple(factors)), Disturbance.white(array(variances))
        members.append(Narx(rows.channels, layout, *parts, 0))
    report = f"Mixture of {draws} prior draws: {', '.join(layout.y_names)} from {layout}"
    return Mixture(rows.channels, tuple(members), np.full(draws, 1 / draws), report)


def problem(
    data: Experiments, kernel: Any, lag: int | Lags, noise: Setting, device: Device, *, trace: bool = False
) -> tuple[Rows, Hyperparameters]:
    """Return what a verb's arguments mean."""
    rows = Rows.of(data, device)
    layout = Layout.of(lag, rows.channels.u_names, rows.channels.y_names)
    rows = rows.common_to([layout])
    return rows, narx_hyperparameters(kernel_from(kernel), noise, layout, rows.device, trace=trace)


def _warn_of_doubts(draws: Draws) -> None:
    if draws.evidence:
        if not draws.evidence.is_sound:
            warn(
                f"the importance weights have a Pareto k of {draws.evidence.pareto_k:.2f} (at most "
                f"{WORST_PARETO_K} is sound) and an error of {draws.evidence.error:.2f}, so these draws miss "
                "part of the posterior; use method='nuts'",
                SamplingWarning,
            )
        return
    if count := draws.statistics["diverging"].sum():
        warn(
            f"{count} of {len(draws)} steps diverged, so the draws may miss a narrow part of the posterior; "
            "raise acceptance to 0.95, or give narrower priors",
            SamplingWarning,
        )
    table = draws.summary()
    if "r_hat" in table and not table["r_hat"].fillna(np.inf).max() <= _WORST_R_HAT:
        r_hat = table["r_hat"].fillna(np.inf)
        warn(
            f"r-hat is {r_hat.max():.2f} for {r_hat.idxmax()}, over {_WORST_R_HAT}, so the chains have not "
            "mixed; take more draws, or give narrower priors or a kernel with fewer terms",
            SamplingWarning,
        )
