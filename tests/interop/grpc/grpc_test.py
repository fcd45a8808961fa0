"""gRPC and HTTP/2 against grpcio, curl and h2load.  GRPC_INTEROP=PROGRAM grpc_test.py [SUITE]"""

import gzip
import queue
import socket
import struct
import subprocess
import tempfile
import threading
import unittest
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpcio_peers as peers
from grpcio_peers import (
    DATA,
    ECHO_DETAIL,
    ECHO_INITIAL,
    ECHO_TRAILING,
    PATIENCE_S,
    PREFACE,
    grpc,
    method,
    new,
    zeros,
)

SERVICE = "/grpc.testing.TestService/"
REQUEST_SIZES = [27182, 8, 1828, 45904]
REPLY_SIZES = [31415, 9, 2653, 58979]
AWAIT_CANCELLATION = [("x-await-cancellation", "1")]


def large(**fields: Any) -> Any:
    return new("SimpleRequest", response_size=314159, payload=zeros(271828), **fields)


def asking(sizes: list[int], payload: int = 0, **fields: Any) -> Any:
    wanted = [{"size": size} for size in sizes]
    return new(
        "StreamingOutputCallRequest", response_parameters=wanted, payload=zeros(payload), **fields
    )


def sizes_of(replies: Iterator[Any]) -> list[int]:
    return [len(reply.payload.body) for reply in replies]


class WithServer(unittest.TestCase):
    def setUp(self) -> None:
        self.server = peers.FlareServer()
        self.addCleanup(self.server.close)
        self.connect(grpc.insecure_channel(self.server.address, peers.CHANNEL_OPTIONS))

    def connect(self, channel: Any) -> None:
        self.channel = self.enterContext(channel)
        streamed, summed = "StreamingOutputCallResponse", "StreamingInputCallResponse"
        self.empty = method(channel, "unary_unary", SERVICE + "EmptyCall", "Empty")
        self.unary = method(channel, "unary_unary", SERVICE + "UnaryCall", "SimpleResponse")
        self.output = method(channel, "unary_stream", SERVICE + "StreamingOutputCall", streamed)
        self.input = method(channel, "stream_unary", SERVICE + "StreamingInputCall", summed)
        self.duplex = method(channel, "stream_stream", SERVICE + "FullDuplexCall", streamed)

    def tap(self) -> peers.Wiretap:
        tap = peers.Wiretap(self.server.port)
        self.connect(grpc.insecure_channel(tap.address, peers.CHANNEL_OPTIONS))
        return tap

    def open(self, start: Callable[..., Any], **options: Any) -> tuple[Any, Callable[[Any], None]]:
        """Returns the call, and a function that sends a request, or half-closes for None."""
        requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.addCleanup(requests.put, None)
        return start(iter(requests.get, None), **options), requests.put

    def fails(self, code: str, action: Callable[..., Any], *arguments: Any, **options: Any) -> str:
        with self.assertRaises(grpc.RpcError) as caught:
            action(*arguments, **options)
        self.assertEqual(caught.exception.code().name, code, caught.exception.details())
        return str(caught.exception.details())


