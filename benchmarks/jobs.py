"""Each public verb as a job to time, with the peers that do the same and the arithmetic that it needs.

A job takes a `Size` and a folder. It sets up, and returns gpbeh's call, the peers' calls by name, and a
function from gpbeh's result to the floating-point operations of its main matrix products, or None.
"""

import pickle
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd
from peers import frols, frols_run, sippy
from timing import mill

import gpbeh as gb

KERNEL, FIXED = "rbf+linear", {"kernel": "rbf(lengthscale=4, variance=1)", "noise": 0.01}
STEPS = 200


class Size(NamedTuple):
    rows: int
    inputs: int = 1
    outputs: int = 1
    lag: int = 2

    def __str__(self):
        return f"{self.rows:,} rows, {self.inputs} → {self.outputs}, lag {self.lag}"

    def data(self, **options):
        return mill(self.rows, self.inputs, self.outputs, **options)


def rows_of(data, lag):
    return gb.regressors(data, lag).to_numpy(), data.y[lag:]


def gpytorch_peer(data, lag):
    import torch
    from speed import Peer

    z, y = (torch.tensor((each - each.mean(axis=0)) / each.std(axis=0)) for each in rows_of(data, lag))
    return Peer(z, y[:, 0], True)


def scikit_peer(data, lag):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    return GaussianProcessRegressor(kernels.RBF(4.0), alpha=0.01, optimizer=None).fit(*rows_of(data, lag))


def trained(size):
    """Return a model of 1,000 rows, and those rows."""
    data = size._replace(rows=1000).data(seed=1)
    return gb.fit(data, lag=size.lag, **FIXED), data


def write_csv(data, path):
    pd.DataFrame(data.signals, columns=data.names).to_csv(path, index=False, float_format="%.7g")


def read(size, folder):
    write_csv(data := size.data(), path := folder / "data.csv")
    peers = {"pandas": lambda: pd.read_csv(path)}
    return lambda: gb.read(path, u=data.u_names, y=data.y_names), peers, None


def regressors(size, folder):
    table = pd.DataFrame((data := size.data()).signals)
    shifted = {
        "pandas": lambda: pd.concat([table.shift(lag) for lag in range(size.lag + 1)], axis=1).dropna()
    }
    return lambda: gb.regressors(data, size.lag), shifted, None


def excitation(size, folder):
    data = size.data()

    def ranks():
        for signals in (data.u, data.signals):
            windows = np.lib.stride_tricks.sliding_window_view(signals, size.lag + 1, axis=0)
            np.linalg.matrix_rank(windows.reshape(len(windows), -1))

    width = (size.inputs + size.outputs) * (size.lag + 1)
    return lambda: gb.excitation(data, size.lag), {"NumPy": ranks}, lambda _: size.rows * width**2


def interpolate(size, folder):
    from scipy.interpolate import RBFInterpolator

    data = size.data()
    z, y = rows_of(data, size.lag)
    peers = {"SciPy": lambda: RBFInterpolator(z, y, kernel="gaussian", epsilon=0.5**0.5, degree=-1)}
    return lambda: gb.interpolate(data, kernel="rbf", lag=size.lag), peers, lambda _: size.rows**3 / 3


def fit_one_step(size, folder):
    data = size.data()
    peers = {"GPyTorch": lambda: gpytorch_peer(data, size.lag).fit()} if size.rows <= 3000 else {}
    return (
        lambda: gb.fit(data, kernel=KERNEL, lag=size.lag),
        peers,
        lambda model: size.rows**3 / 3 if peers else 2 * size.rows * model.rank**2,
    )


def fit_at_rank_400(size, folder):
    data = size.data()
    return lambda: gb.fit(data, lag=size.lag, rank=400, **FIXED), {}, lambda _: 2 * size.rows * 400**2


def fit_exact_mean(size, folder):
    data = size.data()
    return lambda: gb.fit(data, lag=size.lag, exact=True, **FIXED), {}, None


def fit_automatic_quick(size, folder):
    data = size.data()
    return lambda: gb.fit(data, effort="quick"), {}, None


def fit_automatic(size, folder):
    data = size.data()
    return lambda: gb.fit(data), {}, None


def identify_linear(size, folder):
    data = size.data()
    peers = {"SIPPY": lambda: sippy(data.u, data.y, 2, size.lag)}
    width = 2 * size.lag * (size.inputs + size.outputs)
    return (
        lambda: gb.identify(data, kernel="linear", lag=size.lag, order=2),
        peers,
        lambda _: size.rows * width**2,
    )


