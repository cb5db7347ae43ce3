"""Where clients are, how good their channels are, and whether they are in reach.

Everything is a function of (seed, round, client), so any round can be asked for without replay.
Client k takes the k-th draw of a stream, which a larger fleet does not change.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bs_server.radio.settings import RadioSettings
from bs_server.radio.trace import read_trace
from bs_server.uplink import Floats, Uplink
from mfl_base.streams import stream

Points = NDArray[np.complex128]
"""Places and directions in the plane, with the base station at 0."""


class Cell:
    def __init__(self, settings: RadioSettings, seed: int, names: Sequence[str]) -> None:
        self._settings, self._seed, self._count = settings, seed, len(names)
        self.uplink = (
            Uplink(noise_psd_w_per_hz=settings.noise_psd_w_per_hz)
            if settings.rate_law == "noise-density"
            else Uplink(noise_power_w=settings.noise_power_w)
        )
        self.trace = read_trace(Path(settings.trace), names) if settings.trace else None
        self._start_m = self._place()
        self._heading = np.exp(2j * np.pi * stream(seed, "heading").random(self._count))
        self._start_gains = self._path_gains(self._start_m)
        self._absence_phase = stream(seed, "absence phase").random(self._count)

    def gains(self, round_index: int) -> Floats:
        """Return each client's linear power gain. Rounds count from 1."""
        if self.trace:
            return np.array(self.trace.gains[self.trace.row(round_index)])
        moving = self._settings.speed_m_per_s > 0
        mean = self._path_gains(self._points_m(round_index)) if moving else self._start_gains
        if self._settings.fading == "none":
            return mean.copy()
        return mean * stream(self._seed, "fading", round_index).standard_exponential(self._count)

    def present(self, round_index: int) -> NDArray[np.bool_]:
        """Return who is in reach.

        A client's time is cut into cycles of one mean stay and one absence, out of step with
        other clients'. The absence falls at a uniformly random place in each cycle.
        """
        present = np.ones(self._count, dtype=bool)
        if away := self._settings.away_share:
            cycle, elapsed = divmod(round_index * (1 - away) / self._settings.stay_rounds, 1)
            in_next, elapsed_share = np.divmod(elapsed + self._absence_phase, 1)
            now, later = (
                stream(self._seed, "absence", int(cycle) + ahead).random(self._count)
                for ahead in (0, 1)
            )
            leaves = np.where(in_next, later, now) * (1 - away)
            present = (elapsed_share < leaves) | (elapsed_share >= leaves + away)
        if self.trace:
            present &= self.trace.present[self.trace.row(round_index)]
        return present

    def positions_m(self, round_index: int) -> Floats | None:
        """Return each client's (x, y) from the base station, or None under a trace."""
        if self.trace:
            return None
        points_m = self._points_m(round_index)
        return np.column_stack([points_m.real, points_m.imag])

    def _place(self) -> Points:
        """Draw uniformly over the square, and keep the points that lie in the cell."""
        settings, rng = self._settings, stream(self._seed, "placement")
        radius_m = settings.cell_radius_m
        farthest_m = radius_m if settings.cell_shape == "disc" else np.inf
        kept: Points = np.empty(0, dtype=complex)
        while len(kept) < self._count:
            drawn = rng.uniform(-radius_m, radius_m, 4 * self._count).view(complex)
            inside = (abs(drawn) >= settings.min_distance_m) & (abs(drawn) <= farthest_m)
            kept = np.concatenate([kept, drawn[inside]])
        return kept[: self._count]

    def _points_m(self, round_index: int) -> Points:
        settings = self._settings
        if not settings.speed_m_per_s:
            return self._start_m
        travelled_m = settings.speed_m_per_s * settings.move_s_per_round * (round_index - 1)
        bounce = _bounce_in_disc if settings.cell_shape == "disc" else _bounce_in_square
        return bounce(self._start_m, self._heading, travelled_m, settings.cell_radius_m)

    def _path_gains(self, points_m: Points) -> Floats:
        settings = self._settings
        decades = np.log10(np.maximum(abs(points_m), settings.min_distance_m) / 1000)
        loss_db = settings.path_loss_1km_db + settings.path_loss_per_decade_db * decades
        return np.asarray(10 ** (-loss_db / 10))


def _bounce_in_square(start: Points, heading: Points, travelled: float, half: float) -> Points:
    """Go straight, reflecting off the edge: each coordinate folds into a triangle wave."""
    unfolded = (start + heading * travelled).view(float)
    return np.asarray(abs((unfolded - half) % (4 * half) - 2 * half) - half).view(complex)


def _bounce_in_disc(start: Points, heading: Points, travelled: float, radius: float) -> Points:
    """Go straight, reflecting off the edge: each chord is the last, turned by a fixed angle."""
    aligned = start / heading
    half_chord = np.sqrt(radius**2 - aligned.imag**2)
    bounces, along = np.divmod(aligned.real + half_chord + travelled, 2 * half_chord)
    turn = -2 * np.arctan2(half_chord, aligned.imag)
    on_first_chord = along - half_chord + 1j * aligned.imag
    return np.asarray(on_first_chord * heading * np.exp(1j * turn * bounces))
