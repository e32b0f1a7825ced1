"""The measured records that benchmarks use: FOLDER/tidy/NAME.csv, headed split,record,u1…,y1…."""

from pathlib import Path

import pandas as pd


def series(folder, name, split):
    """Return each unbroken series of a split as a table of its u and y columns."""
    table = pd.read_csv(Path(folder) / "tidy" / f"{name}.csv")
    groups = table[table["split"] == split].groupby("record")
    return [group.drop(columns=["split", "record"]) for _, group in groups]
