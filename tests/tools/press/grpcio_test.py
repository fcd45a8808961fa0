"""press against a grpcio server. Debian lacks grpcio's reflection module, so that is served here.

It is as sparing as the protocol allows: only v1alpha, and one file for each question. It also lists
a service that it cannot describe, and one whose file does not compile.
"""

import contextlib
import importlib
import os
import subprocess
import unittest
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# These are installed for the distribution's Python alone, and have no annotations.
grpc: Any = importlib.import_module("grpc")
descriptor_pb2: Any = importlib.import_module("google.protobuf.descriptor_pb2")
message_factory: Any = importlib.import_module("google.protobuf.message_factory")

PROTOC = ["protoc", f"-I{os.environ['GRPC_PROTOS']}", "--include_imports", "-o/dev/stdout"]
PROTOS = ["grpc/testing/test.proto", "grpc/reflection/v1alpha/reflection.proto"]
FILES = descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(PROTOC + PROTOS)).file
TYPES = message_factory.GetMessages(FILES)
SERVICE = "grpc.testing.TestService"
REFLECTION = "grpc.reflection.v1alpha.ServerReflection"
BROKEN = descriptor_pb2.FileDescriptorProto(
    name="broken.proto",
    service=[{"name": "Broken", "method": [{"name": "Go", "input_type": "A", "output_type": "A"}]}],
)
# A service whose files both import one that the server does not have.
ORPHANS = [
    descriptor_pb2.FileDescriptorProto(name="a.proto", dependency=["gone.proto", "b.proto"]),
    descriptor_pb2.FileDescriptorProto(name="b.proto", dependency=["gone.proto"]),
]


def reflect(questions: Iterator[bytes], _context: Any) -> Iterator[bytes]:
    known = {file.name: file for file in FILES}
    known |= {SERVICE: known[PROTOS[0]], "Broken": BROKEN}
    for question in map(TYPES[f"{REFLECTION}Request"].FromString, questions):
        answer = TYPES[f"{REFLECTION}Response"]()
        if question.HasField("list_services"):
            for name in ["no.Descriptor", "Broken", "Orphan", SERVICE]:
                answer.list_services_response.service.add(name=name)
        elif question.file_containing_symbol == "Orphan":
            files = [orphan.SerializeToString() for orphan in ORPHANS]
            answer.file_descriptor_response.file_descriptor_proto.extend(files)
        elif file := known.get(question.file_containing_symbol or question.file_by_filename):
            answer.file_descriptor_response.file_descriptor_proto.append(file.SerializeToString())
        else:
            answer.error_response.error_message = "not found"
        yield answer.SerializeToString()


@contextlib.contextmanager
def serve(reflection: Any, sizes: list[int]) -> Iterator[int]:
    """Gives its port, and adds the response_size of each request to `sizes`."""

    def unary(request: bytes, _context: Any) -> bytes:
        sizes.append(TYPES["grpc.testing.SimpleRequest"].FromString(request).response_size)
        return b""

    def duplex(requests: Iterator[bytes], _context: Any) -> Iterator[bytes]:
        return (b"" for _ in requests)

    services = {
        SERVICE: {
            "UnaryCall": grpc.unary_unary_rpc_method_handler(unary),
            "FullDuplexCall": grpc.stream_stream_rpc_method_handler(duplex),
        }
    }
    if reflection:
        handler = grpc.stream_stream_rpc_method_handler(reflection)
        services[REFLECTION] = {"ServerReflectionInfo": handler}
    handlers = [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    server = grpc.server(ThreadPoolExecutor(4), handlers)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(None)


def press(port: int, *flags: str) -> subprocess.CompletedProcess[str]:
    load = ["--rate=50", "--warmup_s=0", "--duration_s=0.2", "--timeout=60000"]
    command = [os.environ["PRESS"], f"--server_addr=grpc://127.0.0.1:{port}", *load, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class Grpcio(unittest.TestCase):
    def assert_refused(self, port: int, method: str, words: str) -> None:
        run = press(port, f"--method={method}")
        self.assertEqual(run.returncode, 2, run.stdout)
        self.assertIn(words, run.stderr)

    def test_a_method_is_called_without_its_files(self) -> None:
        sizes: list[int] = []
        with serve(reflect, sizes) as port:
            run = press(port, "--method=UnaryCall", '--request={"responseSize": 7}')
        self.assertEqual(run.returncode, 0, run.stderr)
        self.assertEqual(sizes, [7] * 10)
        self.assertIn("not measured: /metrics of", run.stdout)

    def test_only_what_is_served_and_described_is_offered(self) -> None:
        with serve(reflect, []) as port:
            self.assert_refused(port, "Broken.Go", "all of its services: no.Descriptor: not found")
            self.assert_refused(port, "ReconnectService.Start", "in the server's reflection")

    def test_a_stream_goes_both_ways(self) -> None:
        with serve(reflect, []) as port:
            flags = ["--method=FullDuplexCall", "--stream_requests=3", "--expect=messages=3"]
            run = press(port, *flags, "--limits=errors<=0")
        self.assertEqual(run.returncode, 0, run.stdout)
        self.assertIn("between messages", run.stdout)

    def test_a_server_without_reflection_is_named_as_the_cause(self) -> None:
        with serve(None, []) as port:
            self.assert_refused(port, "UnaryCall", "the server has no reflection service")

    def test_an_answer_that_is_not_reflection_is_refused(self) -> None:
        for answers in [[], [b"\xff"]]:
            with serve(lambda *_, answers=answers: iter(answers), []) as port:
                self.assert_refused(port, "UnaryCall", "gRPC reflection failed")


if __name__ == "__main__":
    unittest.main()
