import contextlib
import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from protocol import tensors
from protocol.chunks import Assembly, split
from protocol.messages import (
    FROM_CLIENT,
    FROM_STATION,
    MAX_CHUNK_BYTES,
    Beacon,
    Packet,
    Part,
    Report,
    Update,
    frame,
    unframe,
)
from protocol.tensors import BadMessage, Layout
from protocol.topics import Topics

LAYOUT = Layout(1000, 7, "toy")
VECTOR = np.random.default_rng(0).standard_normal(LAYOUT.size).astype(np.float32)
UPDATE = Update(
    run="r",
    instance="i",
    epoch="e",
    round=3,
    part=Part(index=0, chunk_bytes=1024, total_bytes=5),
    report=Report(complete=True, trained=True, samples=9, bits=40, compute_s=0.1, uplink_s=0.2),
)


def blob_of(vector, bits=32):
    return memoryview(b"".join(tensors.encode(vector, LAYOUT, bits)))


def test_a_blob_is_plain_safetensors_and_comes_back_bit_for_bit():
    blob = blob_of(VECTOR)
    assert np.array_equal(safetensors.numpy.load(bytes(blob))["weights"], VECTOR)
    assert tensors.decode(blob, LAYOUT).tobytes() == VECTOR.tobytes()


@pytest.mark.parametrize(("bits", "most_error"), [(2, 0.4), (4, 0.13), (8, 0.01)])
def test_quantised_blobs_are_really_small_and_leave_buffers_exact(bits, most_error):
    blob = blob_of(VECTOR, bits)
    restored = tensors.decode(blob, LAYOUT, bits)
    assert len(blob) == tensors.blob_bytes(LAYOUT, bits) < 1024 * bits / 8 + 300
    assert safetensors.numpy.load(bytes(blob))["codes"].dtype == np.uint8
    assert np.array_equal(restored[1000:], VECTOR[1000:])
    assert np.linalg.norm(restored - VECTOR) < most_error * np.linalg.norm(VECTOR)


@pytest.mark.parametrize("bits", tensors.PRECISIONS)
def test_zeros_stay_zeros_and_values_that_are_not_finite_are_refused(bits):
    assert not tensors.decode(blob_of(np.zeros_like(VECTOR), bits), LAYOUT, bits).any()
    for value in (np.nan, np.inf, 3e38):
        with pytest.raises(BadMessage, match="not finite"):
            tensors.decode(
                blob_of(np.where(VECTOR > 2, value, VECTOR).astype("f4"), bits), LAYOUT, bits
            )


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"biases": VECTOR}, "biases"),
        ({"weights": VECTOR[:-1]}, r"\[1006\]"),
        ({"weights": VECTOR.view(np.int32)}, "I32"),
    ],
)
def test_wrong_names_shapes_and_types_are_named(wrong, named):
    with pytest.raises(BadMessage, match=named):
        tensors.decode(memoryview(safetensors.numpy.save(wrong)), LAYOUT)


@given(st.lists(st.integers(0, 3000), min_size=1), st.integers(1024, 4096), st.randoms())
def test_chunks_assemble_in_any_order_and_with_repeats(sizes, chunk_bytes, random):
    pieces = [memoryview(np.random.default_rng(size).bytes(size)) for size in [1, *sizes]]
    chunks = [(part, memoryview(b"".join(each))) for part, each in split(pieces, chunk_bytes)]
    random.shuffle(chunks)
    assembly = Assembly(1 + sum(sizes))
    for index, chunk in enumerate(chunks):
        assert assembly.missing_bytes > 0
        assembly.add(*chunk)
        assembly.add(*random.choice(chunks[: index + 1]))
    assert assembly.blob() == b"".join(pieces)


@given(
    st.lists(
        st.tuples(
            st.integers(0, 4),
            st.sampled_from([1024, 1500]),
            st.sampled_from([3000, 2**50]),
            st.sampled_from([0, 952, 1024, 1500]),
        )
    )
)
def test_an_assembly_is_whole_only_when_every_byte_came_once(offers):
    assembly, covered = Assembly(3000), set()
    for index, chunk_bytes, total_bytes, size in offers:
        with contextlib.suppress(BadMessage):
            part = Part(index=index, chunk_bytes=chunk_bytes, total_bytes=total_bytes)
            assembly.add(part, memoryview(bytes(size)))
            covered |= set(range(index * chunk_bytes, index * chunk_bytes + size))
    assert covered <= set(range(3000))
    assert assembly.missing_bytes == 3000 - len(covered)


def test_a_frame_carries_its_message_and_chunk():
    message, chunk = unframe(frame(Packet(UPDATE, [memoryview(b"hello")])), FROM_CLIENT)
    assert (message, bytes(chunk)) == (UPDATE, b"hello")


@given(st.binary(max_size=12), st.integers(0, 400), st.integers(0, 12))
def test_a_damaged_frame_is_refused_or_is_still_a_valid_message(noise, start, length):
    good = frame(Packet(UPDATE))
    try:
        message, _ = unframe(good[:start] + noise + good[start + length :], FROM_CLIENT)
    except BadMessage as fault:
        assert str(fault).startswith("malformed")
    else:
        assert type(message).model_validate(message.model_dump()) == message


@pytest.mark.parametrize(
    "change", [{"round": -1}, {"round": "3"}, {"extra": 1}, {"kind": "grant"}, {"run": "r" * 999}]
)
def test_fields_are_checked(change):
    text = json.dumps(UPDATE.model_dump() | change).encode()
    with pytest.raises(BadMessage, match="malformed"):
        unframe(len(text).to_bytes(4, "little") + text, FROM_CLIENT)


def test_a_chunk_past_the_limit_and_a_message_of_the_wrong_side_are_refused():
    with pytest.raises(BadMessage, match="oversized"):
        unframe(frame(Packet(UPDATE, [memoryview(bytes(MAX_CHUNK_BYTES + 1))])), FROM_CLIENT)
    beacon = frame(Packet(Beacon(run="r", epoch="e", number=1)))
    assert unframe(beacon, FROM_STATION)[0].number == 1
    with pytest.raises(BadMessage):
        unframe(beacon, FROM_CLIENT)


@pytest.mark.parametrize("name", ["a/b", "a+", "#", "", "a\n", "$SYS"])
def test_a_name_cannot_change_a_topic(name):
    with pytest.raises(ValueError, match="cannot be a name"):
        Topics("run").from_client(name)
