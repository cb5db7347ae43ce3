"""A join token, and the few bytes that pass between a device and the base station's door.

The device checks the door's certificate against the token, then sends the token's secret and a key
of its own. The door answers with a verdict and, if it is yes, a length and a zip file. From then
on the device sends its client's log.
"""

import base64
import hashlib
import struct
import zlib
from dataclasses import dataclass, field
from typing import Self

from mfl_base.errors import InputError

SECRET_BYTES = 16
ADMITTED, UNKNOWN, TAKEN = b"y", b"n", b"t"
LENGTH = struct.Struct("!Q")
_PREFIX = "mfl1_"
_HEAD = struct.Struct(f"!32s{SECRET_BYTES}sH")


def pin_of(certificate_der: bytes) -> bytes:
    return hashlib.sha256(certificate_der).digest()


@dataclass(frozen=True)
class Token:
    pin: bytes
    secret: bytes = field(repr=False)
    port: int
    host: str

    def text(self) -> str:
        body = _HEAD.pack(self.pin, self.secret, self.port) + self.host.encode()
        packed = body + zlib.crc32(body).to_bytes(4)
        return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> Self:
        """White space is passed over, since terminals wrap long lines."""
        text = "".join(text.split()).removeprefix("\ufeff")
        try:
            packed = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
            body = packed[:-4]
            if zlib.crc32(body).to_bytes(4) == packed[-4:]:
                pin, secret, port = _HEAD.unpack_from(body)
                return cls(pin, secret, port, body[_HEAD.size :].decode())
        except (ValueError, struct.error):
            pass
        raise InputError(
            "That is no whole join token. Copy the one that `mflctl deploy` printed for this "
            f"device; it begins with {_PREFIX}."
        )
