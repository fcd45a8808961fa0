"""The benchmarks' harness and reference servers. The one argument is the folder of the programs."""

import contextlib
import io
import re
import runpy
import socket
import struct
import sys
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "tools/bench"))
from harness import chart, http_load, load, process, report, tls
from peer_parts import streams

PROGRAMS = Path(sys.argv[1])
SAMPLE = load.Sample(1, 0, 1, 1, 1, 1, 1, 1)


class Figures(unittest.TestCase):
    def test_a_ratio_is_the_median_of_pairs_so_drift_cancels(self) -> None:
        base = [replace(SAMPLE, qps=qps) for qps in (10, 100, 1000)]
        ours = [replace(SAMPLE, qps=qps) for qps in (20, 900, 2000)]
        self.assertEqual(load.Comparison(base, ours).ratio("qps"), 2)

    def test_a_median_hides_no_failed_call(self) -> None:
        self.assertEqual(load.median([SAMPLE, SAMPLE, replace(SAMPLE, errors=3)]).errors, 3)

    def test_no_target_holds_if_a_call_failed(self) -> None:
        section = report.Section("a b", Path())
        self.assertEqual(section.judge("kept", True), "holds")
        section.judge("slow", False)
        section.judge("broken", True, errors=1)
        self.assertEqual(section.misses, ["slow", "broken"])

    def test_a_row_names_the_targets_that_it_misses(self) -> None:
        section = report.Section("a b", Path())
        self.assertEqual(section.judge_all("won", {"QPS": True}), "holds")
        self.assertEqual(section.judge_all("lost", {"QPS": True, "p99": False}), "**misses**: p99")
        self.assertEqual(section.misses, ["lost (p99)"])

    def test_a_median_shows_half_the_range_of_its_runs(self) -> None:
        self.assertIn("| 100 ±15% |", report.table(["QPS"], [[report.Median([90, 120, 100])]]))

    def test_an_allocation_counts_once_however_deep_it_goes(self) -> None:
        read_profile = runpy.run_path(f"{sys.path[0]}/counts")["read_profile"]
        lines = ["fn=main", "cfn=operator new(unsigned long)", "calls=3 0", "cfn=free", "calls=9 0"]
        lines += ["cfn=malloc", "calls=2 0", "fn=operator new(unsigned long)", "cfn=malloc"]
        self.assertEqual(read_profile("\n".join([*lines, "calls=3 0", "totals: 700"])), (700, 5))


