"""Measure the Docker backend: its quotas, their calibration to a profile, and its weight.

    python benchmarks/containers.py

Run it on an idle machine with two cores or more. Every run is the default task under `--policy
all` with no deadline, and training times are medians over its rounds.
"""

import json
import statistics
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.errors import APIError

from deploy.docker import engine, image
from deploy.docker.container import PART_LABEL, RUN_LABEL
from deploy.site import Site
from mflctl.running import deploy
from mflctl.runs import Run

SHARES = [0.4, 0.2, 0.1, 0.05]
TARGETS_S_PER_SAMPLE = [1e-4, 2e-4, 5e-4, 1e-3]
EVERYONE = {"radio.deadline_s": "inf", "radio.bandwidth_hz": "10 MHz", "data.missing": 0}
DOCKER = {"deploy.backend": "docker"}


def deployed(folder: Path, clients: int, rounds: int, settings: dict[str, Any]) -> Run:
    options: dict[str, Any] = {"policy": "all", "progress": False}
    return deploy(
        clients=clients, rounds=rounds, out=folder, settings=EVERYONE | settings, **options
    )


def seconds_per_sample(run: Run) -> list[float]:
    """By client, for both modalities together."""
    return [
        statistics.median(
            row["compute_s"] for row in run.clients if row["client"] == each["client"]
        )
        / each["samples"]
        for each in run.manifest["fleet"]
    ]


def quota_ratios(folder: Path, place: dict[str, Any]) -> None:
    run = deployed(folder, len(SHARES), 20, place | {"devices.cpu_shares": SHARES})
    files = sorted((folder / "profiles").glob("*.json"))
    profiled = [sum(json.loads(each.read_text())["seconds_per_sample"].values()) for each in files]
    trained = seconds_per_sample(run)
    print("Half the quota (wanted: 1.7 to 2.3 times as long)")
    for index, share in enumerate(SHARES[:-1]):
        rounds, profile = (each[index + 1] / each[index] for each in (trained, profiled))
        print(f"  {share} to {share / 2} cores: rounds {rounds:.2f}x, profile {profile:.2f}x")


def profile_match(folder: Path, place: dict[str, Any]) -> None:
    profiles = folder.with_name("targets")
    profiles.mkdir()
    for index, target_s in enumerate(TARGETS_S_PER_SAMPLE):
        speeds = dict.fromkeys(("acc", "gyro"), target_s)
        profile = {"name": "x", "source": "nominal", "busy_w": 1, "seconds_per_sample": speeds}
        (profiles / f"{index}.json").write_text(json.dumps(profile))
    run = deployed(
        folder, len(TARGETS_S_PER_SAMPLE), 12, place | {"devices.profiles": [str(profiles)]}
    )
    print("Calibrated to a profile (wanted: within 10%)")
    for target_s, trained_s in zip(TARGETS_S_PER_SAMPLE, seconds_per_sample(run), strict=True):
        print(f"  {target_s * 1e3:g} ms a sample and modality: {trained_s / 2 / target_s - 1:+.1%}")


@contextmanager
def private_memory_mb(api: APIClient, folder: Path) -> Iterator[dict[str, float]]:
    """Sample each container's anonymous memory, and keep the most."""
    most: dict[str, float] = {}
    done = threading.Event()

    def sample() -> None:
        while not done.wait(1):
            for site in Site.all(folder):
                for each in api.containers(filters={"label": f"{RUN_LABEL}={site.run_id}"}):
                    with suppress(APIError, KeyError, ValueError):  # it has just ended
                        stats = api.stats(each["Id"], stream=False, one_shot=True)
                        used = stats["memory_stats"]["stats"]
                        part = each["Labels"][PART_LABEL].partition("-")[0]
                        mb = used["anon" if "anon" in used else "rss"] / 2**20
                        most[part] = max(most.get(part, 0), mb)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield most
    finally:
        done.set()
        sampler.join()


def weight(api: APIClient, folder: Path) -> None:
    layers = api.history(image.own_image(api))
    print(f"Image: {sum(layer['Size'] for layer in layers) / 1e6:.0f} MB unpacked")
    for clients in (1, 10):
        place = folder / str(clients)
        with private_memory_mb(api, place) as most:
            run = deployed(place, clients, 20, DOCKER | {"devices.memory_mb": 256})
        arrived = sum(row["outcome"] == "ok" for row in run.clients)
        print(
            f"{clients} clients limited to 256 MB: first round closed after "
            f"{run.summary['launch_s']:.1f} s, {arrived} of {len(run.clients)} updates arrived"
        )
        print("  most private memory: " + ", ".join(f"{k} {v:.0f} MB" for k, v in most.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, engine.connect(engine.whereabouts()) as client:
        weight(client, Path(scratch).resolve())
        quota_ratios(Path(scratch, "quota"), DOCKER)
        profile_match(Path(scratch, "profile"), DOCKER)
