"""IEMOCAP: each labelled turn's sound and words. The fifth session is the test set."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mfl_base.errors import InputError
from workloads.datasets.audio import mfcc
from workloads.datasets.sources import Arrays, Found, find
from workloads.datasets.text import word_sequences

FRAMES = 160
TEST_SESSION = 5
EMOTIONS = {
    "neu": "neutral",
    "ang": "anger",
    "sad": "sadness",
    "hap": "happiness",
    "exc": "excitement",
    "fru": "frustration",
    "sur": "surprise",
    "fea": "fear",
    "dis": "disgust",
    "oth": "other",
}
FOUR_EMOTIONS = {code: EMOTIONS[code] for code in ("neu", "ang", "sad", "hap")} | {
    "exc": EMOTIONS["hap"]
}
NO_AGREEMENT = "xxx"

_TURN = r"ses0[1-5][fm]_\w+_[fm]\d{3}"
_FILE = rf"(emoevaluation|transcriptions)/ses\w+\.txt|({_TURN})\.wav"
_LABEL = re.compile(rf"\s*\[[^]]*]\s+({_TURN})\s+(\w+)", re.IGNORECASE)
_WORDS = re.compile(rf"\s*({_TURN})\s+\[[^]]*]\s*:(.*)", re.IGNORECASE)


def read(
    sources: Sequence[Path],
    say: Callable[[str], None],
    four_classes: bool = False,
    word_vectors: Path | None = None,
) -> Arrays:
    sounds: Arrays = {}
    codes: dict[str, str] = {}
    sentences: dict[str, str] = {}
    for found in find(sources, _FILE, "IEMOCAP sessions (Session1/dialog, Session1/sentences)"):
        if found.name[2]:
            sounds[found.name[2].lower()] = mfcc(found, FRAMES)
        elif found.name[1].lower() == "transcriptions":
            sentences |= _by_turn(found, _WORDS)
        else:
            codes |= _by_turn(found, _LABEL)
    if strange := set(codes.values()) - {*EMOTIONS, NO_AGREEMENT}:
        raise InputError(f"EmoEvaluation has '{min(strange)}', which is no emotion of IEMOCAP.")
    names = FOUR_EMOTIONS if four_classes else EMOTIONS
    labelled = {turn for turn, code in codes.items() if code in names}
    turns = sorted(labelled & sounds.keys() & sentences.keys())
    if not turns:
        raise InputError(
            f"No turn of IEMOCAP is whole: found {len(labelled)} labels (dialog/EmoEvaluation), "
            f"{len(sentences)} sentences (dialog/transcriptions) and {len(sounds)} recordings "
            "(sentences/wav). Name the folder that holds Session1 to Session5."
        )
    if len(turns) < len(labelled):
        say(f"Labelled turns left out for lack of sound or words: {len(labelled) - len(turns)}.")
    class_names = list(dict.fromkeys(names.values()))
    session = np.array([int(turn[4]) for turn in turns])
    return {
        "audio": np.stack([sounds[turn] for turn in turns]),
        "text": word_sequences([sentences[turn] for turn in turns], word_vectors),
        "label": np.array([class_names.index(names[codes[turn]]) for turn in turns]),
        # The last F or M names the speaker; the first says who wore the markers.
        "subject": 2 * session - [turn[-4] == "f" for turn in turns],
        "is_test": session == TEST_SESSION,
        "class_names": np.array(class_names),
    }


def _by_turn(found: Found, form: re.Pattern[str]) -> dict[str, str]:
    matches = [match for line in found.lines() if (match := form.match(line.lower()))]
    if not matches:
        raise InputError(f"{found.place} has no line about a turn. Use the release's own file.")
    return {match[1]: match[2] for match in matches}
