"""Messages. Each is one ZeroMQ frame, and its first byte says which kind it is.

R  a record, from a publisher        F  a fetch, from a subscriber        D  a delivery, in reply

Everything else is a msgpack map with an "op". A client opens with an empty frame, gets a "challenge",
sends a "login" and gets a "welcome" or an "error". A map with an "id" is a request and gets a "reply".
"""

from __future__ import annotations

import struct
from typing import Any, Protocol

import msgpack

from tick.errors import DataError
from tick.record import layout

WIRE_FORMAT = 1
MAX_MESSAGE_BYTES = layout.MAX_RECORD_BYTES
MAX_CONTROL_BYTES = 32 << 20
MAX_CONNECTIONS = 1_000

RECORD, FETCH, DELIVERY = layout.UNSEALED, ord("F"), ord("D")

# kind, wait if there is nothing yet, reads large records from the files itself, position
FETCH_MESSAGE = struct.Struct("<B??5xq")
# kind, tables' version, start, end, head, then the segment and offset of `end` (-1: unknown). Records follow.
DELIVERY_HEADER = struct.Struct("<B3xIqqqqq")


class Send(Protocol):
    def __call__(self, peer: bytes, message: Any, /) -> bool:
        """Sends without blocking, or drops. False means that the peer has gone."""


def pack(op: str, **fields: Any) -> bytes:
    return msgpack.packb({"op": op, **fields})


def unpack(message: bytes, limit_bytes: int = MAX_CONTROL_BYTES) -> dict[str, Any]:
    if len(message) > limit_bytes:
        raise DataError(f"a message of {len(message)} bytes is over the limit of {limit_bytes}")
    try:
        fields = msgpack.unpackb(message)
    except (ValueError, TypeError):
        fields = None
    if not isinstance(fields, dict) or not isinstance(fields.get("op"), str):
        raise DataError("a message is not a msgpack map with an 'op'")
    return fields


def delivery(
    version: int, start: int, end: int, head: int, records: Any = (), place: Any = (-1, -1)
) -> bytes:
    return b"".join([DELIVERY_HEADER.pack(DELIVERY, version, start, end, head, *place), *records])
