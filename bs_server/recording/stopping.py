"""Reasons to end a run before its last round."""

from collections import deque

from bs_server.records import RoundRow
from bs_server.settings import StopSettings
from mfl_base.units import with_prefix


class StopRules:
    def __init__(self, settings: StopSettings) -> None:
        self._settings = settings
        self._losses: deque[float] = deque(maxlen=settings.loss_rounds + 1)

    def reason(self, row: RoundRow) -> str | None:
        """Look at each round in turn, and say why it is the last, if it is."""
        stop = self._settings
        if stop.accuracy and (row["accuracy"] or 0) >= stop.accuracy:
            return f"Reached the target accuracy of {stop.accuracy:.1%}."
        if stop.energy_j and row["total_energy_j"] >= stop.energy_j:
            return f"Spent the energy budget of {with_prefix(stop.energy_j, 'J')}."
        if stop.time_s and row["elapsed_s"] >= stop.time_s:
            return f"Spent the time budget of {with_prefix(stop.time_s, 's')}."
        # A round without updates leaves the loss as it is, which is no sign of convergence.
        if stop.loss_change is not None and row["loss"] is not None and row["arrived"]:
            self._losses.append(row["loss"])
            full = len(self._losses) == self._losses.maxlen
            if full and max(self._losses) - min(self._losses) <= stop.loss_change:
                return f"The loss stayed within {stop.loss_change:g} for {stop.loss_rounds} rounds."
        return None
