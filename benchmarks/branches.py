"""Plants of two branches whose own outputs are known, from the NObSP paper.

That is "Retrieving interpretability to support vector machine regression models in dynamic system
identification". Each function returns a Record, and the branches' outputs as ``(time, 2)``.
"""

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

import gpbeh as gb

FIRST = [0.0089, -0.0045, -0.0045, 0.0089], [1, -2.5641, 2.2185, -0.6456]
SECOND = [0.0047, -0.0142, -0.0142, 0.0047], [1, -2.458, 2.262, -0.7654]
AMPLITUDE = 15.0
COLOURED_GAINS = {"wiener": (3000, 29), "hammerstein": (1100, 21)}


def correlated(random, rows, correlation):
    """Return two standard normal columns."""
    first, other = random.standard_normal((2, rows))
    return np.column_stack([first, correlation * first + (1 - correlation**2) ** 0.5 * other])


def static(random, rows=500, correlation=0.8, snr=20.0):
    x = 4 * ndtr(correlated(random, rows, correlation)) - 2
    return _measured(random, x, np.column_stack([x[:, 0] ** 2, np.exp(x[:, 1])]), snr)


def dynamic(random, structure, inputs="prbs", rows=900, snr=20.0, gains=(1.0, 1.0)):
    """`inputs` are the paper's bits and sine, or "coloured": AR(0.9) of unit variance, correlated by 0.8.

    Coloured inputs come with gains that give each branch about unit variance. `gains` multiply those.
    """
    if inputs == "prbs":
        bits = random.choice([-1.0, 1.0], 100)[np.arange(rows) * 100 // rows]
        u = AMPLITUDE * np.column_stack([bits, np.sin(21 * np.pi * np.linspace(0, 1, rows))])
    else:
        u = lfilter([0.19**0.5], [1, -0.9], correlated(random, rows + 100, 0.8), axis=0)[100:]
        gains = np.multiply(gains, COLOURED_GAINS[structure])

    def ripple(z):
        return z**2 * np.sinc(z)

    if structure == "wiener":
        parts = 1.5e-4 * lfilter(*FIRST, u[:, 0]) ** 3, 0.5 * ripple(lfilter(*SECOND, u[:, 1]))
    else:
        parts = 3e-4 * lfilter(*FIRST, u[:, 0] ** 3), 0.75 * lfilter(*SECOND, ripple(u[:, 1]))
    return _measured(random, u, np.column_stack(parts) * gains, snr)


def _measured(random, u, parts, snr):
    y = parts.sum(axis=1)
    return gb.Record(u, y + y.std() * 10 ** (-snr / 20) * random.standard_normal(len(y))), parts
