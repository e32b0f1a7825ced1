"""The command line. Commands import what they need, so that ``--help`` is instant."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import gpbeh as gb

from .errors import MissingColumnError
from .files import writable

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from .data.record import Record
    from .dynamics.model import Model

_NOT_TEXT = (".mat", ".npy", ".npz", ".parquet", ".pdf", ".png", ".svg", ".xls", ".xlsx")
_CONNECTING_SECONDS = 10
_FILE = click.Path(exists=True, dir_okay=False)
_FILES = click.argument("files", nargs=-1, required=True, type=_FILE)
_DT = click.option("--dt", type=float, default=1.0, show_default=True, help="Time between samples.")
_SCHEDULER = click.option(
    "--scheduler", metavar="ADDRESS", help="Work on this Dask cluster, such as tcp://10.0.0.5:8786."
)
_COLUMNS = "by name or 0-based position. Repeat the option, or separate several by commas."


def _reading_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--u", multiple=True, metavar="COLUMNS", help=f"Inputs, {_COLUMNS}"),
        click.option("--y", multiple=True, metavar="COLUMNS", help="Outputs, likewise."),
        click.option("--separator", help="The character between cells.  [default: found from the file]"),
        click.option(
            "--decimal", type=click.Choice(".,"), help="The decimal mark.  [default: found from the file]"
        ),
        click.option("--encoding", default="utf-8-sig", help="The text encoding.  [default: UTF-8]"),
        click.option("--device", default="cpu", show_default=True, help="The torch device, such as cuda."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(gb.__version__)
def gpbeh() -> None:
    """Turn a plant's measured inputs and outputs into a model that simulates, with bands."""


@gpbeh.command()
@click.option("-o", "--output", default="gpbeh-demo.png", show_default=True, help="Where to write the plot.")
def demo(output: str) -> None:
    """Fit and simulate an example plant; print scores and write a plot."""
    gb.plot.picture_format(output)
    train, test = gb.examples.two_tanks().split(0.7)
    click.echo(f"Fitting {len(train)} samples of a simulated two-tank plant.")
    model = gb.fit(train, effort="quick")
    run = model.simulate(test.u[50:], past=test[:50])
    gb.plot.prediction(run, test[50:], path=output)
    click.echo(f"{model}\n\nOn {len(run)} samples that it has not seen:")
    click.echo(f"{run.score(test[50:])}\n{model.predict(test, start=50).score(test[50:])}")
    click.echo(f"\nWrote {output}")


@gpbeh.command()
@_FILES
@click.option("-o", "--output", required=True, help="The model file to write, such as tank.npz.")
@click.option("--effort", default="standard", show_default=True, help="Or 'quick' or 'thorough'.")
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="The same seed gives the same model."
)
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
@_DT
@_reading_options
def fit(files: Sequence[str], output: str, lag: int | None, delay: int, **options: Any) -> None:
    """Fit a model to CSV FILES, each a separate experiment: by default the average of the best of many."""
    if delay and lag is None:
        raise click.UsageError("--delay needs --lag")
    _check_results(files, output)
    records = _experiments(files, options)
    lags = None if lag is None else gb.Lags(lag, lag, delay=delay)
    with _cluster(options.pop("scheduler")) as executor:
        model = gb.fit(records, lag=lags, executor=executor, **options)
    gb.save(model, output)
    click.echo(f"{model}\nWrote {output}")


@gpbeh.command()
@_FILES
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
@_DT
@_reading_options
def identify(files: Sequence[str], output: str | None, plot: str | None, **options: Any) -> None:
    """Identify a state-space system with a static input nonlinearity from CSV FILES, each an experiment."""
    _check_results(files, output, plot)
    records = _experiments(files, options)
    system = gb.identify(records, **options)
    click.echo(system)
    if output:
        gb.save(system, output)
    if plot:
        gb.plot.system(system, path=plot)
    _say_written(output, plot)


