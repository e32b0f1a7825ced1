"""A validation in plain words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from .validation import Validation

SIGNIFICANT = 0.01

_GOOD_FIT, _FAIR_FIT, _NARROW = 80.0, 50.0, 0.15
_CLEARLY, _NOTABLE = 0.9, 0.1  # a ratio of errors, and a correlation
_STILL = 0.03  # of the training range
_EXACT = 99.9999  # a fit whose errors are rounding
_HEADLINES = {
    "good": "the model simulates it well",
    "fair": "the model is usable, with care",
    "poor": "do not rely on the model's simulation",
    "untested": "this record cannot judge the model",
}


class Verdict(NamedTuple):
    """A `grade` for an `output`, a `headline` that says what it means, and the `findings` behind it."""

    output: str
    grade: str
    headline: str
    findings: list[str]

    def __str__(self) -> str:
        return "\n  ".join([f"{self.output}: {self.grade}; {self.headline}.", *self.findings])


def verdict_on(found: Validation, output: int) -> Verdict:
    """Judge one output by its free run and its band."""
    name, free = found.model.y_names[output], found.scores["free run"]
    fit, coverage = free.fit[output], free.coverage[output]
    if any(np.array_equal(each.signals, found.test.signals, equal_nan=True) for each in found.train):
        why = f"The test is the training data, which the model fits to {fit:.1f}%. Validate on other data."
        return Verdict(name, "untested", _HEADLINES["untested"], [why])
    if np.isnan(fit):
        return Verdict(
            name, "untested", _HEADLINES["untested"], ["The output never moves, or was not measured."]
        )
    channels, measured = found.model.channels, found.test.y[found.start :, output]
    span = (channels.high - channels.low)[channels.outputs][output]
    if fit < _GOOD_FIT and max(np.nanstd(measured), free.rmse[output]) < _STILL * span:
        why = f"The output hardly moves. The RMSE is {free.rmse[output]:.3g}, on a range of {span:.3g}."
        return Verdict(name, "untested", _HEADLINES["untested"], [why])
    is_narrow, is_useless = coverage < free.level - _NARROW and fit < _EXACT, fit <= free.hold_fit[output]
    grade = "poor" if fit < _FAIR_FIT or is_useless else "fair" if fit < _GOOD_FIT or is_narrow else "good"
    findings = [
        "The free run diverges."
        if fit < -1000
        else f"Run free on the inputs alone, it fits {fit:.1f}%, with an RMSE of {free.rmse[output]:.3g}"
        + (": no better than holding the last measured value." if is_useless else "."),
        *_against_linear(found, output),
        f"Its {free.level:.0%} band covers {coverage:.0%} of the measurements"
        + (
            ", so it is too narrow."
            if is_narrow
            else ", so it is cautious."
            if coverage > 0.8 + free.level / 5
            else "."
        ),
        *(_on_errors(found, output) if fit < _EXACT else []),
        _on_range(found),
    ]
    return Verdict(name, grade, _HEADLINES[grade], findings)


def _against_linear(found: Validation, output: int) -> Iterator[str]:
    if not found.linear_scores:
        yield "No linear model could be fitted to compare with."
        return
    ours, theirs = found.scores["free run"].rmse[output], found.linear_scores["free run"].rmse[output]
    rival = "the best linear model" + (
        "" if found.train else " (fitted to this very record, which flatters it)"
    )
    if found.linear_scores["free run"].fit[output] < _EXACT and ours < _CLEARLY * theirs:
        yield f"Its error is {1 - ours / theirs:.0%} lower than that of {rival}."
    elif theirs < _CLEARLY * ours and found.scores["free run"].fit[output] < _EXACT:
        yield f"It is beaten by {rival}, whose RMSE is {theirs:.3g}."
    else:
        yield f"It does about as well as {rival}."


def _on_errors(found: Validation, output: int) -> Iterator[str]:
    white = found.whiteness[output]
    own = [each for each in found.input_correlations if each.output == white.output]
    failed = [each for each in (white, *own) if each.p_value < SIGNIFICANT]
    notable = [each for each in failed if np.abs(each.values).max() > _NOTABLE]
    if inputs := [each.source for each in notable if each is not white]:
        yield f"Its one-step errors still follow {', '.join(inputs)}, so part of that effect is missed."
    if white in notable:
        yield "Its one-step errors are not white: a disturbance or some dynamics are not modelled."
    if not notable:
        yield f"Its one-step errors are {'nearly ' * bool(failed)}white and unrelated to the inputs."
        if found.scores["one step"].rmse[output] > _CLEARLY * found.scores["free run"].rmse[output]:
            yield "The free run errs hardly more than one step does, so what is left is noise."


def _on_range(found: Validation) -> str:
    if not found.outside:
        return "The test stays within the range of the training data."
    marked = np.zeros(len(found.test), bool)
    for _, first, end in found.outside:
        marked[first:end] = True
    channels = ", ".join(dict.fromkeys(each.channel for each in found.outside))
    return (
        f"The test leaves the training range ({channels}) on {marked.sum()} of {len(marked)} rows, "
        f"first at row {marked.argmax()}; there the model extrapolates."
    )
