"""The options that commands share, and reading the files that they name."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

import gpbeh as gb

from ..errors import MissingColumnError

if TYPE_CHECKING:
    from ..data.record import Record
    from ..dynamics.model import Model

FILE = click.Path(exists=True, dir_okay=False)
FILES = click.argument("files", nargs=-1, required=True, type=FILE)
MODEL = click.argument("model_file", metavar="MODEL", type=FILE)
DEVICE = click.option("--device", default="cpu", show_default=True, help="The torch device, such as cuda.")
LEVEL = click.option(
    "--level", type=click.FloatRange(0, 1, True, True), default=0.9, show_default=True, help="Of the bands."
)
SEED = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="The same seed gives the same result.",
)

_COLUMNS = "by name or 0-based position. Repeat the option, or separate several by commas."
_FOUND = "  [default: found from the file]"
_READING = ("time", "dt", "resample", "dayfirst", "sheet", "separator", "decimal", "encoding")


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `gb.read`."""
    options = [
        click.option("--u", multiple=True, metavar="COLUMNS", help=f"Inputs, {_COLUMNS}"),
        click.option("--y", multiple=True, metavar="COLUMNS", help="Outputs, likewise."),
        click.option("--time", metavar="COLUMN", help=f"The time column.{_FOUND}"),
        click.option("--no-time", is_flag=True, help="Take the rows as evenly spaced, whatever their times."),
        click.option("--dt", type=float, help=f"Time between samples.{_FOUND}"),
        click.option("--resample", is_flag=True, help="Interpolate uneven or repeated times to even steps."),
        click.option("--dayfirst/--monthfirst", default=None, help=f"How to read 01/02/2024.{_FOUND}"),
        click.option("--sheet", help="A workbook's sheet.  [default: the one with these columns]"),
        click.option("--separator", help=f"The character between cells.{_FOUND}"),
        click.option("--decimal", type=click.Choice(".,"), help=f"The decimal mark.{_FOUND}"),
        click.option("--encoding", default="utf-8-sig", help="The text encoding.  [default: UTF-8]"),
        DEVICE,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def columns(options: Sequence[str]) -> list[str]:
    r"""Split at commas; ``\,`` is a comma inside a name."""
    return [
        name.replace(r"\,", ",").strip()
        for option in options
        for name in re.split(r"(?<!\\),", option)
        if name
    ]


def reading(options: dict[str, Any]) -> dict[str, Any]:
    """Take the arguments of `gb.read` out of a command's `options`."""
    taken = {name: options.pop(name) for name in _READING}
    taken |= {name: columns(options.pop(name)) for name in ("u", "y")}
    return taken | ({"time": False} if options.pop("no_time") else {})


def experiments(files: Sequence[str], options: dict[str, Any]) -> list[Record]:
    """Read the files, taking the options for that out of `options`."""
    if not (arguments := reading(options))["y"]:
        raise click.UsageError("name the output columns with --y")
    return [_read(file, arguments) for file in files]


def read_for(model: Model, file: str, arguments: dict[str, Any]) -> Record:
    """Read a file's columns as the model's channels, in the model's order."""
    own = {"u": arguments["u"] or model.u_names, "y": arguments["y"] or model.y_names}
    try:
        data = _read(file, arguments | own)
    except MissingColumnError as error:
        if arguments["y"] or model.needs_outputs:
            raise ValueError(
                f"{error}. A run needs inputs and past outputs; for other names, give --u and --y"
            ) from error
        data = _read(file, arguments | own | {"y": None})  # without feedback no output is needed
    for option, found, names in (("--u", data.u_names, model.u_names), ("--y", data.y_names, model.y_names)):
        if found and len(found) != len(names):
            raise ValueError(f"{option} names {len(found)} column(s), but the model has {list(names)}")
    return gb.Record(
        data.u,
        data.y,
        dt=data.dt,
        u_names=model.u_names,
        y_names=model.y_names[: len(data.y_names)],
        is_timed=data.is_timed,
    )


def _read(file: str, arguments: dict[str, Any]) -> Record:
    """Read a file, and word the remedies in its errors as options."""
    try:
        return gb.read(file, **arguments)
    except ValueError as error:
        message = str(error).replace("time=False", "--no-time").replace("dayfirst=False", "--monthfirst")
        raise type(error)(
            re.sub(rf"(?<= )({'|'.join(_READING)})=(True)?(?=(')?)", _as_option, message)
        ) from None


def _as_option(found: re.Match[str]) -> str:
    return f"--{found[1]}" + " " * bool(found[3])
