"""Reading a Record from a file: choosing and naming its channels, whatever the file's format."""

import unicodedata
from collections.abc import Iterable, Sequence

from ..errors import MissingColumnError, whole_number
from ..files import FilePath
from .delimited import DelimitedText
from .record import Record, default_names

Column = str | int
Columns = Column | Sequence[Column] | None


def read(
    path: FilePath,
    *,
    u: Columns = None,
    y: Columns = None,
    dt: float = 1.0,
    encoding: str = "utf-8-sig",
    separator: str | None = None,
    decimal: str | None = None,
) -> Record:
    r"""Read one experiment from a CSV or other delimited text file.

    Titles, comments, a row of units and blank lines are passed over. Empty cells and words such as ``NaN``
    or ``n/a`` become gaps.

    Parameters
    ----------
    path : str or path
        The file, with one row per sample.
    u, y : str, int, list of them or None
        Input and output columns, by name or by 0-based position among all columns. A string of digits that
        is no column's name is a position. Names match exactly, or else ignoring letter case.
    dt : float
        Time between samples.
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
    ...     _ = path.write_text("time;pump;level\n0;1;0,25\n0,1;1;0,5\n")
    ...     data = read(path, u="pump", y=2, dt=0.1)
    >>> data
    Record(2 samples, dt=0.1, u=[pump], y=[level])
    >>> data.y.tolist()
    [[0.25], [0.5]]
    """
    inputs, outputs = _listed("u", u), _listed("y", y)
    wanted = inputs + outputs
    if not wanted:
        raise ValueError("choose the columns to read: give u, y or both, by name or by 0-based position")
    try:
        table = DelimitedText(
            path,
            encoding=encoding,
            separator=separator,
            decimal=decimal,
            mentions=lambda cells: sum(bool(_matches(name, cells)) for name in wanted if _is_name(name)),
            only_first=all(column in (0, "0") for column in wanted),
        )
        positions = [_position(column, table.names) for column in wanted]
        for column, position in zip(wanted, positions, strict=True):
            if positions.count(position) > 1:
                raise ValueError(f"column {column!r} is chosen twice; give it once, in u or in y")
        values = table.numbers(positions)
    except ValueError as error:
        raise type(error)(f"{path}: {error}") from None
    names = [
        column if isinstance(column, str) and _matches(column, table.names) else table.names[position]
        for column, position in zip(wanted, positions, strict=True)
    ]
    m = len(inputs)
    defaults = default_names("u", m) + default_names("y", len(outputs))
    names = [name if name and names.count(name) == 1 else defaults[i] for i, name in enumerate(names)]
    return Record(values[:, :m], values[:, m:], dt=dt, u_names=names[:m], y_names=names[m:])


def _listed(side: str, columns: Columns) -> list[Column]:
    if columns is None or (isinstance(columns, str) and not columns):
        return []
    several = columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    return [str(c) if isinstance(c, str) else whole_number(f"a position in {side}", c) for c in several]


def _is_name(column: Column) -> bool:
    return isinstance(column, str) and not column.strip().isdecimal()


def _folded(name: str) -> str:
    # macOS and Windows spell accented letters with different code points.
    return unicodedata.normalize("NFC", name).strip().casefold()


def _matches(column: Column, names: Sequence[str]) -> list[int]:
    """Return the positions of the columns that `column` names."""
    if not isinstance(column, str) or not column.strip():
        return []
    exact = [i for i, name in enumerate(names) if name == column]
    return exact or [i for i, name in enumerate(names) if _folded(name) == _folded(column)]


def _position(column: Column, names: Sequence[str]) -> int:
    found = _matches(column, names)
    if len(found) > 1:
        raise ValueError(f"{column!r} names the columns at positions {found}; choose one by position")
    if found:
        return found[0]
    if not _is_name(column) and int(column) < len(names):
        return int(column)
    if not any(names):
        raise MissingColumnError(
            f"no column {column!r}: the file has no header; choose by position, from 0 to {len(names) - 1}"
        )
    listing = ", ".join(f"{i}: {name!r}" for i, name in enumerate(names))
    raise MissingColumnError(f"no column {column!r}; the columns are {listing}")
