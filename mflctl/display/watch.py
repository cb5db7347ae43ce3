"""Following a run: a live view on a terminal, plain lines elsewhere, and TensorBoard."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Protocol

from mflctl.display.progress import Progress
from mflctl.display.text import printable

LOOK_EVERY_S = 0.25
_LINES_IN_A_RUN = 20
_LONGEST_SILENCE_S = 60.0


class View(Protocol):
    def tell(self, line: str) -> None: ...
    def draw(self, progress: Progress, now_s: float) -> None: ...
    def close(self) -> None: ...


class PlainLines:
    """A line for each twentieth of the run, and at least one a minute while rounds finish."""

    def __init__(self) -> None:
        self._told_round = 0
        self._told_s = -math.inf

    def tell(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def draw(self, progress: Progress, now_s: float) -> None:
        rounds = progress.live["rounds"] if progress.live else math.inf
        ahead = progress.done - self._told_round
        due = ahead >= rounds / _LINES_IN_A_RUN or now_s - self._told_s >= _LONGEST_SILENCE_S
        if ahead and (due or progress.done == rounds):
            self._told_round, self._told_s = progress.done, now_s
            self.tell(", ".join(progress.phrases()))

    def close(self) -> None:
        pass


def _view() -> View:
    if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        from mflctl.display.live import LiveView

        return LiveView()
    return PlainLines()


@contextmanager
def watching(folder: Path, *, show: bool, tensorboard: bool) -> Iterator[Callable[[], None]]:
    """Yield a function to call as often as one likes; it reads `folder` four times a second."""
    if not (show or tensorboard):
        yield lambda: None
        return
    with ExitStack() as stack:
        view = stack.enter_context(closing(_view())) if show else None
        scalars = None
        if tensorboard:
            from mflctl.display.scalars import Scalars

            scalars = stack.enter_context(closing(Scalars(folder / "tensorboard")))
        progress = Progress(folder)
        progress.follow(time.monotonic())
        progress.forget_pace()  # A resumed run's earlier rounds say nothing of its speed.
        progress.forget_notes()
        next_s = -math.inf

        def look(*, ended: bool = False) -> None:
            nonlocal next_s
            now_s = time.monotonic()
            if now_s < next_s and not ended:
                return
            next_s = now_s + LOOK_EVERY_S
            rows = progress.follow(now_s)
            if scalars:
                scalars.write(rows)
            if view:
                for note in progress.new_notes(ended=ended):
                    view.tell(printable(note))
                view.draw(progress, now_s)

        try:
            yield look
        finally:
            look(ended=True)
