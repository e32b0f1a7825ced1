"""Progress bars for long work."""

import multiprocessing
import sys
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 1.0


def progress(label: str, unit: str, total: int | None = None) -> Any:
    """Return a bar that shows after a second, and only on a terminal or in a notebook."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    watched = is_notebook or (sys.stderr is not None and sys.stderr.isatty())
    watched = watched and multiprocessing.parent_process() is None  # workers would garble it
    return tqdm(
        desc=label, unit=f" {unit}", total=total, delay=QUIET_SECONDS, leave=False, disable=not watched
    )
