"""Planted faults, found with curl, pprof and a browser.  faults_test.py FAULTY_SERVER [SUITE]"""

import contextlib
import http.client
import json
import os
import re
import socket
import struct
import subprocess
import threading
import unittest
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

from admin_test import PATIENCE_S, WithBrowser, WithProcesses, ask, eventually, free_port

OPEN = "--flare_server_inspect_access=loopback"


class WithLoad(WithProcesses):
    def load(self, port: int, *paths: str) -> Counter[int]:
        """Keeps calling each path. Returns the count of each status."""
        statuses, stop = Counter[int](), threading.Event()

        def call(path: str) -> None:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as peer:
                while not stop.is_set():
                    peer.request("GET", path)
                    response = peer.getresponse()
                    response.read()
                    statuses[response.status] += 1

        for path in paths:
            thread = threading.Thread(target=call, args=[path])
            thread.start()
            self.addCleanup(thread.join)
        self.addCleanup(stop.set)
        return statuses

    def get(self, port: int, path: str) -> str:
        status, body = ask(port, path)
        self.assertEqual(status, 200, body)
        return body

    def culprits(self, port: int, kind: str, enough: Callable[[list[str]], Any]) -> Any:
        """The rows of the first profile that has `enough` of them. A starved server yields few."""

        def take() -> Any:
            text = self.get(port, f"/debug/pprof/{kind}?seconds=1&format=text")
            rows = re.findall(
                r"^ *[\d.]+% +[\d.]+ \w+  (?:\* )?(.*)", text.split("\nThe heaviest")[0], re.M
            )
            return enough(rows) and rows

        return eventually(take)


def having(*patterns: str) -> Callable[[list[str]], bool]:
    return lambda rows: all(any(re.fullmatch(one, row) for row in rows) for one in patterns)


class TimeProfiles(WithLoad):
    def test_the_wall_profile_shows_by_method_where_calls_wait_and_block(self) -> None:
        port = self.serve(OPEN)
        self.load(port, "/order", "/fan_out", "/legacy", "/quote")
        wanted = having(
            r"SlowQuery  faulty_server.cc:\d+  waiting in HTTP /order",
            r"SlowQuery  \S+  waiting in HTTP /fan_out",  # On a fiber that the call has started.
            r"BlockingQuery  \S+  blocked in HTTP /legacy",
            r"InlinedHog  \S+  running in HTTP /quote",
        )
        rows = self.culprits(port, "wall", wanted)
        self.assertRegex(next(row for row in rows if "/order" in row), "^SlowQuery")
        self.assertNotIn("/debug/pprof", "".join(rows))

    def test_the_wall_profile_adds_up_to_the_time_of_the_calls(self) -> None:
        port = self.serve(OPEN)
        self.load(port, *["/order"] * 200)  # More fibers than it looks at each time.

        def calls_at_once() -> float:
            text = self.get(port, "/debug/pprof/wall?seconds=1&format=text")
            total, length = map(float, re.findall(r"([\d.]+) s\b", text.splitlines()[0]))
            return total / length if length else 0

        self.assertLess(eventually(lambda: (calls := calls_at_once()) > 50 and calls), 300)

    def test_the_cpu_profile_names_a_hog_that_was_inlined(self) -> None:
        port = self.serve(OPEN)
        self.load(port, "/quote", "/order")
        rows = self.culprits(port, "profile", lambda rows: rows and "/quote" in rows[0])
        self.assertRegex(rows[0], r"^InlinedHog  faulty_server.cc:\d+  in HTTP /quote")

    def test_they_cut_no_system_call_short(self) -> None:
        port = self.serve(OPEN)
        statuses = self.load(port, *["/legacy"] * 4)
        with ThreadPoolExecutor() as pool:
            sampled = having(".* in HTTP /legacy")
            list(pool.map(lambda kind: self.culprits(port, kind, sampled), ["wall", "profile"]))
        self.assertEqual(list(statuses), [200])

    def start_long_profile(self, port: int) -> Any:
        def refused() -> Any:
            peer = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
            self.addCleanup(peer.close)
            peer.sendall(b"GET /debug/pprof/wall?seconds=120 HTTP/1.1\r\nHost: localhost\r\n\r\n")
            eventually(lambda: "/debug/pprof/wall" in self.get(port, "/inspect/fibers"))
            return ask(port, "/debug/pprof/wall?seconds=1&format=text")[0] == 409 and peer

        return eventually(refused)

    def test_one_runs_at_a_time_and_ends_when_its_connection_is_reset(self) -> None:
        port = self.serve(OPEN)
        peer = self.start_long_profile(port)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.close()
        eventually(lambda: ask(port, "/debug/pprof/wall?seconds=1&format=text")[0] == 200)

    def test_one_does_not_hold_up_a_server_that_stops(self) -> None:
        peer = self.start_long_profile(self.serve(OPEN))
        self.process.terminate()
        self.assertEqual(peer.recv(12), b"HTTP/1.1 200")
        peer.close()
        self.assertEqual(self.process.wait(PATIENCE_S), 0)

    def test_they_follow_the_status_pages_rules_and_explain_a_bad_query(self) -> None:
        port = self.serve()
        for page in ("", "wall", "profile", "heap"):
            self.assertEqual(ask(port, f"/debug/pprof/{page}")[0], 403)
        self.assertIn("format=text", self.get(port, f"/debug/pprof/{self.token()}"))
        for query in ("seconds=0", "seconds=121", "seconds=1s", "seconds=", "format=svg"):
            status, body = ask(port, f"/debug/pprof/profile{self.token()}&{query}")
            self.assertEqual((status, body.split()[0]), (400, query.split("=")[0]))
        port = self.serve("--flare_server_inspect_access=nobody")
        self.assertEqual(ask(port, "/debug/pprof/wall")[0], 404)


