"""SIPPY and SysIdentPy, each tuned by free run on the last quarter of the training data.

python benchmarks/peers.py FOLDER scores them on every record there, and writes FOLDER/peers.csv.
It needs `sippy-unipi` and `sysidentpy`.
"""

import contextlib
import sys
import warnings
from itertools import product
from math import comb
from pathlib import Path

import numpy as np

import gpbeh as gb

PAST, MOST_TERMS, MOST_ROWS = 20, 1000, 10_000


def sippy(u, y, order, horizon):
    from sippy_unipi import system_identification

    return system_identification(y.T, u.T, "N4SID", SS_f=horizon, SS_fixed_order=order, SS_D_required=True)


def nrmse(predicted, test):
    y = test.y[PAST:]
    return float(
        np.nan_to_num(np.sqrt(np.mean((predicted - y) ** 2, axis=0)) / y.std(axis=0), nan=np.inf).mean()
    )


def sippy_run(train, test, order, horizon):
    """Run free from the first state that best explains the past."""
    mean, inputs = train.signals.mean(axis=0), len(train.u_names)
    system = sippy(*np.hsplit(train.signals - mean, [inputs]), order, horizon)
    u, y = np.hsplit(test.signals - mean, [inputs])

    def run(x):
        outputs = []
        for row in u:
            outputs.append(system.C @ x + system.D @ row)
            x = system.A @ x + system.B @ row
        return np.array(outputs)

    observability = np.vstack([system.C @ np.linalg.matrix_power(system.A, k) for k in range(PAST)])
    first = np.linalg.lstsq(observability, (y - run(np.zeros(order)))[:PAST].ravel(), rcond=None)[0]
    return run(first)[PAST:] + mean[inputs:]


def frols(data, lag, degree, terms):
    """Return SysIdentPy's polynomial NARX model. Its lags start at 1, so its inputs come a sample early."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    lags = lag + 1 if len(data.u_names) == 1 else [list(range(1, lag + 2))] * len(data.u_names)
    options = {
        "order_selection": False,
        "basis_function": Polynomial(degree=degree),
        "estimator": LeastSquares(),
    }
    return FROLS(ylag=lag, xlag=lags, n_terms=terms, **options).fit(X=np.roll(data.u, -1, 0), y=data.y)


def frols_run(model, data):
    return lambda: model.predict(X=np.roll(data.u, -1, 0), y=data.y[: model.max_lag])


def frols_runs(train, test, lag, degree, terms):
    """Run one model for each output."""
    runs = []
    for known, y in zip(train.y.T, test.y.T, strict=True):
        model = frols(gb.Record(train.u, known)[:MOST_ROWS], lag, degree, terms)
        runs.append(frols_run(model, gb.Record(test.u, y)[PAST - model.max_lag :])()[model.max_lag :])
    return np.hstack(runs)


def tuned(run, settings, train, test):
    """Return the test error at the best of the `settings`."""
    early, late, scores = *train.split(0.75), {}
    for setting in settings:
        with contextlib.suppress(np.linalg.LinAlgError):
            scores[setting] = nrmse(run(early, late, *setting), late)
    return nrmse(run(train, test, *min(scores, key=scores.get)), test)


def sippy_error(train, test):
    settings = [each for each in product(range(1, 11), (5, 10, 20)) if each[0] < each[1]]
    return tuned(sippy_run, settings, train, test)


def frols_error(train, test):
    settings = set()
    for lag, degree, terms in product((2, 4, 8), (1, 2, 3), (8, 16, 24)):
        if (count := comb(len(train.u_names) * (lag + 1) + lag + degree, degree)) <= MOST_TERMS:
            settings.add((lag, degree, min(terms, count)))
    return tuned(frols_runs, sorted(settings), train, test)


if __name__ == "__main__":
    from accuracy import measured

    warnings.simplefilter("ignore")
    if len(sys.argv) != 2 or (table := Path(sys.argv[1], "peers.csv")).exists():
        sys.exit(__doc__ + "That file must not exist yet.")
    lines = ["set,sysidentpy_frols,sippy_n4sid"]
    for path in sorted(table.parent.glob("tidy/*.csv")):
        train, test = (measured(table.parent, path.stem, split)[0] for split in ("train", "test"))
        lines.append(f"{path.stem},{frols_error(train, test):.4g},{sippy_error(train, test):.4g}")
        print(lines[-1], flush=True)
    table.write_text("\n".join(lines) + "\n")
