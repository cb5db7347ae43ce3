"""What the benchmarks share: processes that get cleared away, their memory, and tables."""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
MFLCTL = [sys.executable, "-P", "-m", "mflctl"]
ENDLESS_ROUNDS = 10**6
Figures = dict[str, float]
"""One measurement. What does not apply is left out."""


class Failed(Exception):
    """A measurement that gave no result. The others go on."""


def flags(doc: str | None, repeats: int | None, timeout_s: float = 600) -> argparse.ArgumentParser:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that `timeout` also clears away
    parser = argparse.ArgumentParser(
        description=doc, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if repeats:
        parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--timeout-s", type=float, default=timeout_s, help="for each measurement")
    return parser


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mflctl-bench-") as folder:
        yield Path(folder).resolve()


class Job:
    """A command that works in `folder`. Leaving the block ends it and all that it started."""

    def __init__(
        self,
        argv: Sequence[object],
        folder: Path,
        timeout_s: float,
        env: Mapping[str, str] = {},
        stop: signal.Signals = signal.SIGINT,
    ) -> None:
        self.log, self._stop = folder / "job.log", stop
        self.started_s = time.monotonic()
        self._give_up_s = self.started_s + timeout_s
        with self.log.open("wb") as log:
            self.process = psutil.Popen(
                list(map(str, argv)),
                cwd=folder,
                env=os.environ | dict(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is not None:
            return
        members = family(self.process)
        self.process.send_signal(self._stop)
        with contextlib.suppress(psutil.TimeoutExpired):
            self.process.wait(60)
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.kill()
        psutil.wait_procs(members, 10)

    def until(self, happened: Callable[[], object], every_s: float) -> float:
        """Wait, and return the seconds since the start."""
        while not happened():
            if (status := self.process.poll()) is not None and not happened():
                raise self.failure(f"ended with status {status}")
            if time.monotonic() > self._give_up_s:
                raise self.failure("timed out")
            time.sleep(every_s)
        return time.monotonic() - self.started_s

    def finish(self) -> float:
        took_s = self.until(lambda: self.process.poll() is not None, 0.003)
        if self.process.returncode:
            raise self.failure(f"ended with status {self.process.returncode}")
        return took_s

    def failure(self, what: str) -> Failed:
        tail = self.log.read_text(errors="replace").splitlines()[-30:]
        return Failed("\n    ".join([what, *tail]))


def timed_s(
    argv: Sequence[object], folder: Path, timeout_s: float, env: Mapping[str, str] = {}
) -> float:
    with Job(argv, folder, timeout_s, env) as job:
        return job.finish()


def family(process: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def memory_mb(processes: Iterable[psutil.Process], field: str, file: str = "smaps_rollup") -> float:
    """Add up the lines of a file in /proc that start with `field`. Ended processes count as 0."""
    total_kib = 0
    for process in processes:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            lines = Path(f"/proc/{process.pid}/{file}").read_text().splitlines()
            total_kib += sum(int(line.split()[1]) for line in lines if line.startswith(field))
    return total_kib * 1024 / 1e6


def peak_mb(processes: Iterable[psutil.Process]) -> float:
    return memory_mb(processes, "VmHWM:", "status")


def mean_pss_mb(processes: Callable[[], Iterable[psutil.Process]], span_s: float) -> float:
    """Average over `span_s`, since buffers and some of Flower's processes last under a round."""
    samples, until_s = [], time.monotonic() + span_s
    while len(samples) < 3 or time.monotonic() < until_s:
        samples.append(memory_mb(processes(), "Pss:"))
        time.sleep(0.1)
    return statistics.mean(samples)


def line_count(path: Path) -> int:
    return path.read_bytes().count(b"\n") if path.exists() else 0


def time_rounds(job: Job, rows: Path, rounds: int) -> Figures:
    """Watch a file with a line per round, until `rounds` have followed the first."""
    launch_s = job.until(lambda: line_count(rows), 0.01)
    first = line_count(rows)
    ended_s = job.until(lambda: line_count(rows) >= first + rounds, 0.02)
    return {
        "launch_s": launch_s,
        "wall_ms": 1e3 * (ended_s - launch_s) / (line_count(rows) - first),
    }


def attempt(label: str, measure: Callable[[], Figures]) -> Figures:
    """Measure, and report at once on standard error."""
    started_s = time.monotonic()
    try:
        figures = measure()
    except Failed as failure:
        print(f"{label}: FAILED: {failure}", file=sys.stderr)
        return {"failed": 1}
    said = ", ".join(f"{key} {number(value)}" for key, value in figures.items())
    print(f"{label}: {said} [{time.monotonic() - started_s:.0f} s]", file=sys.stderr)
    return figures


def interleaved(
    measures: Mapping[str, Callable[[], Figures]], repeats: int
) -> dict[str, list[Figures]]:
    """Take turns, so that a drift of the machine falls on all alike."""
    results: dict[str, list[Figures]] = {label: [] for label in measures}
    for _ in range(repeats):
        for label, measure in measures.items():
            results[label].append(attempt(label, measure))
    return results


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(runs: Sequence[Figures], key: str) -> str:
    """Give the median and, in brackets, the least and the most."""
    values = [run[key] for run in runs if key in run]
    failures = sum("failed" in run for run in runs)
    cell = [number(statistics.median(values))] if values else []
    cell += [f"({number(min(values))}–{number(max(values))})"] if len(values) > 1 else []
    return " ".join(cell + ([f"{failures} failed"] if failures else [])) or "–"


def ratios(runs: Sequence[Figures], references: Sequence[Figures]) -> list[Figures]:
    """Divide repeat by repeat."""
    return [
        {key: run[key] / reference[key] for key in run if key != "failed" and reference.get(key)}
        for run, reference in zip(runs, references, strict=True)
    ]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n", flush=True)
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_results(
    title: str, results: Mapping[str, Sequence[Figures]], columns: Mapping[str, str]
) -> None:
    """Print a row for each label, and a column for each figure that `columns` gives a heading."""
    rows = ([label, *(spread(runs, key) for key in columns)] for label, runs in results.items())
    print_table(title, ["", *columns.values()], rows)
