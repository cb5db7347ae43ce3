"""Every message, and the frame that carries it: a length, JSON, then a chunk of tensors.

A broker's acknowledgement proves nothing, so recovery is end to end. The station numbers its
beacons, and each client's pulse says which it saw last and how far it got with its grant. Messages
keep their order, so a pulse that comes after a missing upload, or after a missed grant, proves the
loss. The station then grants again, and the client sends again. A backlog causes no repeats.

`epoch` names one life of the station and `instance` one life of a client.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from mfl_base.settings import describe
from protocol.device import MeterInfo, Profile, Telemetry
from protocol.tensors import BadMessage

MAX_CHUNK_BYTES = 2**19
MIN_CHUNK_BYTES = 2**10
MAX_JSON_BYTES = 2**16
MAX_TEXT = 8000
_LENGTH_BYTES = 4

Token = Annotated[str, Field(max_length=200)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
Count = Annotated[int, Field(ge=0, le=2**53)]
Amount = Annotated[float, Field(ge=0, le=1e15)]
Share = Annotated[float, Field(gt=0, le=1)]
Phase = Literal["idle", "needs-model", "working", "sent"]


class _Checked(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Part(_Checked):
    """Where a chunk lies in its blob."""

    index: Count
    chunk_bytes: Annotated[int, Field(ge=MIN_CHUNK_BYTES, le=2**53)]
    total_bytes: Count


class _FromStation(_Checked):
    run: Token
    epoch: Token


class Beacon(_FromStation):
    kind: Literal["beacon"] = "beacon"
    number: Count
    over: bool = False


class Welcome(_FromStation):
    kind: Literal["welcome"] = "welcome"
    instance: Token
    admitted: bool
    """False without a refusal asks for a hello."""
    refusal: Text | None = None


class ModelChunk(_FromStation):
    kind: Literal["model"] = "model"
    modality: Token
    version: Count
    part: Part


class Grant(_FromStation):
    kind: Literal["grant"] = "grant"
    instance: Token
    round: Count
    attempt: Count = 0
    versions: dict[Token, Count]
    """The submodels to train, in the order in which to send them."""
    deadline_s: Amount
    """From the moment this arrives."""
    download_s: Amount
    rate_bps: Amount | None
    """None lifts pacing."""
    bits_per_weight: Literal[2, 4, 8, 32]
    clock: Share
    work: Share
    accepted_round: Count
    """The last round whose update was accepted; it saves an `Ack` when rounds are quick."""


class Ack(_FromStation):
    """The station has done with a round's update, and the client may forget it."""

    kind: Literal["ack"] = "ack"
    instance: Token
    round: Count
    accepted: bool


class _FromClient(_Checked):
    run: Token
    instance: Token


class Hello(_FromClient):
    kind: Literal["hello"] = "hello"
    samples: Annotated[int, Field(ge=1, le=10**10)]
    fingerprints: dict[Token, Token]
    """By held modality."""
    profile: Profile
    meter: MeterInfo | None = None


class Pulse(_FromClient):
    kind: Literal["pulse"] = "pulse"
    epoch: Token
    beacon: Count
    round: Count
    attempt: Count
    phase: Phase
    missing: list[Token] = []
    telemetry: Telemetry | None = None


class Report(_Checked):
    """What a round cost a client, on its own clock."""

    complete: bool
    """False if it stopped at the deadline."""
    trained: bool
    """False if it stopped before its training ended."""
    samples: Count
    bits: Count
    compute_s: Amount
    core_wait_s: Amount | None = None
    uplink_s: Amount | None
    """None if the client did not pace the upload itself."""
    measured_j: Amount | None = None
    """The meter's reading over the computing, less idle power."""


class Update(_FromClient):
    """A chunk of the differences between trained and given submodels. The last has the report."""

    kind: Literal["update"] = "update"
    epoch: Token
    round: Count
    part: Part | None
    report: Report | None = None


class Failure(_FromClient):
    kind: Literal["failure"] = "failure"
    traceback: Text


class Goodbye(_FromClient):
    """The client's will."""

    kind: Literal["goodbye"] = "goodbye"


StationMessage = Beacon | Welcome | ModelChunk | Grant | Ack
ClientMessage = Hello | Pulse | Update | Failure | Goodbye
FROM_STATION = TypeAdapter[StationMessage](Annotated[StationMessage, Field(discriminator="kind")])
FROM_CLIENT = TypeAdapter[ClientMessage](Annotated[ClientMessage, Field(discriminator="kind")])
Message = TypeVar("Message")


class Packet(NamedTuple):
    """A message on its way out. `to` names one client; None is everyone it concerns."""

    message: StationMessage | ClientMessage
    pieces: Sequence[memoryview] = ()
    to: str | None = None


def frame(packet: Packet) -> bytes:
    text = packet.message.__pydantic_serializer__.to_json(packet.message)
    text += b" " * (-(_LENGTH_BYTES + len(text)) % 16)  # aligns the tensors
    return b"".join([len(text).to_bytes(_LENGTH_BYTES, "little"), text, *packet.pieces])


def unframe(
    payload: bytes | bytearray, expected: TypeAdapter[Message]
) -> tuple[Message, memoryview]:
    length = int.from_bytes(payload[:_LENGTH_BYTES], "little")
    end = _LENGTH_BYTES + length
    if length > MAX_JSON_BYTES or end > len(payload):
        raise BadMessage("malformed: not a frame")
    if len(payload) - end > MAX_CHUNK_BYTES:
        raise BadMessage(f"oversized: a chunk may have {MAX_CHUNK_BYTES} bytes")
    try:
        message = expected.validate_json(payload[_LENGTH_BYTES:end], strict=True)
    except ValidationError as error:
        raise BadMessage(f"malformed: {describe(error)[:200]}") from None
    return message, memoryview(payload)[end:]


def beacon_interval_s(clients: int) -> float:
    """Space beacons and pulses so that a large fleet sends no more than 200 of each a second."""
    return max(1.0, clients / 200)
