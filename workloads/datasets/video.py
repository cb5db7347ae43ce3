"""Takes the middle frame of a video clip."""

import io
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from mfl_base.errors import InputError
from workloads.datasets.sources import Found

SIDE = 64


def require_decoder() -> None:
    if find_spec("av") is None:
        raise InputError("Reading video needs an extra: pip install 'mflctl[media]'")


def middle_frame(clip: Found) -> NDArray[np.uint8] | None:
    """Return the central square as RGB [3, 64, 64], or None if no frame can be decoded."""
    require_decoder()
    import av

    try:
        with av.open(io.BytesIO(clip.content), "r") as container:
            # Packets are counted because a header may give no duration or a wrong one.
            packets = [packet for packet in container.demux(video=0) if packet.size]
            middle = len(packets) // 2
            start = max((at for at in range(middle + 1) if packets[at].is_keyframe), default=0)
            decoder = container.streams.video[0].codec_context
            frames = (
                frame for packet in [*packets[start:], None] for frame in decoder.decode(packet)
            )
            frame = next(frame for at, frame in enumerate(frames, start) if at == middle)
    except (av.FFmpegError, IndexError, StopIteration):
        return None
    scale = SIDE / min(frame.width, frame.height)
    width, height = round(frame.width * scale), round(frame.height * scale)
    pixels = frame.reformat(width, height, "rgb24", interpolation="AREA").to_ndarray()
    top, left = (height - SIDE) // 2, (width - SIDE) // 2
    return np.array(pixels[top : top + SIDE, left : left + SIDE].transpose(2, 0, 1), np.uint8)