class GrpcioClient(WithServer):
    """First come the cases of gRPC's interoperability test descriptions, under their names."""

    def test_empty_unary(self) -> None:
        self.assertEqual(self.empty(new("Empty")), new("Empty"))

    def test_large_unary(self) -> None:
        self.assertEqual(self.unary(large()).payload.body, bytes(314159))

    def test_client_compressed_unary(self) -> None:
        tap, expecting = self.tap(), large(expect_compressed={"value": True})
        self.fails("INVALID_ARGUMENT", self.unary, expecting)
        for compression in grpc.Compression.Gzip, grpc.Compression.Deflate:
            reply = self.unary(expecting, compression=compression)
            self.assertEqual(reply.payload.body, bytes(314159))
        reply = self.unary(large(expect_compressed={"value": False}))
        self.assertEqual(reply.payload.body, bytes(314159))
        self.assertEqual(tap.compressed("up"), [False, True, True, False])

    def test_server_compressed_unary(self) -> None:
        tap = self.tap()
        for compressed in True, False:
            reply = self.unary(large(response_compressed={"value": compressed}))
            self.assertEqual(reply.payload.body, bytes(314159))
        self.assertEqual(tap.compressed("down"), [True, False])

    def test_client_streaming(self) -> None:
        requests = (new("StreamingInputCallRequest", payload=zeros(n)) for n in REQUEST_SIZES)
        self.assertEqual(self.input(requests).aggregated_payload_size, 74922)

    def test_client_compressed_streaming(self) -> None:
        """A grpcio client cannot exempt the second message. Our own does, against this server."""
        requests = [
            new("StreamingInputCallRequest", payload=zeros(size), expect_compressed={"value": flag})
            for size, flag in [(27182, True), (45904, False)]
        ]
        self.fails("INVALID_ARGUMENT", self.input, iter(requests[:1]))
        reply = self.input(iter(requests), compression=grpc.Compression.Gzip)
        self.assertEqual(reply.aggregated_payload_size, 73086)

    def test_server_streaming(self) -> None:
        self.assertEqual(sizes_of(self.output(asking(REPLY_SIZES))), REPLY_SIZES)

    def test_server_compressed_streaming(self) -> None:
        tap = self.tap()
        request = asking([31415, 92653])
        request.response_parameters[0].compressed.value = True
        self.assertEqual(sizes_of(self.output(request)), [31415, 92653])
        self.assertEqual(tap.compressed("down"), [True, False])

    def test_ping_pong(self) -> None:
        call, send = self.open(self.duplex)
        for request_size, reply_size in zip(REQUEST_SIZES, REPLY_SIZES, strict=True):
            send(asking([reply_size], request_size))
            self.assertEqual(len(next(call).payload.body), reply_size)
        send(None)
        self.assertEqual(list(call), [])

    def test_empty_stream(self) -> None:
        self.assertEqual(list(self.duplex(iter([]))), [])

    def test_custom_metadata(self) -> None:
        initial, trailing = (
            (ECHO_INITIAL, "test_initial_metadata_value"),
            (ECHO_TRAILING, b"\xab" * 3),
        )
        _, unary = self.unary.with_call(large(), metadata=[initial, trailing])
        duplex = self.duplex(iter([asking([314159], 271828)]), metadata=[initial, trailing])
        self.assertEqual(sizes_of(duplex), [314159])
        for call in unary, duplex:
            self.assertIn(initial, call.initial_metadata())
            self.assertIn(trailing, call.trailing_metadata())

    def test_status_code_and_message(self) -> None:
        for text in "test status message", " \t\n100% \r\n \u263a \U0001f608\t\n ":
            status = {"code": 2, "message": text}
            self.assertEqual(self.fails("UNKNOWN", self.unary, large(response_status=status)), text)
            call = self.duplex(iter([asking([], response_status=status)]))
            self.assertEqual(self.fails("UNKNOWN", list, call), text)

    def test_error_details(self) -> None:
        """They repeat the code and the text, and fit grpcio's limit beside the longest text."""
        body = bytes(range(256)) * 7
        metadata = [(ECHO_DETAIL, body)]
        for text in "gone", "\u263a" * 3000:
            status = {"code": 305, "message": text}
            unary = self.unary.future(large(response_status=status), metadata=metadata)
            duplex = self.duplex(iter([asking([1], response_status=status)]), metadata=metadata)
            self.fails("NOT_FOUND", list, duplex)
            for call in unary, duplex:
                sent = dict(call.trailing_metadata())[peers.STATUS_DETAILS]
                rich, payload = peers.TYPES["RichStatus"].FromString(sent), new("Payload")
                self.assertEqual((rich.code, rich.message), (5, call.details()))
                self.assertTrue(rich.message and text.startswith(rich.message))
                self.assertTrue(rich.details[0].Unpack(payload))
                self.assertEqual(payload.body, body)

    def test_unimplemented_method_and_service(self) -> None:
        for service in "TestService", "UnimplementedService":
            path = f"/grpc.testing.{service}/UnimplementedCall"
            self.fails(
                "UNIMPLEMENTED", method(self.channel, "unary_unary", path, "Empty"), new("Empty")
            )

    def test_cancel_after_begin(self) -> None:
        call, _ = self.open(self.input.future)
        call.cancel()
        self.assertEqual(call.code().name, "CANCELLED")

    def test_cancel_after_first_response(self) -> None:
        call, send = self.open(self.duplex)
        send(asking([31415], 27182))
        next(call)
        call.cancel()
        self.fails("CANCELLED", next, call)

    def test_timeout_on_sleeping_server(self) -> None:
        call, send = self.open(self.duplex, timeout=0.001)
        send(asking([], 27182))
        self.fails("DEADLINE_EXCEEDED", next, call)

    def test_concurrent_large_unary(self) -> None:
        calls = [self.unary.future(large()) for _ in range(100)]
        self.assertEqual(sizes_of(call.result() for call in calls), [314159] * 100)

    def test_rpc_soak(self) -> None:
        for _ in range(10):
            self.test_large_unary()

    def test_channel_soak(self) -> None:
        options = [*peers.CHANNEL_OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
        for _ in range(10):
            self.connect(grpc.insecure_channel(self.server.address, options))
            self.test_large_unary()
            self.channel.close()

    def test_handler_sees_deadline_and_cancellation(self) -> None:
        for timeout, line in (None, "waiting"), (3600, "waiting until a deadline"):
            call = self.empty.future(new("Empty"), metadata=AWAIT_CANCELLATION, timeout=timeout)
            self.assertEqual(self.server.hear(), line)
            call.cancel()
            self.assertEqual(self.server.hear(), "cancelled")

    def test_codes_are_mapped(self) -> None:
        codes = {3: "DEADLINE_EXCEEDED", 5: "INTERNAL", 11: "RESOURCE_EXHAUSTED", 14: "UNAVAILABLE"}
        codes |= {200: "CANCELLED", 1234: "UNKNOWN"}
        codes |= {
            300 + c.value[0]: c.name
            for c in grpc.StatusCode
            if c.value[0] not in (0, 1, 2, 4, 12, 14)
        }
        for ours, theirs in codes.items():
            self.fails(theirs, self.unary, new("SimpleRequest", response_status={"code": ours}))

    def test_message_over_the_limit_fails_only_its_call(self) -> None:
        request = new("SimpleRequest", payload=zeros(5 << 20))
        self.assertIn("exceeds the limit", self.fails("RESOURCE_EXHAUSTED", self.unary, request))
        self.fails("RESOURCE_EXHAUSTED", self.unary, request, compression=grpc.Compression.Gzip)
        self.fails("RESOURCE_EXHAUSTED", list, self.duplex(iter([asking([], 5 << 20)])))
        self.test_large_unary()

    def test_unread_stream_holds_up_no_other(self) -> None:
        call = self.duplex(iter([asking([100_000], 100_000)] * 400))
        for _ in range(20):
            self.test_large_unary()
        self.assertEqual(sizes_of(call), [100_000] * 400)

    def test_stopping_lets_calls_in_flight_finish(self) -> None:
        call, send = self.open(self.duplex)
        send(asking([1]))
        next(call)
        self.server.tell("stop")
        with self.assertRaises(grpc.RpcError) as caught:
            while True:
                self.empty(new("Empty"))
        self.assertEqual(caught.exception.code().name, "UNAVAILABLE")
        send(asking([3_000_000] * 4))
        send(None)
        self.assertEqual(sizes_of(call), [3_000_000] * 4)


def run_cases(cases: str, *target: str) -> None:
    """Those of client_cases.cc."""
    command = [peers.PROGRAM, *target, f"--gtest_filter={cases}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "[       OK ]" in done.stdout, done.stdout + done.stderr


class FlareClient(unittest.TestCase):
    def test_against_grpcio(self) -> None:
        with peers.grpcio_server() as port:
            run_cases("-OwnServer.*", f"grpc://127.0.0.1:{port}")

    def test_only_the_chosen_messages_are_compressed(self) -> None:
        ours = peers.FlareServer()
        self.addCleanup(ours.close)
        for port in self.enterContext(peers.grpcio_server()), ours.port:
            for side, direction in ("Client", "up"), ("Server", "down"):
                for kind in "Unary", "Streaming":
                    tap = peers.Wiretap(port)
                    run_cases(f"Interop.{side}Compressed{kind}", f"grpc://{tap.address}")
                    self.assertEqual(tap.compressed(direction), [True, False], side + kind)

    def test_against_our_server(self) -> None:
        server = peers.FlareServer()
        self.addCleanup(server.close)
        run_cases("-*HearsOf*", f"grpc://{server.address}")
        command = [peers.PROGRAM, f"grpc://{server.address}", "--gtest_filter=*HearsOf*"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as client:
            for line in "waiting", "cancelled":
                self.assertEqual(server.hear(), line)
                print(file=client.stdin, flush=True)
        self.assertEqual(client.returncode, 0)


class Tls(WithServer):
    def setUp(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.certificate, self.key = folder / "certificate", folder / "key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        command += f" -out {self.certificate} -keyout {self.key}"
        subprocess.run(command.split(), check=True, capture_output=True)
        self.server = peers.FlareServer(str(self.certificate), str(self.key))
        self.addCleanup(self.server.close)

    def test_grpcio_calls_us(self) -> None:
        credentials = grpc.ssl_channel_credentials(self.certificate.read_bytes())
        self.connect(grpc.secure_channel(self.server.address, credentials, peers.CHANNEL_OPTIONS))
        self.assertEqual(self.unary(large()).payload.body, bytes(314159))
        self.assertEqual(sizes_of(self.duplex(iter([asking(REPLY_SIZES)]))), REPLY_SIZES)

    def test_we_call_grpcio(self) -> None:
        pair = self.key.read_bytes(), self.certificate.read_bytes()
        with peers.grpcio_server(grpc.ssl_server_credentials([pair])) as port:
            run_cases("Interop.*", f"grpc+tls://127.0.0.1:{port}", str(self.certificate))

    def test_curl_is_offered_http2(self) -> None:
        command = ["curl", "-si", "--noproxy", "*", "--cacert", str(self.certificate)]
        answer = subprocess.check_output([*command, f"https://{self.server.address}/healthz"])
        self.assertTrue(answer.startswith(b"HTTP/2 200"), answer)


class StandardServices(WithServer):
    def health(self, kind: str, name: str, service: str = "") -> Any:
        call = method(self.channel, kind, f"/grpc.health.v1.Health/{name}", "HealthCheckResponse")
        return call(new("HealthCheckRequest", service=service))

    def test_health_follows_readiness(self) -> None:
        serving, not_serving, unknown = 1, 2, 3
        for service in "", "grpc.testing.TestService":
            self.assertEqual(self.health("unary_unary", "Check", service).status, serving)
        self.fails("NOT_FOUND", self.health, "unary_unary", "Check", "no.Such")
        self.assertEqual(next(self.health("unary_stream", "Watch", "no.Such")).status, unknown)
        watch = self.health("unary_stream", "Watch")
        self.assertEqual(next(watch).status, serving)
        for line, status in ("unready", not_serving), ("ready", serving):
            self.server.tell(line)
            self.assertEqual(next(watch).status, status)
            self.assertEqual(self.health("unary_unary", "Check").status, status)
        self.server.tell("stop")
        self.assertEqual(next(watch).status, not_serving)
        self.fails("UNAVAILABLE", next, watch)

    def reflect(self, version: str, **question: Any) -> Any:
        path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        call = method(self.channel, "stream_stream", path, "ServerReflectionResponse")
        [answer] = call(iter([new("ServerReflectionRequest", **question)]))
        return answer

    def files(self, version: str, **question: Any) -> list[str]:
        found = self.reflect(version, **question).file_descriptor_response.file_descriptor_proto
        return [peers.descriptor_pb2.FileDescriptorProto.FromString(file).name for file in found]

    def test_reflection_describes_every_service(self) -> None:
        imports = ["google/protobuf/empty.proto", "google/protobuf/wrappers.proto"]
        for version in "v1", "v1alpha":
            listed = self.reflect(version, list_services="").list_services_response.service
            self.assertIn("grpc.testing.TestService", [service.name for service in listed])
            self.assertEqual(len(listed), 4)
            for service in listed:
                self.assertTrue(self.files(version, file_containing_symbol=service.name))
            files = self.files(version, file_containing_symbol="grpc.testing.TestService.UnaryCall")
            self.assertEqual(files, ["interop.proto", *imports])
            self.assertEqual(self.files(version, file_by_filename=imports[0]), imports[:1])
            answer = self.reflect(version, all_extension_numbers_of_type="grpc.testing.Reply")
            self.assertEqual(
                answer.all_extension_numbers_response.base_type_name, "grpc.testing.Reply"
            )

    def test_reflection_tells_nothing_of_the_rest_of_the_process(self) -> None:
        for name in "no.Such", "flare.internal.health.Health":
            self.assertEqual(
                self.reflect("v1", file_containing_symbol=name).error_response.error_code, 5
            )


class Stopping(unittest.TestCase):
    def test_servers_that_stop_under_load_fail_no_call(self) -> None:
        servers = [peers.FlareServer() for _ in range(4)]
        self.addCleanup(servers[-1].close)
        target = "ipv4:" + ",".join(server.address for server in servers)
        options = [*peers.CHANNEL_OPTIONS, ("grpc.lb_policy_name", "round_robin")]
        channel = self.enterContext(grpc.insecure_channel(target, options))
        empty = method(channel, "unary_unary", SERVICE + "EmptyCall", "Empty")
        answered, done = threading.Semaphore(0), threading.Event()
        failures = []

        def call() -> None:
            while not done.is_set():
                for reply in [empty.future(new("Empty"), PATIENCE_S) for _ in range(16)]:
                    if reply.exception():
                        failures.append(reply.details())
                answered.release()

        with ThreadPoolExecutor() as pool:
            callers = [pool.submit(call) for _ in range(4)]
            try:
                for server in servers[:-1]:
                    for _ in range(20):
                        answered.acquire(timeout=PATIENCE_S)
                    server.close()
            finally:
                done.set()
        self.assertEqual([caller.exception() for caller in callers], [None] * 4)
        self.assertEqual(failures, [])


HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, CONTINUATION = 1, 3, 4, 6, 7, 9
END_STREAM, END_HEADERS = 1, 4


def frame(kind: int, flags: int, stream: int, body: bytes = b"") -> bytes:
    return len(body).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + body


def frames_from(peer: socket.socket) -> Iterator[tuple[int, bytes]]:
    """The type and the body of each."""
    with peer.makefile("rb") as replies:
        while header := replies.read(9):
            yield header[3], replies.read(int.from_bytes(header[:3]))


def field(name: str, value: str) -> bytes:
    """An HPACK literal, for names and values of under 127 bytes."""
    return bytes([0, len(name), *name.encode(), len(value), *value.encode()])


def head(path: str) -> bytes:
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
    return b"".join(field(*item) for item in fields.items())


def record(message: bytes, flag: int = 0) -> bytes:
    return struct.pack("!BI", flag, len(message)) + message


class Http2(WithServer):
    def curl(self, path: str, *options: str, body: bytes | None = None) -> tuple[str, bytes]:
        """Returns the head with the trailers, and the body."""
        command = ["curl", "-sS", "--noproxy", "*", "--http2-prior-knowledge", "-D/dev/stderr"]
        command += [*options, *([] if body is None else ["--data-binary", "@-"])]
        url = f"http://{self.server.address}{path}"
        done = subprocess.run([*command, url], input=body, capture_output=True, timeout=PATIENCE_S)
        return done.stderr.decode(), done.stdout

    def connect_raw(self, *frames: bytes) -> socket.socket:
        peer = socket.create_connection(("127.0.0.1", self.server.port), PATIENCE_S)
        peer.sendall(b"".join([PREFACE, frame(SETTINGS, 0, 0), *frames]))
        return peer

    def raw(self, *frames: bytes) -> Iterator[tuple[int, bytes]]:
        with self.connect_raw(*frames) as peer:
            yield from frames_from(peer)

    def goaway_codes(self, *frames: bytes) -> list[int]:
        return [int.from_bytes(body[4:8]) for kind, body in self.raw(*frames) if kind == GOAWAY]

    def test_plain_handlers_answer(self) -> None:
        sent = bytes(range(256)) * 12000
        fields, body = self.curl("/mirror?q=1", "-HCookie: a=1", "-HCookie: b=2", body=sent)
        self.assertTrue(body == sent)
        for line in "HTTP/2 200", "x-cookie: a=1; b=2", "x-uri: /mirror?q=1", "date: ":
            self.assertIn(line, fields)
        self.assertEqual(self.curl("/healthz")[1], b"ok\n")
        self.assertIn("content-length: 3", self.curl("/healthz", "--head")[0])
        self.assertIn("HTTP/2 404", self.curl("/nowhere")[0])
        self.assertIn("HTTP/2 413", self.curl("/mirror", body=bytes(5 << 20))[0])

    def test_json_calls_answer(self) -> None:
        path, json = "/rpc/grpc.testing.TestService.UnaryCall", "-HContent-Type: application/json"
        self.assertIn(b'"AAAA"', self.curl(path, json, body=b'{"response_size": 3}')[1])
        self.assertIn("rpc-error-code: 5", self.curl(path, json, body=b"{")[0])
        self.assertIn("HTTP/2 415", self.curl(path, body=b"{}")[0])

    def test_faulty_grpc_requests_are_told_why(self) -> None:
        empty = record(b"")
        cases = [
            (b"", "X: 1", 12, "exactly one message"),
            (empty * 2, "X: 1", 12, "exactly one message"),
            (record(b"abc")[:-1], "X: 1", 13, "exactly one message"),
            (record(b"", 2), "X: 1", 13, "must be 0 or 1"),
            (record(b"\xff"), "X: 1", 13, "cannot parse"),
            (record(gzip.compress(b""), 1), "X: 1", 13, "does not say how"),
            (record(b"junk", 1), "grpc-encoding: gzip", 13, "cannot parse"),
            (empty, "grpc-encoding: brotli", 12, "grpc-accept-encoding: identity,gzip"),
            (empty, "grpc-timeout: soon", 13, "grpc-timeout must be"),
            (empty, "grpc-timeout: 99999999H", 0, ""),
        ]
        for body, extra, code, text in cases:
            options = ["-HContent-Type: application/grpc", f"-H{extra}"]
            fields, _ = self.curl(SERVICE + "EmptyCall", *options, body=body)
            self.assertIn(f"grpc-status: {code}\r", fields)
            self.assertIn(text, fields)
        fields, _ = self.curl("/grpc/testing.TestService.EmptyCall", options[0], body=empty)
        self.assertIn("grpc-status: 12\r", fields)

    def test_h2load_is_answered(self) -> None:
        command = ["h2load", "-n20000", "-c4", "-m25", f"http://{self.server.address}/healthz"]
        self.assertIn("20000 2xx", subprocess.check_output(command, text=True, timeout=PATIENCE_S))

    def test_ping_is_answered_and_stopping_says_goaway_twice(self) -> None:
        request = frame(HEADERS, END_HEADERS | END_STREAM, 1, head("/mirror"))
        replies = self.raw(request, frame(PING, 0, 0, b"12345678"))
        self.assertIn((PING, b"12345678"), replies)
        self.server.tell("stop")
        goaways = [struct.unpack("!II", body) for kind, body in replies if kind == GOAWAY]
        self.assertEqual(goaways, [(2**31 - 1, 0), (1, 0)])

    def test_stream_that_waits_for_window_ends_with_its_client(self) -> None:
        fields = head(SERVICE + "StreamingOutputCall") + field("content-type", "application/grpc")
        request = record(asking([100_000] * 10).SerializeToString())
        with self.connect_raw(
            frame(HEADERS, END_HEADERS, 1, fields), frame(DATA, END_STREAM, 1, request)
        ) as peer:
            self.assertIn(DATA, (kind for kind, _ in frames_from(peer)))
            peer.shutdown(socket.SHUT_WR)
            while peer.recv(65536):  # Until the server closes, which it does once the handler ends.
                pass

    def test_broken_framing_ends_the_connection(self) -> None:
        self.assertEqual(self.goaway_codes(frame(DATA, 0, 0, b"x")), [1])  # PROTOCOL_ERROR
        self.assertEqual(self.empty(new("Empty")), new("Empty"))

    def test_endless_resets_end_the_connection(self) -> None:
        request, cancel = head("/mirror"), (8).to_bytes(4)
        pairs = (
            frame(HEADERS, END_HEADERS, n, request) + frame(RST_STREAM, 0, n, cancel)
            for n in range(1, 22000, 2)
        )
        self.assertEqual(self.goaway_codes(*pairs), [11])  # ENHANCE_YOUR_CALM

    def test_oversized_head_fails_only_its_request(self) -> None:
        padding = [frame(CONTINUATION, 0, 1, field("x", "y" * 120) * 120)] * 5
        request = [
            frame(HEADERS, END_STREAM, 1, head("/mirror")),
            *padding,
            frame(CONTINUATION, END_HEADERS, 1),
        ]
        self.assertIn((DATA, b"the header fields exceed 65536 bytes\n"), self.raw(*request))


if __name__ == "__main__":
    unittest.main()