@gpbeh.command()
@_FILES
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
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="For the evidence's draws."
)
@_SCHEDULER
@_DT
@_reading_options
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
    """Rank kernels and lags by their evidence on CSV FILES, each a separate experiment."""
    _check_results(files, output, plot, table)
    chosen = [gb.Lags(lag, lag, delay=delay) if delay else lag for lag in _numbers(lags)]
    records = _experiments(files, options)
    with _cluster(options.pop("scheduler")) as executor:
        ranking = gb.compare(records, kernels=kernels or None, lags=chosen, executor=executor, **options)
    click.echo(ranking)
    if output:
        gb.save(ranking.average(), output)
    if table:
        from .report.table import write_table

        write_table(ranking.table, table)
    if plot:
        gb.plot.comparison(ranking, path=plot)
    _say_written(output, table, plot)


@gpbeh.command()
@click.argument("model_file", metavar="MODEL", type=_FILE)
@click.argument("file", type=_FILE)
@click.option("-o", "--output", help="The CSV file to write: row, then each output's mean, std and band.")
@click.option("--plot", help="A picture to write, such as run.png.")
@click.option(
    "--past", type=click.IntRange(0), help="Rows that start the run.  [default: as many as the model needs]"
)
@click.option("--steps", type=click.IntRange(1), help="Predict this far ahead of measured outputs, not free.")
@click.option(
    "--paths", type=click.IntRange(0), help="Sample paths behind the band; 0 for none.  [default: 200]"
)
@click.option(
    "--level", type=click.FloatRange(0, 1, True, True), default=0.9, show_default=True, help="Of the band."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For the sample paths.")
@_reading_options
def simulate(
    model_file: str,
    file: str,
    output: str | None,
    plot: str | None,
    past: int | None,
    steps: int | None,
    paths: int | None,
    level: float,
    seed: int,
    u: Sequence[str],
    y: Sequence[str],
    device: str,
    **text: Any,
) -> None:
    """Run MODEL on the inputs in the CSV FILE, and score it where outputs were measured.

    The first rows give the starting state. After them the output cells may be empty. Columns are found by the
    model's own names unless --u and --y say otherwise.
    """
    _check_results([model_file, file], None, plot, output)
    model = gb.load(model_file, device=device)
    data = _read_for(model, file, _columns(u), _columns(y), text)
    past = model.first_row(len(data)) if past is None else past
    if not model.history <= past < len(data):
        raise ValueError(
            f"the run must start after {model.history} row(s) or more, not {past}, and {file} has {len(data)}"
        )
    if steps is None:
        run = model.simulate(data[past:], past=data[:past], paths=paths, seed=seed)
    else:
        run = model.predict(data, steps, start=past, paths=paths, seed=seed)
    measured = data[past:] if data.y_names else None
    click.echo(run if measured is None else run.score(measured, level=level))
    if output:
        from .report.table import write_csv

        write_csv(run, output, level=level, first_row=past)
    if plot:
        gb.plot.prediction(run, measured, level=level, path=plot)
    _say_written(output, plot)


@gpbeh.command()
@click.argument("model_file", metavar="MODEL", type=_FILE)
@_FILES
@click.option("--apply", "other", type=_FILE, help="Report on this file, with the split fitted to FILES.")
@click.option("-o", "--output", help="The CSV file to write: each output, and its parts with their std.")
@click.option("--plot", help="A picture of the contributions over time, such as parts.png.")
@click.option("--effects", help="A picture of the effect curves of static inputs.")
@click.option("--show", metavar="OUTPUT", help="The output in the pictures.  [default: the first]")
@click.option(
    "--group", "groups", multiple=True, metavar="CHANNELS", help="Inputs that count as one, such as fuel,air."
)
@click.option("--pairs", is_flag=True, help="Also find what each pair of groups does only together.")
@click.option("--method", default="additive", show_default=True, help="Or 'published'.")
@click.option("--one-step", is_flag=True, help="Split a GP-NARX model's next step, not its free run.")
@_reading_options
def explain(
    model_file: str,
    files: Sequence[str],
    other: str | None,
    output: str | None,
    plot: str | None,
    effects: str | None,
    show: str | None,
    groups: Sequence[str],
    u: Sequence[str],
    y: Sequence[str],
    **options: Any,
) -> None:
    """Split MODEL's output on CSV FILES, usually its training data, into what each input contributes."""
    _check_results([model_file, *files, *filter(None, [other])], None, plot, output, effects)
    model = gb.load(model_file, device=options["device"])
    if show not in (None, *model.y_names):
        raise ValueError(f"--show must be one of {list(model.y_names)}; got {show!r}")
    text = {name: options.pop(name) for name in ("separator", "decimal", "encoding")}
    records = [_read_for(model, file, _columns(u), _columns(y), text) for file in (*files, other) if file]
    parts = gb.decompose(
        model, records[: len(files)], groups=[_columns([each]) for each in groups], **options
    )
    parts = parts.apply(records[-1]) if other else parts
    click.echo(parts)
    if output:
        from .report.table import write_table

        write_table(parts.to_pandas().reset_index(allow_duplicates=True), output)
    if plot:
        gb.plot.contributions(parts, output=show, path=plot)
    if effects:
        gb.plot.effects(parts, output=show, path=effects)
    _say_written(output, plot, effects)


@contextmanager
def _cluster(address: str | None) -> Iterator["Executor | None"]:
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


def _columns(options: Sequence[str]) -> list[str]:
    r"""Split at commas; ``\,`` is a comma inside a name."""
    return [
        name.replace(r"\,", ",").strip()
        for option in options
        for name in re.split(r"(?<!\\),", option)
        if name
    ]


def _experiments(files: Sequence[str], options: dict[str, Any]) -> list["Record"]:
    """Read the files, taking the options for that out of `options`."""
    u, y = (_columns(options.pop(name)) for name in ("u", "y"))
    if not y:
        raise click.UsageError("name the output columns with --y")
    text = {name: options.pop(name) for name in ("dt", "separator", "decimal", "encoding")}
    return [gb.read(file, u=u, y=y, **text) for file in files]


def _read_for(model: "Model", file: str, u: list[str], y: list[str], text: dict[str, Any]) -> "Record":
    """Read a file's columns as the model's channels, in the model's order."""
    for option, given, names in (("--u", u, model.u_names), ("--y", y, model.y_names)):
        if given and len(given) != len(names):
            raise ValueError(f"{option} names {len(given)} column(s), but the model has {list(names)}")
    try:
        data = gb.read(file, u=u or model.u_names, y=y or model.y_names, **text)
    except MissingColumnError as error:
        if y or model.needs_outputs:
            raise ValueError(f"{error}. To use other columns, give --u and --y") from error
        data = gb.read(file, u=u or model.u_names, **text)  # without feedback no output is needed
    return gb.Record(data.u, data.y, u_names=model.u_names, y_names=model.y_names[: len(data.y_names)])


def _numbers(text: str) -> list[int]:
    """Read whole numbers and ranges, such as 1,2,4-6."""
    found = [re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part) for part in text.split(",")]
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1) if each else None for each in found]
    if not all(ranges):
        raise click.UsageError(f"--lags takes numbers and rising ranges such as 1,2,4-6; got {text!r}")
    return [number for each in ranges for number in each or ()]


