"""A way for small records to skip ZeroMQ's two I/O threads, whose waking is most of a tick's latency.

It is a Unix datagram socket, on Linux. It need not be reliable: the plant takes only a publisher's next
sequence number, and whatever does not fit goes through ZeroMQ. Its name, and the ticket that each
datagram starts with, are told only in a publisher's welcome.
"""

from __future__ import annotations

import secrets
import socket
import sys

TICKET_BYTES = 16
MAX_RECORD_BYTES = 4_096


def _datagram_socket() -> socket.socket:
    opened = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    opened.setblocking(False)
    return opened


def listen() -> socket.socket | None:
    if sys.platform != "linux":
        return None
    listener = _datagram_socket()
    listener.bind(f"\0tickplant-{secrets.token_hex(16)}")  # an abstract name leaves no file behind
    return listener


def connect(name: bytes) -> socket.socket | None:
    sender = _datagram_socket()
    if name.startswith(b"\0tickplant-") and sender.connect_ex(name) == 0:
        return sender
    sender.close()
    return None
