"""Exported spans, as OpenTelemetry's own messages decode them.  otlp_test.py SUBJECT"""

import gzip
import ssl
import subprocess
import threading
import time
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.trace.v1 import trace_pb2 as trace
from subject import PARENT_ID, SAMPLED, TRACE_ID, WithSubjects, ask, eventually, free_port

UNSAMPLED = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-00"}


def as_dict(attributes: Any) -> dict[str, Any]:
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


class Exported(NamedTuple):
    resource: dict[str, Any]
    span: Any
    attributes: dict[str, Any]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "Collector"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        self.server.requests.append((self.path, self.headers, time.monotonic()))
        self.server.answering.wait()
        status, answer = self.server.answers.pop(0) if self.server.answers else (200, b"")
        if status == 200:
            self.server.batches.append(service.ExportTraceServiceRequest.FromString(body))
        self.send_response(status)
        self.send_header("Retry-After", "1")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_: Any) -> None:
        pass


class Collector(ThreadingHTTPServer):
    """Its port is its own from the start, and refuses connections until it is opened."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.socket.bind(self.server_address)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.requests: list[Any] = []
        self.batches: list[Any] = []
        self.answers: list[tuple[int, bytes]] = []
        self.answering = threading.Event()
        self.answering.set()

    def handle_error(self, *_: Any) -> None:
        """An exporter that has given up has hung up."""

    def spans(self) -> list[Exported]:
        return [
            Exported(as_dict(group.resource.attributes), span, as_dict(span.attributes))
            for batch in self.batches
            for group in batch.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def tree(self, parent: bytes = b"", indent: str = "") -> list[str]:
        lines = []
        for resource, span, _ in self.spans():
            if span.parent_span_id == parent:
                kind = trace.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_").lower()
                lines.append(f"{indent}{resource['service.name']} {kind} {span.name}")
                lines += self.tree(span.span_id, indent + " ")
        return lines


class WithCollector(WithSubjects):
    def setUp(self) -> None:
        self.collector = Collector()
        self.addCleanup(self.collector.server_close)

    def open_collector(self) -> None:
        self.collector.server_activate()
        threading.Thread(target=self.collector.serve_forever, args=(0.01,)).start()
        self.addCleanup(self.collector.shutdown)
        self.addCleanup(self.collector.answering.set)

    def otel(self, name: str = "front", **others: str) -> dict[str, str]:
        variables = {"SERVICE_NAME": name, "EXPORTER_OTLP_ENDPOINT": self.collector.url} | others
        return {f"OTEL_{key}": value for key, value in variables.items()}


class Spans(WithCollector):
    def setUp(self) -> None:
        super().setUp()
        self.open_collector()

    def test_they_form_one_tree_across_two_services_and_a_query(self) -> None:
        before = time.time_ns()
        port, folder = str(free_port()), str(self.scratch())
        redis = self.spawn("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", folder)
        redis.await_log("Ready to accept connections")
        back = self.serve(f"--redis=redis://127.0.0.1:{port}", **self.otel("back"))
        front = self.serve(f"--next={back.uri('grpc')}", **self.otel())
        status, reply = front.call("hi")
        ask(front.port, "GET", "/healthz")
        ask(front.port, "GET", "/metrics")
        front.stop()
        back.stop()

        self.assertEqual(
            self.collector.tree(),
            [
                "front server flare.test.Probe/First",
                " front internal relay",
                "  front client flare.test.Probe/Second",
                "   back server flare.test.Probe/Second",
                "    back client GET",
            ],
        )
        spans = sorted(self.collector.spans(), key=lambda one: one.span.start_time_unix_nano)
        self.assertEqual((status, len(spans)), (200, 5))
        for _, span, _ in spans:
            self.assertEqual((len(span.trace_id), len(span.span_id)), (16, 8))
            self.assertIn(span.trace_id.hex(), reply)
            self.assertTrue(before < span.start_time_unix_nano < span.end_time_unix_nano)
            self.assertLess(span.end_time_unix_nano, time.time_ns())
        root, relay, client, _, query = (one.attributes for one in spans)
        self.assertEqual(query, query | {"db.system.name": "redis", "server.port": int(port)})
        self.assertEqual(root, root | {"note.text": "hi", "network.peer.address": "127.0.0.1"})
        self.assertEqual(relay, {"integer": -7, "real": 0.5, "truth": False, "bytes": "\\xff"})
        self.assertEqual(
            client,
            {
                "rpc.system.name": "grpc",
                "rpc.method": "flare.test.Probe/Second",
                "rpc.response.status_code": "OK",
                "server.address": "127.0.0.1",
                "server.port": back.port,
            },
        )
        self.assertIn(f"First was called trace_id={spans[0].span.trace_id.hex()}", front.log())

    def test_a_client_flushes_its_spans_and_its_root_as_it_exits(self) -> None:
        flags = ["--calls=2", f"--next={self.serve().uri('flare')}"]
        self.assertEqual(self.launch(*flags, **self.otel("apart")).wait(), 0)
        self.assertEqual(self.launch(*flags, "--start_trace", **self.otel("one")).wait(), 0)
        call = "client flare.test.Probe/First"
        self.assertEqual(
            self.collector.tree(),
            [f"apart {call}"] * 2 + ["one internal trace"] + [f" one {call}"] * 2,
        )

    def test_only_the_servers_own_failure_is_an_error_and_it_shows_no_secret(self) -> None:
        server = self.serve(**self.otel())
        server.call("missing")
        server.call("broken")
        ask(server.port, "GET", "/hello/you?token=secret", fields=SAMPLED | {"tracestate": "a=1"})
        server.stop()
        spans = sorted(self.collector.spans(), key=lambda one: one.span.start_time_unix_nano)
        missing, broken, hello = spans
        self.assertEqual(missing.attributes["rpc.response.status_code"], "not_found")
        self.assertEqual(missing.span.status.code, trace.Status.STATUS_CODE_UNSET)
        self.assertEqual(broken.span.status.code, trace.Status.STATUS_CODE_ERROR)
        self.assertEqual(broken.span.status.message, "it broke, password=***")
        self.assertEqual((hello.span.name, hello.span.trace_state), ("GET /hello", "a=1"))
        self.assertEqual(hello.span.parent_span_id.hex(), PARENT_ID)
        expected = {"http.route": "/hello", "url.path": "/hello/you"}
        expected |= {"http.request.method": "GET"}
        self.assertEqual(hello.attributes, hello.attributes | expected)
        self.assertEqual(hello.attributes["http.response.status_code"], 200)

    def test_each_sampler_keeps_what_it_should(self) -> None:
        low = {"traceparent": f"00-{'f' * 18}{'7' * 14}-{PARENT_ID}-01"}
        high = {"traceparent": f"00-{'0' * 18}{'8' * 14}-{PARENT_ID}-00"}
        parents = {"root": {}, "on": SAMPLED, "off": UNSAMPLED, "low": low, "high": high}
        for sampler, asked, kept in (
            ("", "root on off", "on root"),
            ("always_on", "root on off", "off on root"),
            ("ALWAYS_OFF", "root on off", ""),
            ("parentbased_always_off", "root on off", "on"),
            ("traceidratio", "low high", "high"),
            ("parentbased_traceidratio", "low high", "low"),
        ):
            self.collector.batches.clear()
            server = self.serve(**self.otel(TRACES_SAMPLER=sampler, TRACES_SAMPLER_ARG="0.5"))
            for name in asked.split():
                server.call(name, parents[name])
            server.stop()
            names = sorted(one.attributes["note.text"] for one in self.collector.spans())
            self.assertEqual(" ".join(names), kept, sampler)

    def test_the_first_service_samples_for_all_and_keeps_whole_traces(self) -> None:
        back = self.serve(**self.otel("back"))
        ratio = {"TRACES_SAMPLER": "parentbased_traceidratio", "TRACES_SAMPLER_ARG": "0.25"}
        flags = ["--calls=400", f"--next={back.uri('flare')}"]
        self.assertEqual(self.launch(*flags, **self.otel(**ratio)).wait(), 0)
        back.stop()
        traces = len(self.collector.spans()) // 2
        self.assertTrue(40 < traces < 160, traces)  # Seven standard deviations.
        pair = ["front client flare.test.Probe/First", " back server flare.test.Probe/First"]
        self.assertEqual(self.collector.tree(), pair * traces)

    def test_the_variables_shape_the_requests_which_are_not_traced(self) -> None:
        variables = self.otel(
            EXPORTER_OTLP_TRACES_ENDPOINT=self.collector.url + "/as/it/is",
            EXPORTER_OTLP_HEADERS="Authorization=Bearer%20a=b, x-team = shop",
            EXPORTER_OTLP_COMPRESSION="gzip",
            RESOURCE_ATTRIBUTES="service.name=loses,region=eu%2Cwest",
            BSP_MAX_EXPORT_BATCH_SIZE="2",
            BSP_SCHEDULE_DELAY="3600000",
        )
        server = self.serve(**variables)
        for _ in range(5):
            server.call()
        eventually(lambda: self.collector.batches)  # A full batch waits for nothing.
        server.stop()
        sizes = [len(one.resource_spans[0].scope_spans[0].spans) for one in self.collector.batches]
        self.assertEqual((sum(sizes), max(sizes)), (5, 2))
        path, fields, _ = self.collector.requests[0]
        names = ("Authorization", "x-team", "Content-Type", "Content-Encoding", "traceparent")
        self.assertEqual(
            [path, *(fields[name] for name in names)],
            ["/as/it/is", "Bearer a=b", "shop", "application/x-protobuf", "gzip", None],
        )
        resource = self.collector.spans()[0].resource
        self.assertEqual((resource["service.name"], resource["region"]), ("front", "eu,west"))

    def test_they_can_be_turned_off(self) -> None:
        for off in ({"SDK_DISABLED": "True"}, {"TRACES_EXPORTER": "none"}):
            server = self.serve(**self.otel(**off))
            server.call(fields=SAMPLED)
            server.stop()
        self.assertEqual(self.collector.requests, [])

    def test_what_is_wrong_or_unsupported_is_named_and_the_rest_works(self) -> None:
        wrong = {
            "EXPORTER_OTLP_PROTOCOL": "grpc",
            "EXPORTER_OTLP_HEADERS": "hunter2",
            "EXPORTER_OTLP_TIMEOUT": "10s",
            "EXPORTER_OTLP_COMPRESSION": "zstd",
            "TRACES_EXPORTER": "otlp,zipkin",
            "TRACES_SAMPLER": "xray",
            "PROPAGATORS": "tracecontext,b3",
            "BSP_MAX_QUEUE_SIZE": "0",
            "SPAN_EVENT_COUNT_LIMIT": "1",
        }
        server = self.serve(**self.otel(METRICS_EXPORTER="none", **wrong))
        server.call()
        server.stop()
        self.assertEqual([path for path, _, _ in self.collector.requests], ["/v1/traces"])
        for name in wrong:
            self.assertRegex(server.log(), rf"(?m)^W.*\] OTEL_{name}\b")
        self.assertNotRegex(server.log(), "hunter2|OTEL_METRICS")


class Trouble(WithCollector):
    def test_spans_wait_for_a_collector_that_is_down(self) -> None:
        server = self.serve(**self.otel(BSP_SCHEDULE_DELAY="1", BSP_EXPORT_TIMEOUT="0"))
        self.assertEqual(server.call()[0], 200)
        eventually(lambda: "fail_to_connect" in ask(server.port, "GET", "/metrics")[1])
        self.open_collector()
        eventually(lambda: server.metric("flare_spans_exported_total") == 1)

    def test_one_that_stays_down_does_not_hold_up_the_exit(self) -> None:
        server = self.serve(**self.otel(BSP_EXPORT_TIMEOUT="0"))
        server.call()
        server.stop()
        self.assertIn(f"Dropped 1 spans for the collector at {self.collector.url}", server.log())

    def test_one_that_hangs_holds_up_neither_calls_nor_the_exit_and_the_queue_is_bounded(
        self,
    ) -> None:
        self.open_collector()
        self.collector.answering.clear()
        patient = {"BSP_EXPORT_TIMEOUT": "0", "EXPORTER_OTLP_TIMEOUT": "0"}
        server = self.serve(**self.otel(BSP_MAX_QUEUE_SIZE="10", BSP_SCHEDULE_DELAY="1", **patient))
        server.call()
        eventually(lambda: self.collector.requests)
        self.assertEqual(self.launch("--calls=100", f"--next={server.uri('flare')}").wait(), 0)
        self.assertEqual(server.metric("flare_spans_dropped_total"), 90)
        self.collector.answering.set()
        eventually(lambda: server.metric("flare_spans_exported_total") == 11)
        self.assertIn("OTEL_BSP_MAX_QUEUE_SIZE", server.await_log("Dropped 90 spans.*")[0])

        self.collector.answering.clear()
        server.call()
        server.stop()

    def test_only_a_passing_failure_is_tried_again_and_not_before_the_collector_says(self) -> None:
        self.open_collector()
        partly = service.ExportTraceServiceResponse(partial_success={"rejected_spans": 1})
        self.collector.answers = [(503, b""), (400, b""), (200, partly.SerializeToString())]
        server = self.serve(**self.otel(BSP_SCHEDULE_DELAY="1"))
        server.call()
        server.await_log("Dropped 1 spans .* HTTP status 400")
        server.call()
        eventually(lambda: server.metric("flare_spans_dropped_total") == 2)
        first, again, _ = (at for _, _, at in self.collector.requests)
        self.assertGreaterEqual(again - first, 1)

    def test_tls_needs_the_collectors_authority(self) -> None:
        folder = self.scratch()
        certificate, key = str(folder / "certificate"), str(folder / "key")
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=c"
        more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
        subprocess.run([*command.split(), *more], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.collector.socket = context.wrap_socket(self.collector.socket, server_side=True)
        self.collector.url = self.collector.url.replace("http", "https")
        self.open_collector()
        for name, authority in (("distrusts", ""), ("trusts", certificate)):
            server = self.serve(**self.otel(name, EXPORTER_OTLP_CERTIFICATE=authority))
            server.call()
            server.stop()
        self.assertEqual(self.collector.tree(), ["trusts server flare.test.Probe/First"])


if __name__ == "__main__":
    unittest.main()
