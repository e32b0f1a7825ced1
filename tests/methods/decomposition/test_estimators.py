"""Explaining scikit-learn's kernel regressors."""

import numpy as np
import pandas as pd
import pytest
from branches import static
from reference import nrmse
from scipy.signal import lfilter
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, RobustScaler, StandardScaler
from sklearn.svm import SVR, NuSVR

import gpbeh as gb

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

ESTIMATORS = {
    "svr": SVR(C=100),
    "scaled svr": make_pipeline(StandardScaler(), SVR(C=100, gamma="auto")),
    "polynomial": make_pipeline(MinMaxScaler((-1, 1)), NuSVR(kernel="poly", degree=5, coef0=1, C=3)),
    "ridge": make_pipeline(RobustScaler(), KernelRidge(kernel="rbf", alpha=0.003)),
    "laplacian": KernelRidge(kernel="laplacian", gamma=0.05, alpha=0.03),
    "process": GaussianProcessRegressor(
        9 * Matern(4, nu=2.5) + WhiteKernel(0.01), optimizer=None, normalize_y=True
    ),
    "inner search": make_pipeline(StandardScaler(), GridSearchCV(SVR(), {"C": [100]}, cv=2)),
    "scaled target": TransformedTargetRegressor(SVR(C=100, epsilon=0.05), transformer=StandardScaler()),
    "search": GridSearchCV(SVR(), {"C": [0.1, 100]}, cv=2),
}


def centred(values):
    return np.ravel(values) - np.mean(values)


@pytest.mark.parametrize("method", ["additive", "published"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_each_kind_is_read_whole(name, method):
    random = np.random.default_rng(0)
    (train, _), (test, truth) = static(random, 300), static(random, 100)
    estimator = ESTIMATORS[name].fit(train.u, train.y[:, 0])
    if (name, method) == ("laplacian", "published"):
        with pytest.raises(ValueError, match="fill the space"):  # a rough kernel has full rank
            gb.decompose(estimator, train, method=method)
        return
    parts = gb.decompose(estimator, train, method=method).apply(test)
    total = sum(parts.contributions.values()) + parts.interaction + parts.offset
    np.testing.assert_allclose(total[:, 0], estimator.predict(test.u), atol=1e-8)
    assert (
        max(nrmse(centred(parts.contributions[f"u{at + 1}"]), centred(truth[:, at])) for at in (0, 1)) < 0.12
    )


def plant(pole):
    u = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    parts = np.column_stack(
        [lfilter([1, 0.5], [1, -pole], u[:, 0] ** 2), lfilter([0, 0, 1], [1, -pole], u[:, 1])]
    )
    return gb.Record(u, parts.sum(axis=1), u_names=["a", "b"]), parts


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [4, 2, 0, 5, 3, 1], [0, 2, 4, 1, 3, 5], "named"])
def test_columns_are_found_in_any_usual_order(order):
    (data, truth), lag = plant(0.0), gb.Lags(u=2, y=0)
    X = gb.regressors(data, lag)
    X = X.iloc[:, [3, 0, 5, 1, 2, 4]] if order == "named" else X.to_numpy()[:, order]
    estimator = KernelRidge(kernel="poly", degree=2, alpha=1e-6).fit(X, data.y[2:])
    parts = gb.decompose(estimator, data, lag=lag)
    assert nrmse(centred(parts.contributions["a"]), centred(truth[2:, 0])) < 1e-4


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_an_estimator_with_feedback_runs_free(kernel):
    data, truth = plant(0.7)
    X = gb.regressors(data, 2).to_numpy()
    estimator = make_pipeline(
        StandardScaler(with_mean=False), KernelRidge(kernel=kernel, gamma=0.005, alpha=1e-6)
    )
    parts, y = gb.decompose(estimator.fit(X, data.y[2:, 0]), data, lag=2), list(data.y[:2, 0])
    for row in X[:40]:
        y.append(estimator.predict([[*row[:6], *y[-2:]]])[0])
    np.testing.assert_allclose(parts.output[:40, 0], y[2:], atol=1e-6)
    assert kernel == "linear" or nrmse(centred(parts.contributions["b"][20:]), centred(truth[22:, 1])) < 0.03


def test_several_outputs():
    data, truth = static(np.random.default_rng(0), 200)
    estimator = KernelRidge(kernel="rbf", alpha=1e-5).fit(data.u, truth)
    parts = gb.decompose(estimator, gb.Record(data.u, truth))
    np.testing.assert_allclose([parts.shares["u1"], parts.shares["u2"]], np.eye(2), atol=0.01)


def test_mistakes_are_named():
    data = static(np.random.default_rng(0), 60)[0]
    x, y = data.u, data.y[:, 0]
    for estimator, words in (
        (SVR(), "SVR is not fitted"),
        (GridSearchCV(SVR(), {}), "GridSearchCV is not fitted"),
        (make_pipeline(PolynomialFeatures(), SVR()).fit(x, y), "does more than scale"),
        (GaussianProcessRegressor(), "not fitted"),
        (make_pipeline(StandardScaler(), KernelRidge()), "KernelRidge is not fitted"),
        (RandomForestRegressor(2).fit(x, y), "cannot explain a RandomForestRegressor"),
        (make_pipeline(PCA(), SVR()).fit(x, y), "does more than scale"),
        (SVR(kernel="precomputed").fit(x @ x.T, y), "named kernel"),
        (SVR(epsilon=99).fit(x, y), "no support vectors"),
        (SVR().fit(np.hstack([x, x]), y), "has 4 column.*pass the lag"),
    ):
        with pytest.raises(ValueError, match=words):
            gb.decompose(estimator, data)
    with pytest.raises(ValueError, match=r"has the columns \['p', 'q'\], but the record \['a', 'b'\]"):
        gb.decompose(SVR().fit(pd.DataFrame(x, columns=["p", "q"]), y), gb.Record(x, y, u_names=["a", "b"]))
    for estimator in (SVR().fit(x, y + 100), SVR(C=30).fit(x, (y - y.mean()) / y.std()), SVR().fit(x / 5, y)):
        with pytest.warns(UserWarning, match="units that it was fitted in"):
            gb.decompose(estimator, data)
