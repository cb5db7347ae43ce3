"""A task: the smartwatch's recordings as spectra, and a network with batch normalisation."""

import numpy as np
from torch import nn

from mflctl import Dataset, Task


class Spectra(Task):
    def load(self):  # runs once, on the machine that starts the run
        watch = self.read("smartwatch")
        spectra = {
            modality: np.log1p(np.abs(np.fft.rfft(windows, axis=1)[:, :16]))
            for modality, windows in watch.inputs.items()
        }
        return Dataset(spectra, watch.label, subject=watch.subject, class_names=watch.class_names)

    def submodel(self, modality, shape, classes):  # runs on every device
        frequencies, axes = shape
        width = self.settings.options.get("width", 64)  # --set task.options.width=128
        return nn.Sequential(
            nn.Flatten(),
            nn.Linear(frequencies * axes, width),
            nn.BatchNorm1d(width),  # its running statistics are sent and averaged too
            nn.ReLU(),
            nn.Linear(width, classes),
        )
