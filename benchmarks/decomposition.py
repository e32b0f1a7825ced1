"""The accuracy of `gb.decompose` on held-out rows, beside other ways to split a model's output.

Usage: python benchmarks/decomposition.py cases|automatic|sweeps [--seeds 15]
       python benchmarks/decomposition.py measured FOLDER

Errors are each true component's NRMSE, less its mean; they are averaged over the two components, and the
median is taken over seeds. "Plain ridge" is the additive ridge on the model's own kernel, with λ by GCV.
SHAP values are exact for the two inputs, against 50 training rows, as partial dependence is.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from branches import dynamic, static
from records import series
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import gpbeh as gb

LAG, BACKGROUND = 19, 50
STRUCTURES = ("wiener", "hammerstein")
CASES = {f"Static, ρ = {rho}": (partial(static, correlation=rho), 0) for rho in (0.8, 0.99)} | {
    f"{inputs}, {structure.title()}": (partial(dynamic, structure=structure, inputs=inputs.lower()), LAG)
    for inputs in ("PRBS", "Coloured")
    for structure in STRUCTURES
}
SWEEPS = [
    *({"rows": rows} for rows in (100, 300, 900, 2700)),
    *({"lag": lag} for lag in (5, 50, 200)),
    *({"snr": snr} for snr in (0.8, 6, 12, 18)),
    *({"gains": gains} for gains in ((0.1, 1), (0.3, 1), (1, 0.3), (1, 0.1))),
]


def drawn(plant, seed):
    """Return a training and a test Record, and the true components of each."""
    random = np.random.default_rng([seed, 6])
    return zip(plant(random), plant(random), strict=True)


def tuned_svr(train, lag):
    """Return the SVR that is best on the last quarter, with its γ for standardised columns, and its sum."""
    X, y = gb.regressors(train, lag).to_numpy(), train.y[lag.u :, 0]
    cut, grid = 3 * len(y) // 4, [(gamma / X.shape[1], C) for gamma in (0.2, 1, 5) for C in (3, 30)]

    def fitted(rows, gamma, C):
        svr = SVR(gamma=gamma, C=C * y.std(), epsilon=0.1 * y.std())
        return make_pipeline(StandardScaler(), svr).fit(X[:rows], y[:rows])

    model = fitted(None, *min(grid, key=lambda each: -fitted(cut, *each).score(X[cut:], y[cut:])))
    return model, model[1].gamma ** 0.5 / model[0].scale_, model[1].support_, model[1].dual_coef_[0]


def tuned_gp(train, lag):
    """Return the same for a GP with one lengthscale for each column."""
    model = gb.fit(train, kernel="rbf", lag=lag)
    scale = 0.5**0.5 / np.array(model.kernel.lengthscale) / np.tile(train.u.std(axis=0), lag.u + 1)
    dual = model.posterior.factors[0].dual[:, 0].numpy() * model.kernel.variance * train.y.std()
    return model, scale, slice(None), dual


def rivals(train, test, lag, scale, support, dual):
    """Return the components by plain ridge, orthogonal projection, partial dependence and SHAP."""
    x, new = (gb.regressors(each, lag).to_numpy() for each in (train, test))
    x, new = ((each - x.mean(axis=0)) * scale for each in (x, new))
    kernel, y = partial(rbf_kernel, gamma=1.0), train.y[lag.u :, 0]
    own, ahead = ([kernel(rows[:, at::2], x[:, at::2]) for at in (0, 1)] for rows in (x, new))
    output, whole = ((first * second)[:, support] @ dual for first, second in (own, ahead))
    background = np.linspace(0, len(x) - 1, BACKGROUND).astype(int)
    partials = [
        ahead[at][:, support] @ (dual * own[1 - at][background][:, support].mean(axis=0)) for at in (0, 1)
    ]
    shap = [(partials[at] + whole - partials[1 - at]) / 2 for at in (0, 1)]
    for at, gram in enumerate(own):
        own[at], ahead[at] = (
            each - each.mean(axis=1, keepdims=True)
            for each in (gram - gram.mean(0), ahead[at] - gram.mean(0))
        )
        own[at], ahead[at] = (each * len(x) / np.trace(own[at]) for each in (own[at], ahead[at]))
    dual = ridge(sum(own), y, output)
    orthogonal = [ahead[at] @ ridge(own[at], y, output) for at in (0, 1)]
    return [[each @ dual for each in ahead], orthogonal, partials, shap]


def ridge(gram, y, output):
    values, vectors = np.linalg.eigh(gram)
    penalties = values[-1] * np.geomspace(1e-10, 1, 80)[:, None]
    lost = penalties / (values.clip(0) + penalties)
    spare = len(y) - 1.4 * (1 - lost).sum(axis=1)
    scores = np.where(spare > 1, np.square(lost * ((y - y.mean()) @ vectors)).sum(axis=1) / spare**2, np.inf)
    return vectors @ ((output - output.mean()) @ vectors / (values.clip(0) + penalties[scores.argmin()]))


def error(found, truth):
    found = np.column_stack(list(found))
    truth = truth[-len(found) :]
    return ((found - truth).std(axis=0) / truth.std(axis=0)).mean()


def explained(model, records, truths, first, **options):
    """Return the error and the 95% bands' coverage from row `first` on, or NaN if the method refuses."""
    try:
        parts = gb.decompose(model, records[0], **options).apply(records[1])
    except ValueError:
        return np.nan, np.nan
    found = np.hstack(list(parts.contributions.values()))[max(first - parts.start, 0) :]
    truth = truths[1][-len(found) :] - truths[0][parts.start :].mean(axis=0)
    std = np.hstack(list(parts.std.values()))[-len(found) :] if parts.std else np.nan
    return error(found.T, truth), (np.abs(found - truth) < 1.96 * std).mean()


