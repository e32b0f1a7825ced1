"""Kernels that name signals: ``RBF("u") + Linear("y")``."""

from .lagged import Decay, Hammerstein
from .matrix import Coregional, PerOutput
from .scalar import RBF, Constant, Linear, Matern, Polynomial, Volterra
from .spec import Kernel, Product, Sum
from .text import parse
from .user import Custom, Features, RankOne

__all__ = [
    "RBF",
    "Constant",
    "Coregional",
    "Custom",
    "Decay",
    "Features",
    "Hammerstein",
    "Kernel",
    "Linear",
    "Matern",
    "PerOutput",
    "Polynomial",
    "Product",
    "RankOne",
    "Sum",
    "Volterra",
    "parse",
]
