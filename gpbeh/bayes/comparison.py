"""What `compare` returns."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..methods.mixture import Mixture
from ..methods.narx import Narx
from .candidates import Outcome
from .draws import MEMBERS, Draws

Key = tuple[str, Hashable]

_NEGLIGIBLE = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Kernels and lags, ranked by their posterior probability on the same rows."""

    outcomes: dict[Key, Outcome]
    priors: dict[Key, float]

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each kernel and lag, best first. Densities are of the standardised outputs.

        ``probability``, ``prior``
            Posterior and prior.
        ``log_evidence``, ``evidence_error``, ``estimator``, ``pareto_k``
            With its Monte Carlo standard error, how it was found, and the check of the importance weights.
        ``one_step_loo``
            Σ log p(row | the other rows). It flatters, as the output left out is in later regressors.
        ``leave_future_out``, ``free_run_nrmse``
            On the last quarter of each experiment, with hyperparameters from the rest: Σ log p(row | all
            earlier rows), and the free run's error in standard deviations of the output.
        ``rank``
            Only without noise: the dimension in which the data have their density.
        ``note``
            Why a candidate has no evidence.
        """
        table = pd.DataFrame([_row(key, each, self.priors[key]) for key, each in self.outcomes.items()])
        possible = table["log_evidence"].notna() & (table["prior"] > 0)
        possible &= ~(table["rank"] > table["rank"][possible].min())
        weights = softmax(table["log_evidence"][possible] + np.log(table["prior"][possible]))
        table.loc[possible, "probability"] = weights
        order = {"probability": False, "rank": True, "log_evidence": False}
        table = table.sort_values(list(order), ascending=list(order.values()), ignore_index=True)
        return table.drop(columns="rank") if table["rank"].isna().all() else table

    @property
    def by_kernel(self) -> pd.Series:
        """Each kernel's probability, summed over the lags, best first."""
        return self.table.groupby("kernel", sort=False)["probability"].sum().sort_values(ascending=False)

    @property
    def by_lag(self) -> pd.Series:
        """Each lag's probability, summed over the kernels, best first."""
        return self.table.groupby("lag", sort=False)["probability"].sum().sort_values(ascending=False)

    @property
    def best(self) -> Mixture:
        """The posterior predictive model of the most probable kernel and lag."""
        return self.draws().model

    def draws(self, kernel: str | None = None, lag: Hashable = None) -> Draws:
        """Return the hyperparameter draws of the most probable candidate with this `kernel` and `lag`."""
        for key in zip(self.table["kernel"], self.table["lag"], strict=True):
            if kernel in (None, key[0]) and lag in (None, key[1]):
                if (draws := self.outcomes[key].draws) is None:
                    raise ValueError(f"{key[0]} at lag {key[1]} has no draws: {self.outcomes[key].note}")
                return draws
        raise ValueError(
            f"no candidate has kernel {kernel!r} and lag {lag!r}; they are {list(self.outcomes)}"
        )

    def average(self) -> Mixture:
        """Return the Bayesian average of the candidates whose probability is 0.001 or more."""
        table = self.table[self.table["probability"] >= min(_NEGLIGIBLE, self.table["probability"][0])]
        members: list[Narx] = []
        weights, lines = [], []
        for kernel, lag, probability in table[["kernel", "lag", "probability"]].itertuples(index=False):
            members += (own := self.draws(kernel, lag).members(math.ceil(MEMBERS * probability)))
            weights += [probability / len(own)] * len(own)
            lines.append(f"{probability:6.1%}  {kernel}, lag {lag}")
        report = "\n  ".join([f"Mixture of {len(members)} posterior draws on {members[0].rows} rows", *lines])
        return Mixture(members[0].channels, tuple(members), np.array(weights) / sum(weights), report)

    def to_arviz(self) -> dict[str, Any]:
        """Return each candidate's draws by name, all on the same rows, as ``az.compare`` takes them."""
        return {
            f"{kernel}, lag {lag}": outcome.draws.to_arviz()
            for (kernel, lag), outcome in self.outcomes.items()
            if outcome.draws is not None and outcome.draws.values and outcome.draws.target.has_density
        }

    def __repr__(self) -> str:
        formats = {"probability": "{:.3f}", "evidence_error": "{:.2f}", "free_run_nrmse": "{:.3g}"}
        shown = self.table.drop(columns=["prior", "pareto_k", "note"]).to_string(
            index=False,
            formatters={name: text.format for name, text in formats.items()},
            float_format="{:.1f}".format,
            na_rep="",
        )
        marginals = (
            f"by {each.index.name}: " + ", ".join(f"{name} {value:.3f}" for name, value in each.items())
            for each in (self.by_kernel, self.by_lag)
        )
        notes = (
            f"{kernel}, lag {lag}: {each.note}" for (kernel, lag), each in self.outcomes.items() if each.note
        )
        return "\n".join([shown, *marginals, *notes])


def _row(key: Key, outcome: Outcome, prior: float) -> dict[str, Any]:
    found = None if outcome.draws is None else outcome.draws.evidence
    rank = None if outcome.draws is None else outcome.draws.target.rank
    return {
        "kernel": key[0],
        "lag": key[1],
        "probability": 0.0,
        "log_evidence": found.log_evidence if found else math.nan,
        "evidence_error": found.error if found else math.nan,
        "rank": math.nan if rank is None else rank,
        "one_step_loo": outcome.loo,
        "leave_future_out": outcome.future,
        "free_run_nrmse": outcome.free_run,
        "estimator": found.estimator if found else "",
        "pareto_k": found.pareto_k if found else math.nan,
        "prior": prior,
        "note": outcome.note,
    }
