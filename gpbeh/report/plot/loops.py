"""The nonlinearity inside a simulation-error model."""

from matplotlib.figure import Figure

from ...dynamics.loop.curves import curves_of
from ...dynamics.loop.ensemble import Ensemble
from ...files import FilePath
from .figures import new_figure


def loop_nonlinearity(model: Ensemble, level: float, path: FilePath | None) -> Figure:
    """Draw each function of the weightiest nonlinear member along the direction in which it bends most."""
    member = next((each for each in model.members if not each.observer.loop.bank.is_affine), None)
    if member is None:
        raise ValueError("this model is linear, so it has no nonlinearity to draw")
    curves = curves_of(member, level)
    columns = min(len(curves), 3)
    rows = -(-len(curves) // columns)
    figure = new_figure(1.5 + 3.6 * columns, 0.9 + 2.8 * rows, path)
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes, curve in zip(grid, curves, strict=False):
        axes.plot(curve.along, curve.mean, color="C0", label="estimate")
        axes.fill_between(
            curve.along, curve.low, curve.high, color="C0", alpha=0.25, lw=0, label=f"{100 * level:g}% band"
        )
        axes.set_xlabel(curve.direction, parse_math=False)
        axes.set_ylabel(curve.name, parse_math=False)
        axes.margins(x=0)
    for axes in grid[len(curves) :]:
        axes.remove()
    title = f"{member.label.split(', ')[0]} with {member.order} state(s)"
    figure.suptitle(f"{title}\nless the best straight line, in standardised units", fontsize=10)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
