"""The commands that put a saved model to work."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import gpbeh as gb

from ..errors import one_of
from .options import (
    DEVICE,
    FILE,
    FILES,
    LEVEL,
    MODEL,
    SEED,
    columns,
    read_for,
    reading,
    reading_options,
)
from .results import JSON, check_results, say, scored


@click.command()
@MODEL
@click.argument("file", type=FILE)
@click.option("-o", "--output", help="The CSV file to write: row, then each output's mean, std and band.")
@click.option("--plot", help="A picture to write, such as run.png.")
@click.option(
    "--past", type=click.IntRange(0), help="Rows that start the run.  [default: as many as the model needs]"
)
@click.option("--steps", type=click.IntRange(1), help="Predict this far ahead of measured outputs, not free.")
@click.option(
    "--paths", type=click.IntRange(0), help="Sample paths behind the band; 0 for none.  [default: 200]"
)
@LEVEL
@SEED
@reading_options
@JSON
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
    device: str,
    **options: Any,
) -> None:
    """Run MODEL on the inputs in the FILE, and score it where outputs were measured.

    The first rows give the starting state. After them the output cells may be empty. Columns are found by the
    model's own names unless --u and --y say otherwise.
    """
    check_results([model_file, file], None, plot, output)
    model = gb.load(model_file, device=device)
    data = read_for(model, file, reading(options))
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
    scores = None if measured is None else run.score(measured, level=level)
    if output:
        from ..report.table import write_csv

        write_csv(run, output, level=level, first_row=past)
    if plot:
        gb.plot.prediction(run, measured, level=level, path=plot)
    facts = {"start": past, "rows": len(run), "scores": scored(scores) if scores else []}
    say(scores or run, [output, plot], **facts)


@click.command()
@MODEL
@FILES
@click.option("--apply", "other", type=FILE, help="Report on this file, with the split fitted to FILES.")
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
@reading_options
@JSON
def explain(
    model_file: str,
    files: Sequence[str],
    other: str | None,
    output: str | None,
    plot: str | None,
    effects: str | None,
    show: str | None,
    groups: Sequence[str],
    **options: Any,
) -> None:
    """Split MODEL's output on FILES, usually its training data, into what each input contributes."""
    check_results([model_file, *files, *filter(None, [other])], None, plot, output, effects)
    model = gb.load(model_file, device=options["device"])
    if show is not None:
        one_of("--show", show, model.y_names)
    arguments = reading(options)
    records = [read_for(model, file, arguments) for file in (*files, other) if file]
    parts = gb.decompose(model, records[: len(files)], groups=[columns([each]) for each in groups], **options)
    parts = parts.apply(records[-1]) if other else parts
    if effects:  # first, since it is refused where no input is static
        gb.plot.effects(parts, output=show, path=effects)
    if output:
        from ..report.table import write_table

        write_table(parts.to_pandas().reset_index(allow_duplicates=True), output)
    if plot:
        gb.plot.contributions(parts, output=show, path=plot)
    say(
        parts,
        [output, plot, effects],
        y=parts.y_names,
        shares=parts.shares,
        interaction=parts.interaction_share,
    )


@click.command()
@MODEL
@click.argument("file", type=FILE)
@click.option("-o", "--output", default="report.html", show_default=True, help="The page to write.")
@click.option(
    "--train",
    multiple=True,
    type=FILE,
    help="The training data, for a fair linear rival. If it is FILE, the model's own columns are read.",
)
@click.option(
    "--steps", type=click.IntRange(1), default=10, show_default=True, help="Also score this far ahead."
)
@click.option("--past", type=click.IntRange(0), help="Rows that only start the runs.  [default: up to 50]")
@LEVEL
@SEED
@reading_options
@JSON
def report(
    model_file: str, file: str, output: str, train: Sequence[str], device: str, **options: Any
) -> None:
    """Validate MODEL on FILE, which it was not fitted to, and write one HTML page with a verdict."""
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report is a web page, so {output} would not open; end its name in .html")
    check_results([model_file, file, *train], None, None, output)
    model, arguments = gb.load(model_file, device=device), reading(options)
    # Columns that are named for the test would be the test again in the same file.
    own: dict[str, Any] = arguments | {"u": [], "y": []}
    known = [read_for(model, each, own if Path(each).samefile(file) else arguments) for each in train]
    found = gb.validate(model, read_for(model, file, arguments), train=known or None, **options)
    found.to_html(output, title=f"{Path(model_file).name} on {Path(file).name}")
    say(found, [output], **found.to_dict())


@click.command()
@MODEL
@click.option("-o", "--output", required=True, help="The CSV file to write: time, then each input.")
@click.option("--samples", type=click.IntRange(1), required=True, help="The experiment's length.")
@click.option(
    "--limit",
    "limits",
    type=(str, float, float),
    multiple=True,
    metavar="CHANNEL LOW HIGH",
    help="Bounds of an input or an output; repeat it.  [default: each input's training range]",
)
@click.option(
    "--rate",
    "rates",
    type=(str, float),
    multiple=True,
    metavar="INPUT STEP",
    help="Its largest change in one sample.",
)
@SEED
@DEVICE
@JSON
def design(
    model_file: str, output: str, samples: int, limits: Any, rates: Any, seed: int, device: str
) -> None:
    """Design the next experiment's input, from which MODEL would learn most."""
    import pandas as pd

    from ..report.table import write_table

    check_results([model_file], None, None, output)
    model = gb.load(model_file, device=device)
    y_bounds = {name: pair for name, *pair in limits if name in model.y_names}
    u_bounds = {name: pair for name, *pair in limits if name not in y_bounds}
    u = gb.design(model, samples, u_bounds=u_bounds, rate=dict(rates), y_bounds=y_bounds, seed=seed)
    times = pd.Index([float(f"{model.dt * row:.12g}") for row in range(samples)], name="time")
    write_table(pd.DataFrame(u, times, model.u_names).reset_index(allow_duplicates=True), output)
    say(f"{samples} samples of {', '.join(model.u_names)}", [output], samples=samples, u=model.u_names)
