"""A validation as one HTML page, with its pictures inside it."""

import base64
import io
import warnings
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from .. import __version__
from ..control.responses import step_response
from ..files import FilePath, replacing, writable
from ..methods.decomposition.decompose import decompose
from . import plot
from .baseline import bridged
from .plot.figures import unlisted
from .validation import Validation
from .verdict import SIGNIFICANT


def write_page(found: Validation, path: FilePath, title: str) -> None:
    """Write the page. Every name in it is escaped, and it can load nothing from outside."""
    writable(path)
    model, test, level = found.model, found.test, found.scores["free run"].level

    def contributions() -> list[Figure]:
        parts = decompose(model, found.train or bridged(test))
        parts = parts.apply(bridged(test)) if found.train else parts
        return [plot.contributions(parts, output=name) for name in model.y_names]

    with unlisted():
        pictures = {
            "run": _drawn(lambda: [plot.prediction(found.runs["free run"], test, level=level)]),
            "inputs": _drawn(lambda: [plot.ranges(found)]),
            "errors": _drawn(lambda: [plot.residuals(found)]),
            "parts": _drawn(contributions),
            "step": _drawn(lambda: [plot.response(step_response(model), level=level)]),
        }
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["shown"] = lambda value, form: "" if value != value else format(value, form)
    page = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        found=found,
        facts=found.to_dict(),
        pictures=pictures,
        title=title,
        level=level,
        version=__version__,
        significant=SIGNIFICANT,
    )
    with replacing(path) as stream:
        stream.write(page.encode())


def _drawn(draw: Callable[[], list[Figure]]) -> dict[str, Any]:
    """Return pictures as base64, with the warnings that came with them or the reason why there are none."""
    images = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            for figure in draw():
                figure.savefig(stream := io.BytesIO(), format="png", dpi=130)
                images.append(
                    (base64.b64encode(stream.getvalue()).decode(), round(96 * figure.get_figwidth()))
                )
        except ValueError as error:
            return {"images": [], "notes": [f"Not drawn: {error}."]}
    own = (str(each.message) for each in caught if each.category.__module__.startswith("gpbeh"))
    return {"images": images, "notes": [f"Note: {message}." for message in dict.fromkeys(own)]}
