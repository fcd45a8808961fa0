"""The parties of grpc_test.py: our server, a grpcio server, and gRPC's own message types."""

import contextlib
import importlib
import os
import socket
import subprocess
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# These are installed for the distribution's Python alone, and have no annotations.
grpc: Any = importlib.import_module("grpc")
descriptor_pb2: Any = importlib.import_module("google.protobuf.descriptor_pb2")
message_factory: Any = importlib.import_module("google.protobuf.message_factory")

PROGRAM = os.environ["GRPC_INTEROP"]
PATIENCE_S = 60
ECHO_INITIAL = "x-grpc-test-echo-initial"
ECHO_TRAILING = "x-grpc-test-echo-trailing-bin"
ECHO_DETAIL = "x-echo-detail-bin"
STATUS_DETAILS = "grpc-status-details-bin"
CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0)]
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA = 0  # The type of frame.


def _compile_types() -> dict[str, Any]:
    """From gRPC's own files, and rich_status.proto."""
    names = ["testing/test", "health/v1/health", "reflection/v1alpha/reflection"]
    flags = [f"-I{os.environ['GRPC_PROTOS']}", "--include_imports", "-o/dev/stdout"]
    flags += [f"-I{Path(__file__).parent}", "rich_status.proto"]
    output = subprocess.check_output(["protoc", *flags, *(f"grpc/{n}.proto" for n in names)])
    files = descriptor_pb2.FileDescriptorSet.FromString(output).file
    return {name.split(".")[-1]: t for name, t in message_factory.GetMessages(files).items()}


TYPES = _compile_types()


def new(type_name: str, **fields: Any) -> Any:
    return TYPES[type_name](**fields)


def zeros(size: int) -> dict[str, bytes]:
    return {"body": bytes(size)}


def method(channel: Any, kind: str, path: str, reply: str) -> Any:
    """`kind` is like "unary_stream"."""
    return getattr(channel, kind)(path, lambda m: m.SerializeToString(), TYPES[reply].FromString)


class FlareServer:
    def __init__(self, *tls_files: str) -> None:
        pipe = subprocess.PIPE
        command = [PROGRAM, "serve", *tls_files]
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        self.address = self.hear()
        self.port = int(self.address.split(":")[1])

    def hear(self) -> str:
        assert self._process.stdout
        return str(self._process.stdout.readline().strip())

    def tell(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)

    def close(self) -> None:
        try:
            self._process.communicate(timeout=PATIENCE_S)
        finally:
            self._process.kill()
        assert self._process.returncode == 0, f"the server ended with {self._process.returncode}"


def _echo(request: Any, context: Any) -> None:
    if request.response_status.code:
        code = next(c for c in grpc.StatusCode if c.value[0] == request.response_status.code)
        if (body := dict(context.invocation_metadata()).get(ECHO_DETAIL)) is not None:
            status = new("RichStatus", code=code.value[0], message=request.response_status.message)
            status.details.add().Pack(new("Payload", body=body))
            context.set_trailing_metadata([(STATUS_DETAILS, status.SerializeToString())])
        context.abort(code, request.response_status.message)


def _echo_metadata(context: Any) -> None:
    metadata = dict(context.invocation_metadata())
    if ECHO_INITIAL in metadata:
        context.send_initial_metadata([(ECHO_INITIAL, metadata[ECHO_INITIAL])])
        assert metadata[ECHO_TRAILING] == b"\xab\xab\xab"
        context.set_trailing_metadata([(ECHO_TRAILING, metadata[ECHO_TRAILING])])


def _unary(request: Any, context: Any) -> Any:
    _echo_metadata(context)
    _echo(request, context)
    if request.response_compressed.value:
        context.set_compression(grpc.Compression.Gzip)
    return new("SimpleResponse", payload=zeros(request.response_size))


def _output(request: Any, context: Any) -> Iterator[Any]:
    _echo(request, context)
    for wanted in request.response_parameters:
        if wanted.compressed.value:
            context.set_compression(grpc.Compression.Gzip)
        else:
            context.disable_next_message_compression()
        yield new("StreamingOutputCallResponse", payload=zeros(wanted.size))


def _input(requests: Iterator[Any], _context: Any) -> Any:
    total = sum(len(request.payload.body) for request in requests)
    return new("StreamingInputCallResponse", aggregated_payload_size=total)


def _duplex(requests: Iterator[Any], context: Any) -> Iterator[Any]:
    _echo_metadata(context)
    for request in requests:
        yield from _output(request, context)


@contextlib.contextmanager
def grpcio_server(credentials: Any = None) -> Iterator[int]:
    """Serves gRPC's interoperability service, and gives its port."""
    methods = {
        "EmptyCall": ("unary_unary", lambda request, _: request, "Empty"),
        "UnaryCall": ("unary_unary", _unary, "SimpleRequest"),
        "StreamingOutputCall": ("unary_stream", _output, "StreamingOutputCallRequest"),
        "StreamingInputCall": ("stream_unary", _input, "StreamingInputCallRequest"),
        "FullDuplexCall": ("stream_stream", _duplex, "StreamingOutputCallRequest"),
    }
    handlers = {
        name: getattr(grpc, f"{kind}_rpc_method_handler")(
            behaviour, TYPES[request].FromString, lambda m: m.SerializeToString()
        )
        for name, (kind, behaviour, request) in methods.items()
    }
    service = grpc.method_handlers_generic_handler("grpc.testing.TestService", handlers)
    server = grpc.server(ThreadPoolExecutor(8), [service])
    address = "127.0.0.1:0"
    port = (
        server.add_secure_port(address, credentials)
        if credentials
        else server.add_insecure_port(address)
    )
    server.start()
    try:
        yield port
    finally:
        server.stop(None)


class Wiretap:
    """Passes one connection on to a local port, and sees which of its messages are compressed."""

    def __init__(self, port: int) -> None:
        self._seen = {"up": bytearray(), "down": bytearray()}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._relay, args=[port], daemon=True).start()

    def compressed(self, direction: str) -> list[bool]:
        """The flag of each message that has gone "up" or "down", stream after stream."""
        frames = bytes(self._seen[direction]).removeprefix(PREFACE)
        streams: defaultdict[bytes, bytes] = defaultdict(bytes)
        while len(frames) >= 9:
            end = 9 + int.from_bytes(frames[:3])
            if frames[3] == DATA:
                streams[frames[5:9]] += frames[9:end]
            frames = frames[end:]
        flags = []
        for records in streams.values():
            at = 0
            while at < len(records):
                flags.append(records[at] == 1)
                at += 5 + int.from_bytes(records[at + 1 : at + 5])
        return flags

    def _relay(self, port: int) -> None:
        with (
            self._listener,
            self._listener.accept()[0] as client,
            socket.create_connection(("127.0.0.1", port)) as server,
        ):
            threading.Thread(target=self._copy, args=[server, client, "down"], daemon=True).start()
            self._copy(client, server, "up")
            server.shutdown(socket.SHUT_RDWR)

    def _copy(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self._seen[direction] += data
                sink.sendall(data)