class Page(unittest.TestCase):
    def test_writing_replaces_one_section_and_keeps_the_rest(self) -> None:
        page = Path(self.enterContext(tempfile.TemporaryDirectory())) / "page.md"
        page.write_text("above\n<!-- begin: a b -->\nstale\n<!-- end: a b -->\nbelow\n")
        section = report.Section("a b", page.parent)
        with contextlib.redirect_stdout(io.StringIO()):
            section.add(report.table(["Name", "QPS"], [["x", 12345.6]]))
        section.write_to(page)
        self.assertRegex(page.read_text(), r"(?s)^above\n.*\| x    \| 12,346 \|.*-->\nbelow\n$")
        self.assertNotIn("stale", page.read_text())

    def test_a_missing_marker_is_named(self) -> None:
        with self.assertRaisesRegex(process.BenchmarkError, "end: a b"):
            report.replace_section("<!-- begin: a b -->\n", "a b", "text")

    def test_a_chart_keeps_every_point_inside_its_plot(self) -> None:
        for logarithmic in (False, True):
            for line in ([(1.0, 1.0)], [(2.0, 0.03), (40.0, 171000.0)]):
                (axes,) = chart.draw([chart.Panel("a", "x", {"b": line}, logarithmic)]).axes
                self.assertEqual([tuple(dot) for dot in axes.lines[0].get_xydata()], line)
                low, high = axes.get_ylim()
                self.assertTrue(all(low <= y <= high for _, y in line), (low, high))

    def test_a_chart_is_the_same_svg_every_time_and_its_words_are_text(self) -> None:
        panels = [chart.Panel("a < b", "x", {"&": [(1, 2)]})]
        svg = chart.render(panels)
        self.assertEqual(svg, chart.render(panels))
        words = {text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")}
        self.assertLessEqual({"a < b", "x", "&"}, words)

    def test_bars_are_as_long_as_their_values(self) -> None:
        (axes,) = chart.draw([chart.Bars("a", "c", {"short": 1, "long": 4})]).axes
        short, long = (bar.get_window_extent().width for bar in axes.patches)
        self.assertAlmostEqual(long / short, 4)


def flare_request(call: int, message: bytes) -> bytes:
    meta = bytes([0x08, call, 0x2A, 3, 0x12, 1, ord("m"), 0x38, 1])
    return b"CPRF" + struct.pack("<III", len(meta), len(message), 0) + meta + message


def http_request(call: int, message: bytes) -> bytes:
    head = f"POST /rpc/m HTTP/1.1\r\nRpc-SeqNo: {call}\r\nContent-Length: {len(message)}\r\n\r\n"
    return head.encode() + message


class ReferenceServers(unittest.TestCase):
    def test_each_echoes_every_pipelined_call_over_both_protocols(self) -> None:
        bodies = [b"<call %03d>" % call for call in range(100)]
        messages = [b"\x0a" + bytes([len(body)]) + body for body in bodies]
        for line in ("bench_floor", "bench_baseline", "bench_baseline --pool_threads=4"):
            name, *flags = line.split()
            for request in (flare_request, http_request):
                with (
                    self.subTest(line=line, request=request.__name__),
                    process.serve([str(PROGRAMS / name), *flags, "--work_us=50"]) as server,
                    socket.create_connection(("127.0.0.1", server.port), timeout=60) as peer,
                ):
                    peer.sendall(b"".join(map(request, range(len(messages)), messages)))
                    replies = b""
                    while len(found := re.findall(rb"<call \d+>", replies)) < len(bodies):
                        self.assertTrue(more := peer.recv(65536))
                        replies += more
                    self.assertCountEqual(found, bodies)

    def test_a_server_that_does_not_start_is_reported_in_its_own_words(self) -> None:
        with (
            self.assertRaisesRegex(process.BenchmarkError, "--io_threads must be"),
            process.serve([str(PROGRAMS / "bench_baseline"), "--io_threads=0"]),
        ):
            pass


class LoadTools(unittest.TestCase):
    def test_the_driver_counts_the_calls_that_are_never_answered(self) -> None:
        command = [str(PROGRAMS / "server"), "--stall_every=5", "--stall_us=600000000"]
        with process.serve(command, process.CPUS) as server:
            sample = load.drive(PROGRAMS, server, "--depth=3 --drain=1", load.Timing(0, 3))
        self.assertEqual(sample.errors, 3)

    def test_a_program_that_does_not_end_is_reported(self) -> None:
        with self.assertRaisesRegex(process.BenchmarkError, "did not end within"):
            process.run(["sleep", "600"], timeout_s=0.01)

    def test_ab_tells_answered_requests_from_refused_ones(self) -> None:
        for program, errors in (("server", 0), ("bench_many_methods", 20)):  # It has no /items.
            with process.serve([str(PROGRAMS / program)], process.CPUS) as server:
                self.assertEqual(http_load.ab(server, 2, 20).errors, errors)

    def test_h2load_tells_echoed_calls_from_failed_ones(self) -> None:
        for code, errors in ((0, 0), (7, 20)):
            command = [str(PROGRAMS / "server"), f"--fail_with={code}"]
            with process.serve(command, process.CPUS) as server:
                self.assertEqual(http_load.h2load(server, 20, body_size=300).errors, errors)

    def test_h2load_tells_whole_streams_from_refused_ones(self) -> None:
        for program, errors in (("bench_streams", 0), ("server", 2)):  # It has no streams.
            with process.serve([str(PROGRAMS / program)], process.CPUS) as server:
                for method in streams.METHODS:
                    call = streams.call_of(method, messages=50, message_bytes=300)
                    self.assertEqual(http_load.call_grpc(server, call, 2, 1, 1).errors, errors)

    def test_handshakes_are_full_or_resumed_as_asked(self) -> None:
        with (
            tls.certificate() as flags,
            process.serve([str(PROGRAMS / "server"), *flags.split()], process.CPUS) as server,
        ):
            self.assertEqual(http_load.h2load(server, 20, tls=True).errors, 0)
            for resume in (False, True):
                self.assertEqual(tls.shake_hands(server, 2, resume).errors, 0)

    def test_h2load_tells_echoed_json_from_refusals_and_other_replies(self) -> None:
        body = b'{"id":"7","owner":"ann"}'
        with process.serve([str(PROGRAMS / "bench_dialects")], process.CPUS) as server:
            for basket, fails in (("7", False), ("x", True), ("7777", True)):
                for http2 in (False, True):
                    path = f"/v1/baskets/{basket}:price"
                    tally = http_load.echo_post(server, path, body, 40, http2)
                    self.assertEqual(tally.errors != 0, fails, path)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
