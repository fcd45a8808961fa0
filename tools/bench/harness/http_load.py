"""One run of wrk, ab or h2load against a server. Nothing of flare's is on the client's side."""

import re
import struct
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .open_loop import field
from .process import CLIENT_CPUS, BenchmarkError, Server, run, tool
from .tls import CIPHER, GROUP

ECHO_PATH = "/example.protobuf_echo.EchoService/Echo"
JSON = "application/json"
ITEM = b'{"name": "kettle", "price": 25}'


@dataclass(frozen=True)
class Tally:
    requests: int
    errors: int
    qps: float
    cpu_us: float  # The server's, for one request.
    resident_mb: float  # The server's, afterwards.

    @property
    def per_cpu_s(self) -> float:
        return 1e6 / self.cpu_us


@dataclass(frozen=True)
class GrpcCall:
    path: str
    request: bytes  # Its records, as on the wire.
    reply_bytes: int  # Of the reply's records.


def _load(server: Server, command: Sequence[str], cpus: Sequence[int]) -> tuple[str, float]:
    """Returns what the tool printed, and the server's CPU meanwhile in microseconds."""
    before = server.cpu_s()
    output = run(command, cpus)
    return output, (server.cpu_s() - before) * 1e6


def _figure(pattern: str, output: str) -> float:
    if found := re.search(pattern, output):
        return float(found[1])
    raise BenchmarkError(f"nothing matches '{pattern}' in:\n{output}")


def _sum_of(pattern: str, output: str) -> int:
    """For the counts that a tool prints only if they are not zero."""
    return sum(map(int, re.findall(pattern, output)))


def wrk(
    server: Server, seconds: float, cpus: Sequence[int] = CLIENT_CPUS, connections: int = 100
) -> Tally:
    """GET /hi."""
    # wrk's own duration is in whole seconds. Interrupted, it reports as usual.
    command = ["timeout", "--foreground", "--preserve-status", "--signal=INT", f"{seconds:f}"]
    command += [tool("wrk"), f"-c{connections}", f"-t{min(len(cpus), connections)}"]
    command += [f"-d{seconds + 10:.0f}s"]
    output, cpu_us = _load(server, [*command, f"http://127.0.0.1:{server.port}/hi"], cpus)
    requests = int(_figure(r"([1-9]\d*) requests in", output))
    errors = _sum_of(r"(?:connect|read|write|timeout|responses:) (\d+)", output)
    qps = _figure(r"Requests/sec: +([\d.]+)", output)
    return Tally(requests, errors, qps, cpu_us / requests, server.resident_mb())


def ab(server: Server, connections: int, requests: int) -> Tally:
    """POST /items. A reply that does not keep its connection alive is an error."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(ITEM)
        command = [tool("ab"), "-k", "-r", f"-c{connections}", f"-n{requests}"]
        command += ["-Tapplication/json", "-p", file.name, f"http://127.0.0.1:{server.port}/items"]
        output, cpu_us = _load(server, command, CLIENT_CPUS)
    errors = _sum_of(r"(?:Failed requests|Write errors|Non-2xx responses): +(\d+)", output)
    errors = errors or requests - int(_figure(r"Keep-Alive requests: +(\d+)", output))
    qps = _figure(r"Requests per second: +([\d.]+)", output)
    return Tally(requests, errors, qps, cpu_us / requests, server.resident_mb())


def grpc_record(message: bytes) -> bytes:
    return struct.pack("!BI", 0, len(message)) + message


def h2load(
    server: Server,
    calls: int,
    connections: int = 4,
    depth: int = 25,
    body_size: int = 16,
    tls: bool = False,
) -> Tally:
    """Echo over gRPC."""
    record = grpc_record(field(1, b"x" * body_size))
    return call_grpc(
        server, GrpcCall(ECHO_PATH, record, len(record)), calls, connections, depth, tls
    )


def call_grpc(
    server: Server, call: GrpcCall, calls: int, connections: int, depth: int, tls: bool = False
) -> Tally:
    """With h2load."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(call.request)
        command = [tool("h2load"), f"-c{connections}", f"-m{depth}", f"-n{calls}", "-d", file.name]
        command += ["-Hcontent-type: application/grpc", "-Hte: trailers"]
        if tls:
            command += [f"--tls13-ciphers={CIPHER}", f"--groups={GROUP}"]
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}{call.path}"
        output, cpu_us = _load(server, [*command, url], CLIENT_CPUS)
    # h2load cannot see grpc-status, but a call that fails lacks its body, or the end of it.
    errors = calls - int(_figure(r"\((\d+)\) data", output)) // call.reply_bytes
    qps = _figure(r"([\d.]+) req/s", output)
    return Tally(calls, errors, qps, cpu_us / calls, server.resident_mb())


def echo_post(
    server: Server, path: str, body: bytes, calls: int, http2: bool, media_type: str = JSON
) -> Tally:
    """POSTs `body` with h2load. Each reply must be a success, and as long as the request."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(body)
        command = [tool("h2load"), *(["-c4", "-m25"] if http2 else ["--h1", "-c32"]), f"-n{calls}"]
        command += ["-d", file.name, f"-Hcontent-type: {media_type}"]
        url = f"http://127.0.0.1:{server.port}{path}"
        output, cpu_us = _load(server, [*command, url], CLIENT_CPUS)
    errors = calls - int(_figure(r"(\d+) 2xx", output))
    errors = errors or abs(calls - int(_figure(r"\((\d+)\) data", output)) // len(body))
    qps = _figure(r"([\d.]+) req/s", output)
    return Tally(calls, errors, qps, cpu_us / calls, server.resident_mb())
