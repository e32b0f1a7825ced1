"""What a command prints, and the checks on the files that it will write."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import gpbeh as gb

from ..files import writable

_NOT_TEXT = (".mat", ".npy", ".npz", ".parquet", ".pdf", ".png", ".svg", ".xls", ".xlsx")


def _remember(context: click.Context, option: click.Parameter, value: bool) -> None:
    context.meta["json"] = value


JSON = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=_remember,
    help="Print the result as one JSON object.",
)


def say(text: object, written: Sequence[str | None], **facts: Any) -> None:
    """Print a result and the files that were `written`: as text, or with --json as its `facts`."""
    files = list(filter(None, written))
    if click.get_current_context().meta["json"]:
        click.echo(json.dumps(_plain(facts | {"written": files}), indent=2, allow_nan=False))
    else:
        click.echo("\n".join([str(text), *(f"Wrote {path}" for path in files)]))


def described(model: Any) -> dict[str, Any]:
    """Return a model's facts."""
    names = {"u": model.u_names, "y": model.y_names}
    return {"kind": type(model).__name__, **names, "dt": model.dt, "summary": str(model)}


def scored(scores: Any) -> list[dict[str, Any]]:
    """Return each output's scores."""
    return [scores.row(i) for i in range(len(scores.names))]


def _plain(value: Any) -> Any:
    """Return lists, dicts and numbers, with null for what JSON cannot hold."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def check_results(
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
    from ..archive.file import is_model_file

    if Path(output).is_file() and Path(output).stat().st_size and not is_model_file(output):
        raise ValueError(f"{output} exists and is not a model, so it is kept; choose another name")
