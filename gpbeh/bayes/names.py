"""The public names of a kernel's free parameters."""

from collections import Counter
from dataclasses import dataclass

from ..kernels.hyperparameters import Hyperparameters
from ..kernels.parameters import Free


@dataclass(frozen=True, eq=False)
class Named:
    """A free parameter, and the labels along each of its axes."""

    parameter: Free
    axes: dict[str, list]


def named(hyperparameters: Hyperparameters) -> dict[str, Named]:
    """Name each parameter by its keyword; with its output, kernel and place where that is not enough."""
    vector, outputs = hyperparameters.vector, hyperparameters.layout.y_names
    free = [each for each in vector.free if each.place.start not in vector.traced]
    endings = [
        "" if each.output is None or len(outputs) == 1 else f"_{outputs[each.output]}".replace("/", "_")
        for each in free
    ]
    short = [each.name.split()[-1] + ending for each, ending in zip(free, endings, strict=True)]
    names = [
        name if short.count(name) == 1 else each.name.lower().replace(" ", "_") + ending
        for name, each, ending in zip(short, free, endings, strict=True)
    ]
    seen, found = Counter[str](), {}
    for name, parameter in zip(names, free, strict=True):
        seen[name] += 1
        name, declaration = f"{name}_{seen[name]}" if names.count(name) > 1 else name, parameter.declaration
        axes = zip(("of", "with", *"345678"), declaration.shape, strict=False)
        found[name] = Named(
            parameter, {f"{name}_{axis}": list(declaration.labels or range(size)) for axis, size in axes}
        )
    return found