def scores(plant, lag, tuned, seed):
    records, truths = drawn(plant, seed)
    model, *kernel = tuned(records[0], lags := gb.Lags(u=lag, y=0))
    options = {} if isinstance(model, gb.Model) else {"lag": lags}
    ours, coverage = explained(model, records, truths, lag, **options)
    published = explained(model, records, truths, lag, method="published", **options)[0]
    return ours, coverage, published, *(error(each, truths[1]) for each in rivals(*records, lags, *kernel))


def table(rows, seeds):
    names = "Default | Its bands cover | Published | Plain ridge | Orthogonal | Partial dependence | SHAP"
    print(f"| Case | Model | {names} |\n" + "|---" * 9 + "|")
    for name, plant, lag, tuned in rows:
        found = np.array([scores(plant, lag, tuned, seed) for seed in range(seeds)])
        ours, coverage, published, *others = np.nanmedian(found, axis=0)
        refused = int(np.isnan(found[:, 2]).sum())
        cell = "refuses" if refused == seeds else f"{published:.3f}" + f" ({refused} refused)" * bool(refused)
        cells = [name, tuned.__name__[6:].upper(), f"{ours:.3f}", f"{coverage:.0%}", cell]
        print("|", " | ".join(cells + [f"{each:.3f}" for each in others]), "|", flush=True)


def automatic(seeds):
    print("| Case | The automatic fit, explained | Its bands cover | Plain ridge on the GP | Ratio |")
    print("|---" * 5 + "|")
    for name, (plant, lag) in list(CASES.items())[2:]:
        found = []
        for records, truths in (drawn(plant, seed) for seed in range(seeds)):
            plain = rivals(*records, lags := gb.Lags(u=lag, y=0), *tuned_gp(records[0], lags)[1:])[0]
            found.append([*explained(gb.fit(records[0]), records, truths, lag), error(plain, truths[1])])
        ours, coverage, plain = np.median(found, axis=0)
        print(f"| {name} | {ours:.3f} | {coverage:.0%} | {plain:.3f} | {ours / plain:.2f} |", flush=True)


def sweeps():
    for structure in STRUCTURES:
        for setting in SWEEPS:
            ((key, value),), options = setting.items(), dict(setting)
            lag = options.pop("lag", LAG)
            yield (
                f"{structure.title()}, {key} {value}",
                partial(dynamic, structure=structure, **options),
                lag,
                tuned_svr,
            )


def measured(folder):
    """Print both decompositions on held-out rows, and write their plots."""
    (table,) = series(folder, "concrete", "train")
    table = table.sample(frac=1, random_state=0)
    names = ["cement", "slag", "fly ash", "water", "superplasticiser", "coarse", "fine", "age"]
    data = gb.Record(table.filter(regex="^u"), table.filter(regex="^y"), u_names=names, y_names="strength")
    train, test = data.split(0.8)
    parts = gb.decompose(gb.fit(train, lag=0), train)
    print(parts.apply(test))
    gb.plot.effects(parts, path="concrete.png")
    train, test = (
        gb.Record(table.filter(regex="^u"), table.filter(regex="^y"))
        for split in ("train", "test")
        for table in series(folder, "winding", split)
    )
    print(parts := gb.decompose(gb.fit(train), train).apply(test))
    gb.plot.contributions(parts, path="winding.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["cases", "automatic", "sweeps", "measured"])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--seeds", type=int, default=15)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.study == "measured":
        measured(options.folder)
    elif options.study == "automatic":
        automatic(options.seeds)
    else:
        cases = [(name, *case, tuned) for name, case in CASES.items() for tuned in (tuned_svr, tuned_gp)]
        table(cases if options.study == "cases" else sweeps(), options.seeds)