def identify(size, folder):
    data = size.data()
    return lambda: gb.identify(data), {}, None


def behaviour(size, folder):
    from scipy.signal import lfilter

    u = size.data().u
    data = gb.Record(u, lfilter([0, 1], [1, -1, 0.5], u + u**2, axis=0))
    return lambda: gb.behaviour(data, kernel="polynomial(degree=2)", lag=size.lag).order, {}, None


def membership(size, folder):
    system, data = gb.identify(size._replace(rows=1000).data(seed=1), kernel="linear", order=2), size.data()
    return lambda: system.membership(data), {}, None


def simulate(size, folder):
    (model, train), data = trained(size), size.data()
    peers = {"SysIdentPy": frols_run(frols(train, size.lag, 3, 12), data)} if size.outputs == 1 else {}
    return lambda: model.simulate(data[size.lag :], past=data[: size.lag], paths=0), peers, None


def simulate_with_band(size, folder):
    model, data = trained(size)[0], size.data()
    return lambda: model.simulate(data[size.lag :], past=data[: size.lag]).interval(), {}, None


def simulate_system(size, folder):
    from scipy.signal import dlsim

    system, data = gb.identify(size._replace(rows=1000).data(seed=1), kernel="linear", order=2), size.data()
    peers = {"SciPy": lambda: dlsim((system.A, system.B, system.C, system.D, 1), data.u)}
    return lambda: system.simulate(data[10:], past=data[:10], paths=0), peers, None


