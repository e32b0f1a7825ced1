"""An ensemble as header entries and plain arrays, and back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.channels import Channels
from ..dynamics.loop.bank import Bank
from ..dynamics.loop.loop import Loop
from ..dynamics.loop.member import Member
from ..dynamics.loop.observer import Observer
from ..kernels.text import from_data, to_data
from ..methods.simulation_error.ensemble import Bands, Ensemble
from ..tensors import CPU, tensor
from .entries import (
    Arrays,
    Header,
    check_kernel,
    check_shapes,
    disturbance_entries,
    disturbance_from,
    kernel_values,
    layout_from,
    named,
)

_BANDS = ("trust", "horizons", "noise", "rmse")
_LOOP = ("W", "P", "free", "weights")
_OBSERVER = ("shocks", "pool", "spread")
_MEMBER = ("root", "amplitudes", "usual", "spread")


def ensemble_entries(model: Ensemble, names: Mapping[int, str]) -> tuple[Header, Arrays]:
    """Return what is particular to an ensemble, whose pieces of user code have these `names`."""
    arrays = (
        {"weights": model.weights}
        | named("bands", model.bands, _BANDS)
        | disturbance_entries("bands", model.bands.colour)
    )
    members = []
    for number, member in enumerate(model.members):
        at, observer = f"member{number}", member.observer
        bank, layout = observer.loop.bank, observer.loop.bank.layout
        arrays |= named(at, member, _MEMBER) | named(f"{at}.loop", observer.loop, _LOOP)
        arrays |= named(f"{at}.filter", observer, _OBSERVER) | disturbance_entries(at, observer.disturbance)
        for place, block in enumerate(bank.blocks):
            arrays |= named(f"{at}.block{place}", block, ("centres", "lower"))
            arrays[f"{at}.block{place}.check"] = kernel_values(block.operator, block.centres)
        members.append(
            {
                "label": member.label,
                "order": member.order,
                "inputs": member.inputs.columns,
                "kernels": [to_data(kernel, names) for kernel in bank.kernels],
                "layout": [layout.u_names, layout.y_names, layout.columns],
            }
        )
    return {"members": members, "delays": model.delays, "report": model.report}, arrays


def ensemble_from(header: Header, arrays: Arrays, channels: Channels, code: Mapping[str, Any]) -> Ensemble:
    """Undo `ensemble_entries`."""
    members = tuple(
        _member(entry, arrays, f"member{number}", channels, code)
        for number, entry in enumerate(header["members"])
    )
    outputs = len(channels.y_names)
    trust, horizons, noise, rmse = (arrays[f"bands.{name}"] for name in _BANDS)
    check_shapes(
        (arrays["weights"], (max(len(members), 1),)), (trust, (outputs,)), (noise, (len(horizons), outputs))
    )
    bands = Bands(trust, horizons, noise, rmse, disturbance_from("bands", arrays, outputs))
    return Ensemble(
        channels, members, arrays["weights"], bands, dict(header["delays"]), str(header["report"])
    )


def _member(entry: Header, arrays: Arrays, at: str, channels: Channels, code: Mapping[str, Any]) -> Member:
    inputs = layout_from(channels.u_names, channels.y_names, entry["inputs"])
    layout = layout_from(*entry["layout"])
    bank, blocks = Bank.of([from_data(each, code) for each in entry["kernels"]], layout), []
    for place, block in enumerate(bank.blocks):
        centres, lower = (tensor(arrays[f"{at}.block{place}.{name}"], CPU) for name in ("centres", "lower"))
        check_shapes((centres, (len(lower), block.centres.shape[1])), (lower, (len(lower), len(lower))))
        check_kernel(block.operator, centres, arrays[f"{at}.block{place}.check"])
        blocks.append(replace(block, centres=centres, lower=lower))
    bank, n, p = replace(bank, blocks=tuple(blocks)), int(entry["order"]), len(channels.y_names)
    W, P, free, weights = (
        np.ascontiguousarray(arrays[f"{at}.loop.{name}"], np.int64 if name == "free" else float)
        for name in _LOOP
    )
    shocks, pool, spread = (arrays[f"{at}.filter.{name}"] for name in _OBSERVER)
    width, q, d = n + len(inputs) + 1, len(bank.links), len(layout) * bool(blocks)
    root, amplitudes, usual, seen = (arrays[f"{at}.{name}"] for name in _MEMBER)
    check_shapes(
        *zip(
            (W, P, free, weights), ((n + p, width + q), (d, width), (len(free), 3), (bank.size,)), strict=True
        ),
        *zip((shocks, pool, spread), ((n + p, shocks.shape[1]), (max(len(pool), 1), n), (n, n)), strict=True),
        *zip(
            (root, amplitudes, usual, seen),
            ((len(free) + bank.size, root.shape[1]), (q,), (q,), (d,)),
            strict=True,
        ),
    )
    if (
        (free < 0).any()
        or (free[:, 0] > 1).any()
        or (free[:, 1:] >= np.array([W.shape, P.shape])[free[:, 0]]).any()
    ):
        raise ValueError("a parameter lies outside its matrix")
    observer = Observer(
        Loop(n, W, P, free, bank, weights), disturbance_from(at, arrays, p), shocks, pool, spread
    )
    return Member(str(entry["label"]), inputs, observer, root, amplitudes, usual, seen)
