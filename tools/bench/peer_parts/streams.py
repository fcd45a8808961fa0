"""Streams of small and of large messages under h2load, beside gRPC C++ and tonic."""

import functools
from dataclasses import dataclass

from harness import http_load
from harness.command import Settings
from harness.http_load import GrpcCall, grpc_record
from harness.open_loop import field
from harness.report import Section, table

from .grpc import ALL_PEERS, FLARE, start, versions
from .rounds import Rounds

METHODS = ("Download", "Upload", "Mirror")
# The bytes of a message, and the messages of a stream.
SIZES = {"100 B": (100, 5000), "100 kB": (100_000, 100)}
CONNECTIONS = 4  # Each has one stream at a time.


@dataclass(frozen=True)
class Run:
    errors: int
    mb_per_s: float  # Of the messages' data, in one direction.
    mb_per_cpu_s: float


def call_of(method: str, messages: int, message_bytes: int) -> GrpcCall:
    """A call of tools/bench/programs/streams.proto."""
    blocks = grpc_record(field(1, b"x" * message_bytes)) * messages
    request, reply = {
        "Download": (grpc_record(field(1, messages) + field(2, message_bytes)), blocks),
        "Upload": (blocks, grpc_record(field(1, messages * message_bytes))),
        "Mirror": (blocks, blocks),
    }[method]
    return GrpcCall(f"/flare.bench.Streams/{method}", request, len(reply))


def measure(settings: Settings, method: str, size: str, name: str) -> Run:
    message_bytes, messages = SIZES[size]
    call = call_of(method, messages, message_bytes)
    with start(settings, name, ours="bench_streams") as server:
        rate = http_load.call_grpc(server, call, CONNECTIONS, CONNECTIONS, 1).qps
        each = max(1, round(rate * 0.25 * settings.stretch / CONNECTIONS))
        tally = http_load.call_grpc(server, call, each * CONNECTIONS, CONNECTIONS, 1)
    mb = messages * message_bytes / 1e6
    return Run(tally.errors, mb * tally.qps, mb * tally.per_cpu_s)


def streams_part(settings: Settings, section: Section) -> None:
    names = (FLARE, *ALL_PEERS)
    rates: list[list[str | float]] = []
    costs: list[list[str | float]] = []
    for size in SIZES:
        for method in METHODS:
            runs = Rounds(settings, names, functools.partial(measure, settings, method, size), 3)
            label = f"{method.lower()}, {size}"
            verdict = runs.judge_lead(section, label, FLARE, "mb_per_cpu_s")
            figures = [runs.median(name, "mb_per_cpu_s") for name in names]
            costs.append([label, *figures, sum(map(runs.errors, names)), verdict])
            rates.append([label, *(runs.median(name, "mb_per_s") for name in names)])
    section.add(table(["MB per CPU second", *names, "Failed", ""], costs))
    section.add(table(["MB a second", *names], rates))
    section.add(versions(settings))