def predict(size, folder):
    (model, train), data = trained(size), size.data()
    peer, z = scikit_peer(train, size.lag), rows_of(data, size.lag)[0]
    peers = {
        "scikit-learn": lambda: [peer.predict(each, True) for each in np.array_split(z, len(z) // 5000 + 1)]
    }
    return lambda: model.predict(data).std, peers, lambda _: size.rows * 1000**2


def error_identity(size, folder):
    model, data = trained(size)[0], size.data()
    return lambda: model.error_identity(data), {}, lambda _: size.rows * 1000**2


def update_by_one_row(size, folder):
    import torch

    data = size.data()
    model, peers = gb.fit(data, lag=size.lag, **FIXED), {}
    if size.rows <= 3000:
        peer = gpytorch_peer(data, size.lag).eval()
        with torch.no_grad():
            peer(z := peer.train_inputs[0][:1] + 0.1)
        peers["GPyTorch"] = torch.no_grad()(lambda: peer.get_fantasy_model(z, z[:, 0]))
    return lambda: model.update(data[: size.lag + 1]), peers, None


def step_200_times(size, folder):
    data = size.data()
    live, peers = gb.fit(data, kernel=KERNEL, lag=size.lag).stepper(data), {}
    if size.rows <= 3000:
        peer, z = scikit_peer(data, size.lag), rows_of(data, size.lag)[0]
        peers["scikit-learn"] = lambda: [peer.predict(z[:1], True) for _ in range(STEPS)]
    return stepping(live, data), peers, None


def step_a_member_200_times(size, folder):
    data = size.data()
    return stepping(gb.fit(data, order=2, effort="quick").stepper(data), data), {}, None


def step_a_system_200_times(size, folder):
    data = size.data()
    return stepping(gb.identify(data).stepper(data), data), {}, None


def stepping(live, data):
    samples = cycle(zip(data.y, data.u[1:], strict=False))
    live.predict(data.u[0])
    return lambda: [live.step(*next(samples)) for _ in range(STEPS)]


def save_and_load(size, folder):
    data = size.data()
    model, peers = gb.fit(data, lag=size.lag, **FIXED), {}
    if size.rows <= 3000:
        peer, path = scikit_peer(data, size.lag), folder / "model.pickle"
        peers["pickled scikit-learn"] = lambda: (
            path.write_bytes(pickle.dumps(peer)),
            pickle.loads(path.read_bytes()),
        )
    return lambda: (gb.save(model, folder / "model.npz"), gb.load(folder / "model.npz")), peers, None


def decompose(size, folder):
    model, data = trained(size)[0], size.data()
    return lambda: gb.decompose(model, data), {}, None


def sample(size, folder):
    data = size.data()
    return lambda: gb.sample(data, kernel="polynomial(degree=2)", lag=size.lag, chains=1, draws=200), {}, None


def compare(size, folder):
    data = size.data()
    return lambda: gb.compare(data, kernels=["linear", "polynomial(degree=2)"], lags=[1, size.lag]), {}, None


def prior_predictive(size, folder):
    data = size.data()
    return lambda: gb.prior_predictive(data, kernel="rbf", lag=size.lag, draws=10), {}, None


def likelihood_gradient(size, folder):
    import torch

    data = size.data()
    scale = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)

    def ours():
        kernel = gb.kernels.RBF(lengthscale=scale, variance=1.0)
        gp = gb.likelihood(data, kernel=kernel, lag=size.lag, noise=0.01)
        gp.log_prob(gp.y).backward()

    if size.rows > 3000:
        return ours, {}, lambda _: 5 * size.rows * 400**2
    peer = gpytorch_peer(data, size.lag)
    peer.kernel = peer.kernel.kernels[0]
    return ours, {"GPyTorch": peer.loss}, lambda _: size.rows**3


def validate(size, folder):
    (model, train), data = trained(size), size.data()
    return lambda: gb.validate(model, data, train=train), {}, None


def linearize(size, folder):
    import control

    model = trained(size)[0]

    def peer():
        system = gb.to_control(model)
        found = control.find_operating_point(system, np.zeros(system.nstates), np.zeros(size.inputs))
        return control.linearize(system, found)

    return lambda: gb.linearize(model, 0.0), {"python-control": peer}, None


def responses(size, folder):
    model = trained(size)[0]
    return lambda: (gb.step_response(model), gb.frequency_response(model)), {}, None


def plan(size, folder):
    model, data = trained(size)
    mpc, ends = gb.MPC(model, horizon=20), cycle(range(100, len(data)))
    return lambda: mpc.plan(data[: next(ends)], 0.5), {}, None


def design(size, folder):
    model = trained(size)[0]
    return lambda: gb.design(model, size.rows), {}, None


def tenfold(size, steps=1):
    return [size._replace(rows=size.rows * 10**power) for power in range(steps + 1)]


SMALL, WIDE = Size(200, lag=1), Size(20_000, 10, 6, 50)

# Each job with the growth of its algorithm's work at ten times the rows, and its sizes.
JOBS = {
    read: (10, [SMALL, *tenfold(Size(100_000)), WIDE]),
    regressors: (10, [SMALL, *tenfold(Size(100_000)), WIDE]),
    excitation: (10, [SMALL, *tenfold(Size(100_000)), WIDE]),
    interpolate: (1000, tenfold(Size(300, 2, 2, 3))),
    fit_one_step: (1000, [*tenfold(Size(200)), Size(100_000, 3, 2, 3)]),
    fit_at_rank_400: (10, [*tenfold(Size(100_000, 2, 1, 3)), WIDE]),
    fit_exact_mean: (100, [Size(20_000)]),
    fit_automatic_quick: (10, [*tenfold(Size(300), 2), Size(3000, 3, 2)]),
    fit_automatic: (10, [Size(1000)]),
    identify_linear: (10, [Size(200, lag=5), *tenfold(Size(100_000, lag=10)), Size(5000, 10, 6, 20)]),
    identify: (10, [SMALL, *tenfold(Size(100_000))]),
    behaviour: (10, [Size(200, lag=4), *tenfold(Size(100_000, lag=4))]),
    membership: (10, [SMALL, *tenfold(Size(100_000))]),
    simulate: (10, [SMALL, *tenfold(Size(10_000)), WIDE]),
    simulate_with_band: (10, tenfold(Size(200), 2)),
    simulate_system: (10, [SMALL, *tenfold(Size(10_000, 10, 6))]),
    predict: (10, [SMALL, *tenfold(Size(10_000)), WIDE]),
    error_identity: (10, tenfold(Size(2000, 2, 2))),
    update_by_one_row: (100, [*tenfold(Size(200)), Size(100_000)]),
    step_200_times: (100, [*tenfold(Size(200)), Size(100_000)]),
    step_a_member_200_times: (1, [Size(1000)]),
    step_a_system_200_times: (1, [Size(1000)]),
    save_and_load: (1000, [*tenfold(Size(200)), Size(100_000)]),
    decompose: (10, tenfold(Size(2000, 3))),
    sample: (10, [SMALL, *tenfold(Size(10_000))]),
    compare: (10, [Size(200), *tenfold(Size(10_000))]),
    prior_predictive: (10, [SMALL, *tenfold(Size(10_000))]),
    validate: (10, tenfold(Size(2000))),
    linearize: (1, [Size(1000), Size(1000, 3, 2, 5)]),
    responses: (1, [Size(1000)]),
    plan: (1, [Size(1000), Size(1000, 3, 2, 5)]),
    design: (10, tenfold(Size(200))),
    likelihood_gradient: (1000, [*tenfold(Size(200)), Size(100_000)]),
}