class HeapProfile(WithLoad):
    def test_it_finds_a_leak_with_no_settings_and_blames_nothing_that_is_freed(self) -> None:
        port = self.serve(OPEN)
        self.load(port, *["/visit"] * 4)
        for _ in range(2):
            rows = self.culprits(port, "heap", having("RememberVisit .*"))
            self.assertRegex(rows[0], r"^RememberVisit  faulty_server.cc:\d+")
            self.assertNotIn("UseScratch", "".join(rows))

    def test_it_estimates_all_live_memory_if_the_program_always_samples(self) -> None:
        with mock.patch.dict(os.environ, MALLOC_CONF="prof_active:true,lg_prof_sample:14"):
            port = self.serve(OPEN)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: self.get(port, "/visit"), range(500)))
        culprits = json.loads(self.get(port, "/debug/pprof/heap?format=json"))["culprits"]
        leaked = next(one["amount"] for one in culprits if one["function"] == "RememberVisit")
        self.assertAlmostEqual(leaked / (500 * 10_000), 1, delta=0.3)

    def test_it_says_how_to_start_a_jemalloc_that_cannot_sample(self) -> None:
        with mock.patch.dict(os.environ, MALLOC_CONF="prof:false"):
            status, body = ask(self.serve(OPEN), "/debug/pprof/heap")
        self.assertEqual(status, 501)
        self.assertIn("MALLOC_CONF=prof:true", body)


class Pprof(WithLoad):
    def test_it_opens_each_kind_with_names_and_without_the_binary(self) -> None:
        port, folder = self.serve(), self.scratch()
        self.load(port, "/order", "/quote", "/visit")

        def top(kind: str, *options: str) -> str:
            url = f"http://127.0.0.1:{port}/debug/pprof/{kind}{self.token()}&seconds=1"
            done = subprocess.run(
                [os.environ["GO"], "tool", "pprof", "-top", *options, url],
                env={"HOME": str(folder), "PATH": os.defpath},
                cwd=folder,
                text=True,
                capture_output=True,
                check=True,
            )
            self.assertNotRegex(done.stderr, "(?i)symboliz|binary")
            return done.stdout

        def expect(kind: str, type_name: str, function: str, *options: str) -> Any:
            text = eventually(lambda: function in (text := top(kind, *options)) and text)
            self.assertIn(f"Type: {type_name}\n", text)
            return text

        with ThreadPoolExecutor() as pool:
            cpu = pool.submit(expect, "profile", "cpu", " InlinedHog\n")
            heap = pool.submit(expect, "heap", "inuse_space", " RememberVisit\n")
            wall = expect("wall", "wall", " SlowQuery\n", "-tagfocus=method=/order")
        self.assertNotIn("UseScratch", wall)
        self.assertIn("[HTTP /quote]", cpu.result())
        self.assertNotIn("libjemalloc", heap.result())


