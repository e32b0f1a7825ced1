"""`fit`: from measured records to a model."""

from typing import Any

from ..data.channels import Channels, Experiments, experiments, fingerprint
from ..data.excitation import warn_of_poor_excitation
from ..data.lags import Lags, Layout
from ..kernels import RBF, Kernel, Linear, PerOutput
from ..kernels.parameters import Setting
from ..kernels.text import kernel_from
from ..progress import progress
from ..tensors import Device, usable_device
from .lag_choice import choose_lag
from .narx import Narx
from .one_step import OneStepFit

_CHECKED_LAG = 4


def fit(
    data: Experiments,
    *,
    kernel: Any = None,
    lag: int | Lags | None = None,
    noise: Setting = None,
    seed: int = 0,
    device: Device = "cpu",
) -> Narx:
    """Fit a GP-NARX model to noisy data by marginal likelihood, under weak priors.

    Signals are standardised first, so results do not depend on units or offsets. The posterior is exact up to
    3,000 rows, and of low rank above.

    Parameters
    ----------
    data : Record or list of Records
        A list holds separate experiments. Rows that touch a gap are left out.
    kernel : Kernel, its text, or a GPyTorch kernel, optional
        By default ``RBF() + Linear()``, tuned for each output.
    lag : int or Lags, optional
        L means u(t−L) … u(t) and y(t−L) … y(t−1). By default the lag, up to 10, that runs free best on the
        last quarter of the data when fitted to the rest.
    noise : number, one number per output, or distribution, optional
        Variance of the one-step noise, in standardised units. A number also makes it white.
    seed : int
        Accepted as by every fitting verb. This fit draws no random numbers, so it always gives one result.
    device : str or torch.device

    Examples
    --------
    >>> import gpbeh as gb
    >>> train, test = gb.examples.two_tanks(600).split(0.8)
    >>> run = gb.fit(train, lag=4).simulate(test.u[4:], past=test[:4])
    >>> bool(run.score(test[4:]).fit[0] > 85)
    True
    """
    records, device = experiments(data), usable_device(device)
    channels = Channels.of(records, standardise=True)
    signals = sorted((channels.scaled(channels.align(record)) for record in records), key=fingerprint)
    chosen = _default_kernel(channels) if kernel is None else kernel_from(kernel)
    with progress("fitting", "evaluations") as bar:
        one_step = OneStepFit(channels, chosen, noise, device, bar.update)
        layout = (
            choose_lag(one_step, signals)
            if lag is None
            else Layout.of(lag, channels.u_names, channels.y_names)
        )
        model = one_step(signals, layout)
    if lag is None and 0 < layout.history < _CHECKED_LAG:  # poor inputs are what makes a short lag win
        layout = Layout.of(_CHECKED_LAG, channels.u_names, channels.y_names)
    warn_of_poor_excitation(signals, layout)
    return model


def _default_kernel(channels: Channels) -> Kernel:
    kernel = RBF() + Linear()
    return kernel if len(channels.y_names) == 1 else PerOutput(kernel)
