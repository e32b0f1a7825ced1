"""`validate`: how far a model can be trusted on data that it has not seen."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..data.channels import Experiments, experiments
from ..data.record import Record
from ..data.spikes import without_spikes
from ..data.stretches import stretches
from ..dynamics.model import Model, usual_paths
from ..dynamics.prediction import Prediction, check_level
from ..dynamics.scores import Scores
from ..errors import DivergenceWarning, ExtrapolationWarning, whole_number
from ..files import FilePath
from .baseline import best_linear, bridged, free_run
from .correlations import Correlation, input_correlation, whiteness
from .verdict import Verdict, verdict_on

if TYPE_CHECKING:
    import pandas as pd

_USUAL_PAST, _LEAST_ROWS = 50, 10


class Outside(NamedTuple):
    """The rows ``test[first:end]``, in which a `channel` is beyond its training range."""

    channel: str
    first: int
    end: int


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """A model's results on a test record. Printing it gives the table and the verdict.

    Attributes
    ----------
    runs, scores, linear_scores : dict
        The predictions of ``test[start:]``, their scores, and the best linear model's, by "one step",
        "k steps" and "free run". `linear_scores` is empty if no linear model could be fitted.
    whiteness, input_correlations : lists of Correlation
        Of the one-step errors.
    outside : list of Outside
    train : list of Records
        What the linear model was fitted to; empty if that was the test record itself.
    """

    model: Model
    test: Record
    train: list[Record]
    start: int
    runs: dict[str, Prediction]
    scores: dict[str, Scores]
    linear_scores: dict[str, Scores]
    whiteness: list[Correlation]
    input_correlations: list[Correlation]
    outside: list[Outside]

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """For each output, a `grade` of "good", "fair", "poor" or "untested", and `findings` in words."""
        return [verdict_on(self, output) for output in range(len(self.model.y_names))]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each output and kind of prediction. Fits are in percent."""
        import pandas as pd

        return pd.DataFrame(self._rows())

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and verdicts as plain data."""

        def tests(found: list[Correlation]) -> list[dict[str, Any]]:
            return [{"output": each.output, "with": each.source, "p_value": each.p_value} for each in found]

        return {
            "verdicts": [each._asdict() for each in self.verdicts],
            "scores": self._rows(),
            "start": self.start,
            "linear_fitted_to": "train" if self.train else "test",
            "whiteness": tests(self.whiteness),
            "input_correlations": tests(self.input_correlations),
            "outside": [each._asdict() for each in self.outside],
        }

    def to_html(self, path: FilePath, *, title: str = "Model validation") -> None:
        """Write one self-contained page, with the verdict, the plots and each input's contribution."""
        from .page import write_page

        write_page(self, path, title)

    def __repr__(self) -> str:
        table = self.table.to_string(index=False, na_rep="", float_format="{:.4g}".format)
        return "\n\n".join([table, *map(str, self.verdicts)])

    def _rows(self) -> list[dict[str, Any]]:
        return [
            own.row(i)
            | {"prediction": label}
            | {"linear_fit": self.linear_scores[label].fit[i] if self.linear_scores else np.nan}
            for i in range(len(self.model.y_names))
            for label, own in self.scores.items()
        ]


def validate(
    model: Model,
    test: Record,
    *,
    train: Experiments | None = None,
    steps: int = 10,
    past: int | None = None,
    level: float = 0.9,
    seed: int = 0,
) -> Validation:
    """Score a model one step ahead, `steps` ahead and in free run, and test its bands and its errors.

    Parameters
    ----------
    model : Model
    test : Record
        Data that the model was not fitted to.
    train : Record or list of Records, optional
        The data to fit the best linear model to. Without them it is fitted to `test`, which flatters it.
    steps : int
    past : int, optional
        Rows that only start the runs: by default 50, or a tenth of a short record, or what the model needs.
    level : float
        The probability of the bands.
    seed : int

    Examples
    --------
    >>> import gpbeh as gb
    >>> train, test = gb.examples.valve(600).split(0.7)
    >>> gb.validate(gb.identify(train), test, train=train).verdicts[0].grade
    'good'
    """
    if not isinstance(model, Model):
        raise ValueError(f"validate takes a model and then a Record; got {type(model).__name__} first")
    check_level(level)
    test, records = _as_the_model_s(model, test), [] if train is None else experiments(train)
    (test,) = without_spikes([test])
    records, data = [_as_the_model_s(model, record) for record in records], bridged(test)
    usual = max(model.first_row(len(data)), min(_USUAL_PAST, len(data) // 10), 1)
    start = usual if past is None else whole_number("past", past, model.history)
    if (measured := int((~np.isnan(data.y[start:])).any(axis=1).sum())) < _LEAST_ROWS:
        raise ValueError(
            f"test has {measured} measured row(s) after the first {start}; give {_LEAST_ROWS} or more"
        )
    linear = best_linear(records or [test], start)
    with warnings.catch_warnings():
        for kind in (ExtrapolationWarning, DivergenceWarning):  # the verdict tells of both
            warnings.simplefilter("ignore", kind)
        runs = _runs(model, data, start, whole_number("steps", steps, 1), None, seed)
        rivals = _runs(linear, data, start, steps, 0, seed) if linear else {}
    errors = (data.y[start:] - runs["one step"].mean).T
    low, high = model.channels.limits(model._input_margin)
    beyond = ((test.signals < low) | (test.signals > high)).T
    return Validation(
        *(model, test, records, start, runs),
        {label: run.score(data, level=level) for label, run in runs.items()},
        {label: run.score(data.y[start:] + 0 * runs[label].mean) for label, run in rivals.items()},
        [whiteness(*pair) for pair in zip(test.y_names, errors, strict=True)],
        [
            input_correlation(*pair, *source)
            for pair in zip(test.y_names, errors, strict=True)
            for source in zip(test.u_names, data.u[start:].T, strict=True)
        ],
        [
            Outside(name, *rows)
            for name, own in zip(test.names, beyond, strict=True)
            for rows in np.transpose(stretches(own)).tolist()
        ],
    )


def _as_the_model_s(model: Model, data: Record) -> Record:
    u, y = np.hsplit(model.channels.align(data), [len(model.u_names)])
    return Record(u, y, dt=model.dt, u_names=model.u_names, y_names=model.y_names)


def _runs(
    model: Model, data: Record, start: int, steps: int, paths: int | None, seed: int
) -> dict[str, Prediction]:
    rows, runs = len(data) - start, []
    for each in sorted({1, steps}):
        # Each row has its own run, and a score over many of them needs few paths.
        cells = min(each, rows) * max(rows - each + 1, 1) * len(model.y_names)
        count = usual_paths(cells) if paths is None else paths
        runs.append(model.predict(data, each, start=start, paths=count, seed=seed))
    return {run.label: run for run in (*runs, free_run(model, data, start, paths, seed))}
