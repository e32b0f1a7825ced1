"""Reading a Record from a file: choosing its channels and their time, whatever the file's format."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from ..errors import whole_number
from ..files import FilePath
from .formats.opening import UTF_8, open_table
from .formats.table import Table
from .names import Column, matches, positions_of
from .record import Array, Record, check_step, default_names, holding, like
from .time.dates import readings
from .time.finding import GUESS, TIME, Clock, clocks_of, names_its_unit, stated_step, with_its_date
from .time.grid import on_grid

Columns = Column | Sequence[Column] | None


def read(
    path: FilePath,
    *,
    u: Columns = None,
    y: Columns = None,
    time: Column | Literal[False] | None = None,
    dt: float | None = None,
    resample: bool = False,
    dayfirst: bool | None = None,
    sheet: str | None = None,
    encoding: str = UTF_8,
    separator: str | None = None,
    decimal: str | None = None,
) -> Record:
    r"""Read one experiment from delimited text, or from an .xlsx, .mat, .npz or Parquet file.

    Titles, comments, a row of units and blank lines are passed over. Empty cells, words such as ``n/a``, and
    samples that the time column skips become gaps.

    Parameters
    ----------
    path : str or path
        Its ending tells the format.
    u, y : str, int, list of them or None
        Input and output columns or variables, by name or by 0-based position among all columns. Names match
        exactly, or else ignoring letter case, spaces and a unit in brackets.
    time : str, int or False, optional
        The time column, by default found from its name or its dates. False takes the rows as evenly spaced.
    dt : float, optional
        Time between samples. By default that of the time column, in its own unit or in seconds for dates.
    resample : bool
        Interpolate uneven or repeated times to even steps of `dt`, instead of refusing them.
    dayfirst : bool, optional
        Whether 01/02/2024 is in February, where the times themselves leave that open.
    sheet : str, optional
        A workbook's sheet; by default the only one with these columns.
    encoding : str
        The text encoding, such as ``"cp1252"`` or ``"utf-16"``.
    separator : str, optional
        The character between cells; ``" "`` is any run of spaces and tabs. By default found from the file.
    decimal : {".", ","}, optional
        The decimal mark, by default found from the file. Giving it also allows thousands marks.

    Returns
    -------
    Record
        Channels are named as in `u` and `y`. Those chosen by position take the header's name, or else
        ``u1, …, y1, …``.

    Raises
    ------
    ValueError
        If the file is damaged or can be read in two ways. The message gives the place and the remedy.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "tank.csv")
    ...     _ = path.write_text("time;pump;level\n0;1;0,25\n0,1;1;0,5\n0,3;0;0,4\n")
    ...     data = read(path, u="pump", y=2)
    >>> data
    Record(4 samples, dt=0.1, u=[pump], y=[level])
    >>> data.y.tolist()
    [[0.25], [0.5], [nan], [0.4]]
    """
    inputs, outputs = _listed("u", u), _listed("y", y)
    if not inputs + outputs:
        raise ValueError("choose the columns to read: give u, y or both, by name or by 0-based position")
    if dt is not None:
        check_step(dt)
    try:
        table = open_table(
            Path(path), inputs + outputs, encoding=encoding, separator=separator, decimal=decimal, sheet=sheet
        )
        sides = [_channels(side, table.names) for side in (inputs, outputs)]
        names, positions = zip(*sides[0], *sides[1], strict=True)
        for name, position in zip(names, positions, strict=True):
            if positions.count(position) > 1:
                raise ValueError(f"column {name or position!r} is chosen twice; give it once, in u or in y")
        clocks, sureness = _clocks(table, positions, time)
        values, step = _samples(table, positions, clocks, sureness, dt, resample, dayfirst)
    except ValueError as error:
        raise type(error)(f"{path}: {error}") from None
    m = len(sides[0])
    defaults = default_names("u", m) + default_names("y", len(sides[1]))
    unique = [name if name and names.count(name) == 1 else defaults[i] for i, name in enumerate(names)]
    empty = values[:0, :m], values[:0, m:]
    named = Record(*empty, dt=step or 1.0, u_names=unique[:m], y_names=unique[m:], is_timed=bool(step))
    # Rows that a clock has reversed or averaged need a copy and a check.
    return like(named, values, named.dt) if clocks else holding(named, values)


def _listed(side: str, columns: Columns) -> list[Column]:
    if columns is None or (isinstance(columns, str) and not columns):
        return []
    several = columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    return [str(c) if isinstance(c, str) else whole_number(f"a position in {side}", c) for c in several]


def _channels(columns: Sequence[Column], names: Sequence[str]) -> list[tuple[str, int]]:
    """Return the name and position of each channel that these columns give."""
    return [
        (str(column) if matches(column, names) else names[position], position)
        for column in columns
        for position in positions_of(column, names)
    ]


def _clocks(
    table: Table, positions: Sequence[int], time: Column | Literal[False] | None
) -> tuple[list[Clock], int]:
    if time is None:
        return clocks_of(table, positions)
    chosen = [] if time is False else _channels(_listed("time", time), table.names)
    return [with_its_date(table, position) for _, position in chosen], TIME


def _samples(
    table: Table,
    positions: Sequence[int],
    clocks: list[Clock],
    sureness: int,
    dt: float | None,
    resample: bool,
    dayfirst: bool | None,
) -> tuple[Array, float | None]:
    """Return the columns at even steps, and that step if the file tells it."""
    values, stamps = table.columns(positions, [position for clock in clocks for position in clock])
    if np.isnan(values[-1]).all():  # the shorter of two experiments side by side ends here
        values = values[: len(values) - np.isnan(values[::-1]).all(axis=1).argmin()]
    if not clocks:
        if resample:
            raise ValueError("resampling needs a time column; name it with time=")
        return values, dt or stated_step(table)
    columns = (each[: len(values)] for each in stamps)
    times, *others = (readings([next(columns) for _ in clock], dayfirst, table.place) for clock in clocks)
    if not all(np.array_equal(times[0], other[0], equal_nan=True) for other in others):
        raise ValueError(
            f"the channels have different time columns, at positions {[clock[-1] for clock in clocks]}; "
            "choose one with time=, or read the channels apart"
        )
    values, step = on_grid(values, times, dt, resample, table.place)
    if dt or (sureness > GUESS and (step != 1 or stamps[0].dtype != float)):
        return values, step
    stated = stated_step(table)
    if sureness == GUESS:  # steps of 1 are then a count
        return values, stated or (None if step == 1 else step)
    if stated not in (None, step) and not names_its_unit(table.names[clocks[0][-1]]):
        raise ValueError(f"its times rise by 1, but it states a sample time of {stated:g}; give dt=")
    return values, step
