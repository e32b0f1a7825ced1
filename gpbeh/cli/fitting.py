"""The commands that make models."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

import gpbeh as gb

from .options import (
    FILES,
    SEED,
    experiments,
    reading_options,
)
from .results import JSON, check_results, described, say, scored

if TYPE_CHECKING:
    from concurrent.futures import Executor

_CONNECTING_SECONDS = 10
_SCHEDULER = click.option(
    "--scheduler", metavar="ADDRESS", help="Work on this Dask cluster, such as tcp://10.0.0.5:8786."
)


@click.command()
@click.option("-o", "--output", default="gpbeh-demo.png", show_default=True, help="Where to write the plot.")
@JSON
def demo(output: str) -> None:
    """Fit and simulate an example plant; print scores and write a plot."""
    gb.plot.picture_format(output)
    train, test = gb.examples.two_tanks().split(0.7)
    model = gb.fit(train, effort="quick")
    run = model.simulate(test.u[50:], past=test[:50])
    gb.plot.prediction(run, test[50:], path=output)
    free, ahead = run.score(test[50:]), model.predict(test, start=50).score(test[50:])
    text = f"A simulated two-tank plant.\n{model}\n\nOn {len(run)} new samples:\n{free}\n{ahead}\n"
    say(text, [output], model=described(model), scores=scored(free) + scored(ahead))


@click.command()
@FILES
@click.option("-o", "--output", required=True, help="The model file to write, such as tank.npz.")
@click.option("--effort", default="standard", show_default=True, help="Or 'quick' or 'thorough'.")
@SEED
@click.option("--kernel", help="One GP-NARX model with this kernel, such as 'rbf(u)+linear(y)'.")
@click.option(
    "--exact", is_flag=True, help="One GP-NARX model that stays exact beyond 3,000 rows; for a GPU."
)
@click.option("--rank", type=click.IntRange(1), help="One GP-NARX model on at most so many centres.")
@click.option("--objective", help="'simulation' refines that model on its free run.  [default: one-step]")
@click.option("--order", type=click.IntRange(1), help="One GP state-space model with so many states.")
@click.option(
    "--projection", type=click.IntRange(0), help="Its GP sees so many learned directions.  [default: all]"
)
@click.option("--lag", type=click.IntRange(0), help="One GP-NARX model with so many past samples.")
@click.option(
    "--delay", type=click.IntRange(0), default=0, help="Dead time of the inputs in samples; needs --lag."
)
@_SCHEDULER
@reading_options
@JSON
def fit(files: Sequence[str], output: str, lag: int | None, delay: int, **options: Any) -> None:
    """Fit a model to FILES, each a separate experiment: by default the average of the best of many."""
    if delay and lag is None:
        raise click.UsageError("--delay needs --lag")
    check_results(files, output)
    records = experiments(files, options)
    lags = None if lag is None else gb.Lags(lag, lag, delay=delay)
    with _cluster(options.pop("scheduler")) as executor:
        model = gb.fit(records, lag=lags, executor=executor, **options)
    gb.save(model, output)
    say(model, [output], model=described(model))


@click.command()
@FILES
@click.option("-o", "--output", help="The model file to write, such as valve.npz.")
@click.option("--plot", help="A picture of the singular values, poles and nonlinearity, such as valve.png.")
@click.option(
    "--kernel", help="Of the nonlinearity; 'linear' gives N4SID.  [default: RBF terms, if they pay]"
)
@click.option("--lag", type=click.IntRange(2), help="The horizon in samples.  [default: chosen]")
@click.option("--order", type=click.IntRange(1), help="The number of states.  [default: chosen]")
@click.option(
    "--nonlinear-channels", type=click.IntRange(1), help="Outputs of the nonlinearity.  [default: chosen]"
)
@click.option("--method", default="ridge", show_default=True, help="Or 'exact', for noise-free data.")
@reading_options
@JSON
def identify(files: Sequence[str], output: str | None, plot: str | None, **options: Any) -> None:
    """Identify a state-space system with a static input nonlinearity from FILES, each an experiment."""
    check_results(files, output, plot)
    records = experiments(files, options)
    system = gb.identify(records, **options)
    if output:
        gb.save(system, output)
    if plot:
        gb.plot.system(system, path=plot)
    matrices = {name: getattr(system, name) for name in ("order", "A", "B", "C", "D", "singular_values")}
    poles = [[pole.real, pole.imag] for pole in system.poles]
    say(system, [output, plot], model=described(system), poles=poles, **matrices)


@click.command()
@FILES
@click.option("-o", "--output", help="The model file to write: the Bayesian average of the candidates.")
@click.option("--table", help="A CSV file to write the table to.")
@click.option("--plot", help="A picture of the posterior over kernels and lags, such as compare.png.")
@click.option(
    "--kernel",
    "kernels",
    multiple=True,
    help="A candidate such as 'rbf(u)+linear(y)'; repeat it.  [default: linear, volterra, hammerstein, rbf]",
)
@click.option("--lags", default="1-5", show_default=True, help="Such as 1,2,4-6.")
@click.option("--delay", type=click.IntRange(0), default=0, help="Dead time of the inputs in samples.")
@click.option(
    "--noise",
    type=click.FloatRange(0),
    help="The standardised noise variance; 0 for none.  [default: learned]",
)
@SEED
@_SCHEDULER
@reading_options
@JSON
def compare(
    files: Sequence[str],
    output: str | None,
    table: str | None,
    plot: str | None,
    kernels: Sequence[str],
    lags: str,
    delay: int,
    **options: Any,
) -> None:
    """Rank kernels and lags by their evidence on FILES, each a separate experiment."""
    check_results(files, output, plot, table)
    chosen = [gb.Lags(lag, lag, delay=delay) if delay else lag for lag in _numbers(lags)]
    records = experiments(files, options)
    with _cluster(options.pop("scheduler")) as executor:
        ranking = gb.compare(records, kernels=kernels or None, lags=chosen, executor=executor, **options)
    if output:
        gb.save(ranking.average(), output)
    if table:
        from ..report.table import write_table

        write_table(ranking.table, table)
    if plot:
        gb.plot.comparison(ranking, path=plot)
    say(ranking, [output, table, plot], table=ranking.table.to_dict("records"))


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    """Yield the executor of the Dask scheduler at an address, if there is one."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError(
            "--scheduler needs Dask; install it with: pip install 'dask[distributed]'"
        ) from error
    with Client(address, timeout=_CONNECTING_SECONDS) as client:
        if not client.nthreads():
            raise ValueError(
                f"the scheduler at {address} has no workers; start some with: dask worker {address}"
            )
        yield client.get_executor(pure=False)


def _numbers(text: str) -> list[int]:
    """Read whole numbers and ranges, such as 1,2,4-6."""
    found = [re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part) for part in text.split(",")]
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1) if each else None for each in found]
    if not all(ranges):
        raise click.UsageError(f"--lags takes numbers and rising ranges such as 1,2,4-6; got {text!r}")
    return [number for each in ranges for number in each or ()]
