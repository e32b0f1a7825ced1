"""The target rows that all candidates are scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..core.tuning import moving_rows
from ..data.channels import Channels, Experiments, experiments
from ..data.lags import Layout, Times, union_of
from ..data.record import Array
from ..data.spikes import without_spikes
from ..methods.one_step import LEAST_ROWS
from ..tensors import Device, tensor, usable_device


@dataclass(frozen=True, eq=False)
class Rows:
    """Standardised experiments, and the `times` in each whose outputs count."""

    channels: Channels
    signals: list[Array]
    times: list[Times]
    device: torch.device

    @classmethod
    def of(cls, data: Experiments, device: Device) -> Self:
        """Return all rows of the data."""
        records = without_spikes(experiments(data))
        channels = Channels.of(records, standardise=True)
        signals = channels.ordered(records)
        return cls(channels, signals, [np.arange(len(each)) for each in signals], usable_device(device))

    def __len__(self) -> int:
        return sum(map(len, self.times))

    def common_to(self, layouts: Sequence[Layout]) -> Self:
        """Return the rows that every layout has whole, less those that repeat the one before."""
        union = union_of(layouts)
        union.require_rows(self.signals, LEAST_ROWS)
        whole = replace(self, times=[union.times(each) for each in self.signals])
        kept = np.split(
            moving_rows(*whole.seen_by(union)).cpu().numpy(), np.cumsum([*map(len, whole.times)])[:-1]
        )
        return replace(self, times=[times[own] for times, own in zip(whole.times, kept, strict=True)])

    def seen_by(self, layout: Layout) -> tuple[Tensor, Tensor]:
        """Return the regressors and outputs."""
        pairs = list(zip(self.signals, self.times, strict=True))
        z = np.vstack([layout.regressors(signals, times) for signals, times in pairs])
        y = np.vstack([signals[times, self.channels.outputs] for signals, times in pairs])
        # torch aligns its own memory, so results repeat to the last bit in any process.
        return tensor(z, self.device).clone(), tensor(y, self.device).clone()