class CallViews(WithLoad):
    def test_the_worst_of_the_programs_methods_comes_first_with_its_past(self) -> None:
        port = self.serve(OPEN)
        for path in ("/broken", "/order", "/nowhere", "/metrics"):
            ask(port, path)

        def history() -> Any:
            (method,) = json.loads(self.get(port, "/inspect/history?method=HTTP%20/order"))[
                "methods"
            ]
            return [step for step in method["steps"] if step["calls_per_s"]]

        (step,) = eventually(history)
        self.assertGreaterEqual(step["max_s"], 0.031)
        self.assertAlmostEqual(step["max_s"], step["mean_s"], delta=1e-6)
        self.assertEqual((step["p50_s"], step["p99_s"]), (step["max_s"], step["max_s"]))

        methods = json.loads(self.get(port, "/inspect/methods"))["methods"]
        self.assertEqual([one["name"] for one in methods[:2]], ["HTTP /broken", "HTTP /order"])
        self.assertEqual([one["own"] for one in methods[:8]], [True] * 7 + [False])

    def test_a_failed_call_is_listed_with_its_trace(self) -> None:
        port, trace = self.serve(OPEN), "4bf92f3577b34da6a3ce929d0e0e4736"
        ask(port, "/broken", None, traceparent=f"00-{trace}-00f067aa0ba902b7-01")
        calls = eventually(lambda: json.loads(self.get(port, "/inspect/calls"))["calls"])
        self.assertIn(("HTTP /broken", trace), [(one["method"], one["trace_id"]) for one in calls])

    def test_a_channel_is_listed_with_its_backends(self) -> None:
        backends = sorted([f"127.0.0.1:{free_port()}", f"127.0.0.2:{free_port()}"])
        port = self.serve(OPEN, f"--channel=flare://{','.join(backends)}")
        (channel,) = json.loads(self.get(port, "/inspect/channels"))["channels"]
        self.assertEqual(channel["uri"], f"flare://{','.join(backends)}")
        self.assertEqual(sorted(one["address"] for one in channel["backends"]), backends)


class FaultsInBrowser(WithLoad, WithBrowser):
    def expect_flame(self, kind: str, function: str) -> None:
        def drawn() -> bool:
            self.evaluate(f"document.getElementById('{kind}').click()")
            eventually(lambda: not self.texts("button:disabled"))
            return function in self.texts(".flames .own")

        eventually(drawn)

    def test_the_page_opens_with_the_past_and_draws_each_profile(self) -> None:
        port = self.serve(f"--channel=flare://127.0.0.1:{free_port()}")
        self.load(port, "/order", "/quote", "/visit", "/<img/src=x>")
        path = f"/inspect/history{self.token()}"
        eventually(lambda: len(json.loads(self.get(port, path))["methods"][0]["steps"]) >= 2)
        self.open(port)
        self.expect("methods", "HTTP /<img/src=x>")
        self.assertIn(
            "L", self.evaluate("document.querySelector('path.series0').getAttribute('d')")
        )
        for level in self.texts("svg .level"):
            self.assertRegex(level, r"^0$|^[0.]*([1-8]|1[.,]?5)[0,]*( [mµ]?s)?$")
        self.evaluate("document.querySelector('td a[href*=visit]').click()")
        eventually(lambda: self.texts("h2") == ["HTTP /visit"])
        self.expect("channels", "flare://127.0.0.1:")

        self.expect("profiles", "Where calls wait")
        self.evaluate("document.querySelector('select').value = 2")
        self.expect_flame("profile", "InlinedHog")
        self.expect_flame("heap", "RememberVisit")
        self.expect_flame("wall", "SlowQuery")
        self.assertIn("HTTP /<img/src=x>", self.texts(".flames .group"))
        self.assertEqual(self.texts("img"), [])
        self.evaluate(
            "[...document.querySelectorAll('.group')].find(box => /order/.test(box.title)).click()"
        )
        self.assertNotIn("HTTP /<img/src=x>", self.texts(".flames .group"))


if __name__ == "__main__":
    unittest.main()
