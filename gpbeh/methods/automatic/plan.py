"""How much is tried. It depends on sizes alone, never on the clock, so that a seed fixes the model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...data.channels import Channels
from ...data.lags import Lags, Layout
from ...errors import one_of
from ...memory import require_memory

EFFORTS = ("quick", "standard", "thorough")
LONG = 10_000

_MOST_REGRESSORS = 40
_SIGNAL_COPIES, _LAST_FITS = 6, 200


@dataclass(frozen=True)
class Plan:
    """The sizes of a search.

    Attributes
    ----------
    folds, blocks : int
        So many of so many blocks are held out in turn.
    spare : int
        More folds, for when the held-out errors are so slow that a block is only a few samples of them.
    rows : int
        The most rows that a candidate is fitted to before it is kept.
    parents, guesses : int
        Linear models that nonlinear ones start from, and projections tried on each.
    has_largest_parent : bool
        Whether the highest order is a parent too. A curve can need states that no linear model gains by.
    centres, knots, weights : int
        Centres of a kernel on many columns and on one, and the most weights of a full-state GP.
    stages, iterations : int
        The most stages of a candidate, and steps in each.
    generations, patience : int
        The most and the fewest rounds in which projected models grow.
    kept : int
        The picks that make each fold's team.
    integrators : int
        How many the plant seems to have.
    """

    folds: int = 4
    blocks: int = 4
    spare: int = 0
    rows: int = 12_000
    parents: int = 3
    guesses: int = 5
    has_largest_parent: bool = False
    centres: int = 50
    knots: int = 32
    weights: int = 300
    stages: int = 7
    iterations: int = 10
    generations: int = 2
    patience: int = 0
    kept: int = 4
    lags: tuple[int, ...] = (2, 4, 8)
    integrators: int = 0

    @classmethod
    def of(cls, effort: str, rows: int, outputs: int) -> Plan:
        """Return the plan for so many rows and outputs."""
        one_of("effort", effort, EFFORTS)
        plan = cls()
        if rows > LONG:
            plan = replace(
                plan,
                folds=1,
                blocks=5,
                spare=1,
                guesses=8,
                has_largest_parent=outputs <= 2,
                centres=80,
                knots=48,
                weights=400,
                generations=6,
                patience=1,
                iterations=15,
                stages=8,
                kept=5,
            )
        elif rows > 2500:
            # These rows can carry a high order, and poor linear fits do not tell which order that is.
            plan = replace(plan, folds=2, parents=6)
        if outputs > 2:  # a step costs about the cube of their number
            plan = replace(
                plan,
                rows=3 * plan.rows // outputs,
                parents=2,
                guesses=3,
                generations=1,
                stages=5,
                iterations=7,
            )
        if effort == "quick":
            return replace(
                plan,
                folds=-(-plan.folds // 2),
                spare=0,
                rows=4000,
                parents=2,
                guesses=3,
                generations=plan.generations // 3,
                stages=5,
                iterations=7,
                kept=3,
                lags=(2, 5),
            )
        if effort == "thorough":
            return replace(
                plan,
                folds=min(2 * plan.folds, plan.blocks),
                rows=25_000,
                parents=max(plan.parents, 5),
                guesses=2 * plan.guesses,
                generations=2 * plan.generations,
                patience=2,
                stages=10,
                iterations=20,
                kept=6,
                lags=(1, 2, 3, 5, 8, 12),
            )
        return plan

    def require_room(self, rows: int, inputs: int, outputs: int, lag: int) -> None:
        """Refuse a search that memory cannot hold. The lagged signals and the last fits take every row."""
        require_memory(
            rows * (_SIGNAL_COPIES * max(sum(self.lags), lag) * (inputs + outputs) + _LAST_FITS * outputs),
            f"a simulation-error fit of {rows} rows",
            "use fewer rows, or give lag= alone for a one-step GP-NARX model, which takes any number",
        )

    def orders(self, outputs: int) -> list[int]:
        """Return the orders of the linear models."""
        return [1, 2, 3, 4, 6, 8] + [12] * (outputs > 2 and self.parents > 3)

    def layouts(self, channels: Channels, delays: list[int]) -> Iterator[tuple[int, Layout]]:
        """Yield the NARX lags that are not too wide for these channels."""
        lags = [lag for lag in self.lags if lag * len(channels.names) <= _MOST_REGRESSORS]
        for lag in lags if len(lags) > 1 else sorted({1, *lags}):
            yield lag, Lags(lag, lag, delay=delays).layout(channels.u_names, channels.y_names)
