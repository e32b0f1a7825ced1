"""The border between NumPy at the surface and float64 torch inside."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor

Device = str | torch.device
CPU = torch.device("cpu")
EPSILON = float(np.finfo(np.float64).eps)

_CARD_CELLS = 1 << 24  # on fewer, starting an operation on a GPU costs more than running it


def usable_device(device: Device) -> torch.device:
    """Return the device, or say why float64 tensors cannot live there."""
    try:
        probe = torch.zeros(1, dtype=torch.float64, device=device)
        probe.cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0][:160]
        raise ValueError(f"device {str(device)!r} cannot be used ({reason}); pass device='cpu'") from error
    return probe.device


def tensor(values: Any, device: Device) -> Tensor:
    """Return `values` as a float64 tensor on `device`."""
    if isinstance(values, np.ndarray):
        values = np.require(values, None, ["C", "W"])  # torch takes no read-only or reversed arrays
    return torch.as_tensor(values, dtype=torch.float64, device=device)


def array(values: Tensor) -> NDArray[np.float64]:
    """Return a tensor's values as a NumPy array."""
    return values.detach().cpu().numpy()


def identity(size: int, like: Tensor) -> Tensor:
    """Return an identity matrix of the dtype and device of `like`."""
    return torch.eye(size, dtype=like.dtype, device=like.device)


def threads_for_torch() -> AbstractContextManager[Any]:
    """Hold NumPy's and SciPy's BLAS to one thread. Its idle threads spin, which halves torch's speed."""
    return _numpy_blas().limit(limits=1)


@contextmanager
def thread_pool(most: int = 64) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of as many threads as torch uses, or `most`. On Ctrl-C its waiting tasks are dropped."""
    pool = ThreadPoolExecutor(min(torch.get_num_threads(), most))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _numpy_blas() -> Any:
    return ThreadpoolController().select(prefix="libscipy_openblas")


def blocks(count: int, width: int, cells: int = 1 << 19, *, like: Tensor | None = None) -> list[slice]:
    """Cut `count` rows of `width` numbers into blocks of about `cells` numbers, which stay in the cache.

    They are larger if the work is on tensors `like` one on a GPU.
    """
    step = max((cells if like is None or like.is_cpu else _CARD_CELLS) // max(width, 1), 16)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
