"""Calls a method over flare:// on a schedule, whatever the server does, and keeps each call's fate.

Unlike press, it can send calls with no deadline, and change the load within one run.
"""

import os
import select
import socket
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass

from .process import CLIENT_CPUS, BenchmarkError

HEADER = struct.Struct("<4sIII")
MAX_DRAIN_S = 30


@dataclass(frozen=True)
class Method:
    name: bytes
    other_fields: bytes = b""  # Of every request, as on the wire.
    metadata: tuple[tuple[bytes, bytes], ...] = ()


ECHO = Method(b"example.protobuf_echo.EchoService.Echo")


@dataclass(frozen=True)
class Call:
    due_s: float  # From the start of the run.
    body: bytes = b""  # The request's field 1.


@dataclass(frozen=True)
class Fate:
    due_s: float
    ended_s: float
    status: int

    @property
    def latency_s(self) -> float:
        return self.ended_s - self.due_s


def evenly(rate: float, start_s: float, end_s: float, body: bytes = b"") -> list[Call]:
    return [Call(start_s + i / rate, body) for i in range(round(rate * (end_s - start_s)))]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def field(number: int, value: int | bytes) -> bytes:
    """One field of a protobuf message, as on the wire."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _read_varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """Returns it, and where it ends."""
    value = shift = 0
    while data[at] >= 128:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _take_replies(received: bytearray) -> list[tuple[int, int]]:
    """Removes the whole frames, and returns each one's id and status."""
    replies, at = [], 0
    while len(received) - at >= HEADER.size:
        end = at + HEADER.size + sum(HEADER.unpack_from(received, at)[1:])
        if end > len(received):
            break
        # A meta begins with the id, and then the response's part with the status.
        call_id, after = _read_varint(received, at + HEADER.size + 1)
        _, after = _read_varint(received, after + 1)
        replies.append((call_id, _read_varint(received, after + 1)[0]))
        at = end
    del received[:at]
    return replies


def offer(
    port: int, calls: Sequence[Call], timeout_s: float | None, method: Method = ECHO
) -> list[Fate]:
    """`calls` are in the order in which they are due. It pins the process to the client's CPUs."""
    os.sched_setaffinity(0, CLIENT_CPUS)
    timeout = field(4, round(timeout_s * 1000)) if timeout_s else b""
    entries = b"".join(field(1, field(1, k) + field(2, v)) for k, v in method.metadata)
    metadata = field(1000, entries) if entries else b""
    rest_of_meta = field(5, field(2, method.name) + timeout + metadata) + field(7, 1)
    fates: list[Fate] = []
    sent, unsent, received = 0, bytearray(), bytearray()
    with socket.create_connection(("127.0.0.1", port)) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.setblocking(False)
        began = time.monotonic()
        while len(fates) < len(calls):
            now = time.monotonic() - began
            if now > calls[-1].due_s + MAX_DRAIN_S:
                raise BenchmarkError(f"{len(calls) - len(fates)} calls were never answered")
            while sent < len(calls) and calls[sent].due_s <= now:
                meta = field(1, sent + 1) + rest_of_meta
                message = field(1, calls[sent].body) + method.other_fields
                unsent += HEADER.pack(b"CPRF", len(meta), len(message), 0) + meta + message
                sent += 1
            pause = calls[sent].due_s - now if sent < len(calls) else 1
            readable, writable, _ = select.select([peer], [peer] if unsent else [], [], pause)
            if writable:
                del unsent[: peer.send(unsent)]
            if readable:
                if not (data := peer.recv(1 << 20)):
                    raise BenchmarkError("the server closed a connection")
                received += data
                now = time.monotonic() - began
                fates += (Fate(calls[i - 1].due_s, now, s) for i, s in _take_replies(received))
    return fates