def _say_written(*paths: str | None) -> None:
    for path in filter(None, paths):
        click.echo(f"Wrote {path}")


def _check_results(
    inputs: Sequence[str],
    model: str | None,
    plot: str | None = None,
    table: str | None = None,
    second_plot: str | None = None,
) -> None:
    """Refuse, before any long work, a result that could not be written or would destroy another file."""
    _check_outputs([path for path in (model, plot, table, second_plot) if path], inputs)
    if model:
        _check_model_output(model)
    if table and Path(table).suffix.lower() in _NOT_TEXT:
        raise ValueError(f"the result is CSV text, so {table} would not open; end its name in .csv")
    for picture in filter(None, (plot, second_plot)):
        gb.plot.picture_format(picture)


def _check_outputs(outputs: Sequence[str], inputs: Sequence[str]) -> None:
    targets = [writable(output) for output in outputs]
    for output, target in zip(outputs, targets, strict=True):
        if targets.count(target) > 1 or (target.exists() and any(target.samefile(path) for path in inputs)):
            raise ValueError(
                f"{output} is named twice, and would be overwritten; choose another name for the result"
            )


def _check_model_output(output: str) -> None:
    if Path(output).is_file() and Path(output).stat().st_size and Path(output).suffix.lower() != ".npz":
        try:
            gb.load(output)
        except ValueError as error:
            raise ValueError(
                f"{output} exists and is not a model, so it is kept; choose another name"
            ) from error


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, with warnings and errors as single lines."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        try:
            gpbeh.main(arguments, prog_name="gpbeh")
        except (ValueError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(1)
