"""CREMA-D: each clip's sound and the middle frame of its video."""

import hashlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mfl_base.errors import InputError
from workloads.datasets.audio import mfcc
from workloads.datasets.downloads import fetch, mismatch
from workloads.datasets.sources import LFS_STUB, Arrays, Found, find
from workloads.datasets.video import middle_frame

_COMMIT = "1658cd342dff90010aa843eaeebd53610a08b1dc"
ADDRESS = f"https://github.com/CheyneyComputerScience/CREMA-D/archive/{_COMMIT}.tar.gz"
MEDIA_ADDRESS = (
    f"https://media.githubusercontent.com/media/CheyneyComputerScience/CREMA-D/{_COMMIT}"
)
FRAMES = 96
EMOTIONS = {
    "ANG": "anger",
    "DIS": "disgust",
    "FEA": "fear",
    "HAP": "happiness",
    "NEU": "neutral",
    "SAD": "sadness",
}
WRONG_VIDEO = "1064_IEO_DIS_MD"
"""The release's video of this name is a minute of every emotion."""
_CLIP = rf"(\d{{4}}_[a-z]{{3}}_(?:{'|'.join(EMOTIONS)})_(?:lo|md|hi|xx?))\.(wav|flv|mp4)"
_WHAT = "CREMA-D clips (such as AudioWAV/1001_DFA_ANG_XX.wav)"


def download(folder: Path, say: Callable[[str], None]) -> Arrays:
    """The repository's archive holds a stub for each clip, and the stub holds its SHA-256."""
    archive = fetch(ADDRESS, folder / "stubs.tar.gz")
    stubs = list(find([archive], f"(?:AudioWAV|VideoFlash)/{_CLIP}", _WHAT, stubs=True))
    say(f"Fetching {len(stubs):,} files. If this is interrupted, the same command goes on.")

    def fetch_clip(stub: Found) -> None:
        relative = stub.name[0].lstrip("/")
        promised = stub.content.startswith(LFS_STUB) and re.search(rb"sha256:(\w+)", stub.content)
        if not promised:
            raise mismatch(archive)
        clip = fetch(f"{MEDIA_ADDRESS}/{relative}", folder / relative)
        if hashlib.sha256(clip.read_bytes()).hexdigest() != promised[1].decode():
            raise mismatch(clip)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch_clip, stubs))
    return read([folder], say)


def read(sources: Sequence[Path], say: Callable[[str], None]) -> Arrays:
    sounds, frames = {}, {}
    for found in find(sources, _CLIP, _WHAT):
        clip = re.sub("_X$", "_XX", found.name[1].upper())
        if found.name[2].lower() == "wav":
            sounds[clip] = mfcc(found, FRAMES)
        elif clip != WRONG_VIDEO and (frame := middle_frame(found)) is not None:
            frames[clip] = frame
    if not sounds:
        raise InputError("This copy of CREMA-D has video alone. It needs the AudioWAV folder too.")
    clips = sorted(sounds.keys() & frames.keys() or sounds)
    actor = np.array([int(clip[:4]) for clip in clips])
    arrays = {
        "audio": np.stack([sounds[clip] for clip in clips]),
        "label": np.array([list(EMOTIONS).index(clip[9:12]) for clip in clips]),
        "subject": actor,
        "is_test": actor % 5 == 0,
        "class_names": np.array(list(EMOTIONS.values())),
    }
    if clips[0] not in frames:
        say("Found no video of these clips (VideoFlash/*.flv), so the set has audio alone.")
        return arrays
    if unpaired := sorted(sounds.keys() ^ frames.keys()):
        say(f"Clips left out for lack of sound or usable video: {len(unpaired)} ({unpaired[0]}).")
    return arrays | {"image": np.stack([frames[clip] for clip in clips])}
