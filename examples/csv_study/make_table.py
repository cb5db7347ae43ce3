"""Writes exercises.csv: a row of simple statistics for each window of the smartwatch data.

The recordings are real: Burns et al., Physiological Measurement 39(7), 2018, as shipped in
seglearn (BSD). Any table with a label column and columns of numbers can take this one's place.
"""

import csv
from pathlib import Path

import numpy as np

from mflctl import read_data

watch = read_data("smartwatch")
columns = {"person": watch.subject, "exercise": np.take(watch.class_names, watch.label)}
for sensor, windows in watch.inputs.items():
    for statistic in (np.mean, np.std, np.min, np.max):
        for axis, values in zip("xyz", statistic(windows, axis=1).T, strict=True):
            columns[f"{sensor}_{statistic.__name__}_{axis}"] = values.round(4)

path = Path(__file__).with_name("exercises.csv")
with path.open("w", newline="") as file:
    csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
print(f"Wrote {len(watch.label)} rows to {path}")
