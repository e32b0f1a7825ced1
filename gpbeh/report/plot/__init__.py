"""Plots of results. Each function returns its matplotlib Figure.

With `path=` it writes the picture there, in the format of its ending, instead of keeping it open in pyplot.
"""

from .checks import ranges, residuals
from .figures import picture_format
from .parts import calibration, contributions, effects
from .posteriors import comparison, relevance
from .responses import response
from .runs import prediction
from .systems import nonlinearity, poles, singular_values, system

__all__ = [
    "calibration",
    "comparison",
    "contributions",
    "effects",
    "nonlinearity",
    "picture_format",
    "poles",
    "prediction",
    "ranges",
    "relevance",
    "residuals",
    "response",
    "singular_values",
    "system",
]
