"""Refusing, before it starts, a job that memory cannot hold."""

from contextlib import suppress
from pathlib import Path

import psutil

_UNCHECKED_CELLS = 1 << 23
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def size_of(cells: float) -> str:
    """Return the memory that so many float64 numbers take, in words."""
    return f"{cells / 2**27:,.1f} GiB"


def require_memory(cells: float, job: str, remedy: str) -> None:
    """Refuse a `job` that holds about so many numbers at once, if the machine has less free."""
    if cells > _UNCHECKED_CELLS and cells > (free := _free_bytes() / 8):
        raise ValueError(f"{job} would need about {size_of(cells)}, and {size_of(free)} is free; {remedy}")


def _free_bytes() -> float:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit, which psutil does not see
        free = min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return float(max(free, 0))
