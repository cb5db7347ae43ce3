"""Each round's figures as TensorBoard scalars."""

import time
from importlib.util import find_spec
from pathlib import Path

from bs_server.records import RoundRow
from mfl_base.errors import InputError


def check_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("TensorBoard is not installed. Run: pip install 'tensorboard>=2.16'")


class Scalars:
    def __init__(self, folder: Path) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._writer = EventFileWriter(str(folder), max_queue_size=1000, flush_secs=5)

    def write(self, rows: list[RoundRow]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        for row in rows:
            by_modality = {**(row["accuracy_by_modality"] or {}), "fused": row["accuracy"]}
            scalars = {f"accuracy/{name}": value for name, value in by_modality.items()} | {
                "loss/test": row["loss"],
                "time/round_s": row["round_s"],
                "time/solve_s": row["solve_s"],
                "time/elapsed_s": row["elapsed_s"],
                "energy/round_j": row["energy_j"],
                "energy/total_j": row["total_energy_j"],
                "clients/scheduled": row["scheduled"],
                "clients/arrived": row["arrived"],
            }
            event = Event(wall_time=time.time(), step=row["round"])
            for tag, value in scalars.items():
                if value is not None:
                    event.summary.value.add(tag=tag, simple_value=value)
            self._writer.add_event(event)

    def close(self) -> None:
        self._writer.close()
