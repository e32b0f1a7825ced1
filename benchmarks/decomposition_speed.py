"""The time of `gb.decompose` beside dense oblique projectors, and its memory on a long record.

Usage: python benchmarks/decomposition_speed.py

The model is an SVR on 20 lags of the Wiener plant's two inputs. Every time runs from the fitted model to the
contributions on the training rows.
"""

import subprocess
import sys
import time
import warnings

import numpy as np
import torch
from branches import dynamic
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from timing import peak_memory

import gpbeh as gb

LAG = gb.Lags(u=19, y=0)


def dense(model, X):
    """Form each N×N projector as the paper writes it, and apply it."""
    x, centres = torch.as_tensor(model[0].transform(X)), torch.as_tensor(model[1].support_vectors_)

    def omega(columns):
        gram = torch.cdist(x * columns, centres).square_().mul_(-model[1].gamma).exp_()
        return gram.sub_(gram.mean(0)).sub_(gram.mean(1, keepdim=True))

    output = torch.as_tensor(model.predict(X))
    blocks, parts = [omega(torch.arange(x.shape[1]) % 2 == at) for at in (0, 1)], []
    for own, others in (blocks, blocks[::-1]):
        Q = (
            torch.eye(len(x), dtype=x.dtype)
            - others @ torch.linalg.pinv(others.T @ others, hermitian=True) @ others.T
        )
        apart = own.T @ Q
        parts.append(own @ torch.linalg.pinv(apart @ own, hermitian=True) @ apart @ (output - output.mean()))
    return parts


def seconds(job, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return np.median(times)


def beside_dense(rows=8000):
    data = dynamic(np.random.default_rng(0), "wiener", rows=rows + 19)[0]
    X, y = gb.regressors(data, LAG).to_numpy(), data.y[19:, 0]
    model = make_pipeline(StandardScaler(), SVR(gamma=1 / 40, C=10, epsilon=0.1 * y.std())).fit(X, y)
    decompose = gb.decompose
    ours, alphas = (
        seconds(lambda m=m: decompose(model, data, lag=LAG, method=m), 5) for m in ("additive", "published")
    )
    theirs = seconds(lambda: dense(model, X), 1)
    print(f"{rows} rows, {len(model[1].support_)} support vectors: dense projectors {theirs:.1f} s")
    print(f"default {ours:.2f} s, {theirs / ours:.0f}×")
    print(f"published, by its coefficients {alphas:.2f} s, {theirs / alphas:.0f}×")


def long_record(rows=200_000):
    data = dynamic(np.random.default_rng(0), "wiener", "coloured", rows=rows)[0]
    model = gb.fit(data[:2000], kernel="rbf", lag=LAG)
    taken = seconds(lambda: gb.decompose(model, data), 1)
    print(f"{rows} rows, a GP of {model.rank} centres: {taken:.1f} s, {peak_memory():.2f} GB in all")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["long"]:
        long_record()
    else:
        beside_dense()
        subprocess.run([sys.executable, __file__, "long"], check=True)
