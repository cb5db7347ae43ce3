"""The latest version of each submodel that a client holds."""

from collections.abc import Mapping

from protocol import tensors
from protocol.chunks import Assembly
from protocol.messages import ModelChunk
from protocol.tensors import BadMessage, Layout, Weights


class Downloads:
    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self._layouts = layouts
        self._latest: dict[str, tuple[int, Assembly]] = {}

    def add(self, message: ModelChunk, chunk: memoryview) -> None:
        modality, version = message.modality, message.version
        if modality not in self._layouts:
            return
        if modality not in self._latest or self._latest[modality][0] < version:
            self._latest[modality] = version, Assembly(tensors.blob_bytes(self._layouts[modality]))
        if self._latest[modality][0] == version:
            self._latest[modality][1].add(message.part, chunk)

    def missing(self, versions: Mapping[str, int]) -> list[str]:
        whole = {name: v for name, (v, blob) in self._latest.items() if not blob.missing_bytes}
        return [
            modality for modality, version in versions.items() if whole.get(modality) != version
        ]

    def weights(self, versions: Mapping[str, int]) -> Weights:
        """Check and return whole submodels. A bad one is forgotten, and so asked for again."""
        weights = {}
        for modality in versions:
            try:
                blob = self._latest[modality][1].blob()
                weights[modality] = tensors.decode(blob, self._layouts[modality])
            except BadMessage:
                del self._latest[modality]
                raise
        return weights
