"""Chooses the data for a paper's sets: its own where they are prepared, else named stand-ins."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mfl_base.errors import InputError
from workloads.datasets import catalog
from workloads.datasets.contents import contents
from workloads.settings import SMARTWATCH

CREMA_D, IEMOCAP, MNIST = "CREMA-D", "IEMOCAP", "MNIST"
_WHOLE = 0.99
"""Of the release's samples; a few of CREMA-D's videos are faulty."""


@dataclass(frozen=True)
class Choice:
    paper_set: str
    task: str

    @property
    def name(self) -> str:
        return Path(self.task).stem

    @property
    def is_papers(self) -> bool:
        return self.task.lower() == self.paper_set.lower() and is_whole(self.task.lower())

    @property
    def title(self) -> str:
        if self.is_papers:
            return self.paper_set
        part = "a part of " if self.task.lower() == self.paper_set.lower() else ""
        return f"{part}{Path(self.task).name}, a stand-in for {self.paper_set}"

    @property
    def explanation(self) -> str:
        if self.is_papers:
            return f"Data: {self.paper_set}, as in the paper."
        own = self.paper_set.lower()
        advice = "" if is_whole(own) else f"\nFor {self.paper_set}: {catalog.how_to_prepare(own)}"
        return (
            f"NOT the paper's data: {self.title}.\n"
            f"Its orderings can be compared with the published ones; its accuracies cannot.{advice}"
        )


def is_whole(name: str) -> bool:
    """Say whether a set is prepared with all its samples and modalities."""
    file = catalog.cache_file(name)
    if not file.is_file():
        return False
    held = contents(file)
    has_video = name != "crema-d" or "image" in held["modalities"]
    return has_video and held["samples"] >= _WHOLE * catalog.SETS[name].samples


def for_jcsba(named: Sequence[str]) -> list[Choice]:
    if named:
        return _apart([Choice(IEMOCAP if _has_text(task) else CREMA_D, task) for task in named])
    first = Choice(CREMA_D, next(filter(is_whole, ("crema-d", "spoken-digits")), SMARTWATCH))
    return [first, Choice(IEMOCAP, "iemocap")] if is_whole("iemocap") else [first]


def for_greedy(named: Sequence[str]) -> list[Choice]:
    tasks = named or ["mnist" if is_whole("mnist") else SMARTWATCH]
    return _apart([Choice(MNIST, task) for task in tasks])


def _apart(choices: list[Choice]) -> list[Choice]:
    if len({choice.name.lower() for choice in choices}) < len(choices):
        raise InputError("Two --data have the same name, which names their results. Rename one.")
    return choices


def _has_text(task: str) -> bool:
    if task.lower() in catalog.NAMES or not zipfile.is_zipfile(task):
        return task.lower() == "iemocap"
    with zipfile.ZipFile(task) as archive:
        return "text.npy" in archive.namelist()
