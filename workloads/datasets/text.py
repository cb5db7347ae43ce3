"""Turns sentences into sequences of word vectors."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mfl_base.errors import InputError

WORDS = 32
WIDTH = 100
_WORD = re.compile(r"\[[^]]*]|[^\W_]+(?:'\w+)?|[?!]")


def word_sequences(sentences: Sequence[str], vectors_file: Path | None) -> NDArray[np.float16]:
    """Return [sentences, 32, width]: each one's last words, after zeros if it is short.

    A tag such as [LAUGHTER] is one word. A word that the file lacks keeps its spelling's vector.
    """
    split = [_WORD.findall(sentence.lower().replace("’", "'"))[-WORDS:] for sentence in sentences]
    vocabulary = {word for words in split for word in words}
    vectors = _read_vectors(vectors_file, vocabulary) if vectors_file else {}
    width = len(next(iter(vectors.values()))) if vectors else WIDTH
    vectors |= {word: _from_spelling(word, width) for word in vocabulary - vectors.keys()}
    sequences = np.zeros((len(split), WORDS, width), np.float16)
    for sequence, words in zip(sequences, split, strict=True):
        if words:
            sequence[-len(words) :] = [vectors[word] for word in words]
    return sequences


def _from_spelling(word: str, width: int) -> NDArray[np.float64]:
    """Sum fixed random signs for the word and its letter triples: kindred words come out near."""
    marked = f"<{word}>"
    parts = [marked, *(marked[at : at + 3] for at in range(len(word)))]
    hashed = b"".join(hashlib.shake_128(part.encode()).digest(width) for part in parts)
    signs = np.frombuffer(hashed, np.uint8).reshape(len(parts), width) % 2 - 0.5
    return np.asarray(signs.sum(axis=0) / np.sqrt(len(parts)))


def _read_vectors(path: Path, vocabulary: set[str]) -> dict[str, NDArray[np.float64]]:
    form = "Each line must be a word and its numbers, as in GloVe's text files."
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = (line.split(maxsplit=1) for line in file)
            vectors = {
                fields[0]: np.array(fields[1].split(), float)
                for fields in lines
                if len(fields) == 2 and fields[0] in vocabulary
            }
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read word vectors from {path}: {error}. {form}") from None
    if len({len(vector) for vector in vectors.values()}) != 1:
        raise InputError(f"{path} has none of the set's words, or lines of unequal length. {form}")
    return vectors
