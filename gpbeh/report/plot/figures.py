"""Making figures and writing them."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from ...files import FilePath, replacing, writable


def new_figure(width: float, height: float, path: FilePath | None) -> Figure:
    """Return a figure, which pyplot knows of only if it is not for a file."""
    return (plt.figure if path is None else Figure)(figsize=(width, height), layout="constrained")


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
