"""Making figures and writing them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from ...files import FilePath, replacing, writable

_LISTED = ContextVar("listed", default=True)


def new_figure(width: float, height: float, path: FilePath | None) -> Figure:
    """Return a figure, which pyplot knows of only if it is not for a file."""
    is_listed = path is None and _LISTED.get()
    return (plt.figure if is_listed else Figure)(figsize=(width, height), layout="constrained")


@contextmanager
def unlisted() -> Iterator[None]:
    """Keep the figures made in this block from pyplot."""
    token = _LISTED.set(False)
    try:
        yield
    finally:
        _LISTED.reset(token)


def panels(count: int, path: FilePath | None, **shared: Any) -> tuple[Figure, list[Axes]]:
    """Return a figure with so many panels, up to three in a row, or four where that leaves fewer empty."""
    columns = min(count, 4 if -count % 4 < -count % 3 else 3)
    rows = -(-count // columns)
    figure = new_figure(1.5 + 3.2 * columns, 0.9 + 2.6 * rows, path)
    grid = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for axes in grid[count:]:
        axes.remove()
    return figure, list(grid[:count])


def written(figure: Figure, path: FilePath | None) -> Figure:
    """Return the figure, after writing it if there is a `path`."""
    if path is not None:
        kind = picture_format(path)
        with replacing(path) as stream:
            figure.savefig(stream, format=kind, dpi=130)
    return figure


def picture_format(path: FilePath) -> str:
    """Return the format that a file's ending asks for, or say why no picture can be written there."""
    kind = Path(path).suffix[1:].lower()
    writable(path)
    if kind not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"cannot write a picture to {path}; end its name in .png, .svg or .pdf")
    return kind
