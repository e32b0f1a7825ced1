"""The nonlinearity inside a simulation-error model."""

from matplotlib.figure import Figure

from ...dynamics.loop.curves import curves_of
from ...files import FilePath
from ...methods.simulation_error.ensemble import Ensemble
from .figures import panels


def loop_nonlinearity(model: Ensemble, level: float, path: FilePath | None) -> Figure:
    """Draw each function of the weightiest nonlinear member along the direction in which it bends most."""
    member = next((each for each in model.members if not each.observer.loop.bank.is_affine), None)
    if member is None:
        raise ValueError("this model is linear, so it has no nonlinearity to draw")
    curves = curves_of(member, level)
    figure, grid = panels(len(curves), path)
    for axes, curve in zip(grid, curves, strict=True):
        axes.plot(curve.along, curve.mean, color="C0", label="estimate")
        axes.fill_between(
            curve.along, curve.low, curve.high, color="C0", alpha=0.25, lw=0, label=f"{100 * level:g}% band"
        )
        axes.set_xlabel(curve.direction, parse_math=False)
        axes.set_ylabel(curve.name, parse_math=False)
        axes.margins(x=0)
    title = f"{member.label.split(', ')[0]} with {member.order} state(s)"
    figure.suptitle(f"{title}\nless the best straight line, in standardised units", fontsize=10)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
