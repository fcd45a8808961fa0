"""/metrics and /inspect, as Prometheus and a browser see them.  admin_test.py SERVER [SUITE]"""

import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

SERVER = sys.argv.pop(1)
ECHO = "example.protobuf_echo.EchoService.Echo"
JSON = {"Content-Type": "application/json"}
PATIENCE_S = 60


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def ask(port: int, path: str, body: str | None = None, **headers: str) -> tuple[int, str]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE_S)) as peer:
        peer.request("GET" if body is None else "POST", path, body, JSON | headers)
        response = peer.getresponse()
        return response.status, response.read().decode()


def eventually(answer: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError):
            if found := answer():
                return found
        time.sleep(0.02)
    raise AssertionError("it never happened")


class WithProcesses(unittest.TestCase):
    def spawn(self, *command: str, log: Path = Path(os.devnull)) -> subprocess.Popen[bytes]:
        with log.open("wb") as errors:
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def serve(self, *flags: str) -> int:
        port, self.log = free_port(), self.scratch() / "log"
        usual = [f"--port={port}", "--logtostderr", "--flare_concurrency_hint=2"]
        self.process = self.spawn(SERVER, *usual, *flags, log=self.log)
        eventually(lambda: ask(port, "/healthz"))
        return port

    def token(self) -> str:
        """The query that opens the status page of the last server."""
        return str(eventually(lambda: re.search(r"\?token=\w+", self.log.read_text()))[0])

    def scratch(self) -> Path:
        folder = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)


class Metrics(WithProcesses):
    def test_the_codes_for_handlers_have_names(self) -> None:
        port = self.serve("--fail_with=305")
        ask(port, f"/rpc/{ECHO}", "{}")
        self.assertIn('status="not_found"} 1', ask(port, "/metrics")[1])

    def test_descriptors_and_threads_are_as_many_as_the_kernel_lists(self) -> None:
        port = self.serve("--flare_max_spare_workers=0")
        peer = http.client.HTTPConnection("127.0.0.1", port, PATIENCE_S)
        self.addCleanup(peer.close)

        def agree() -> bool:
            peer.request("GET", "/metrics")
            text = peer.getresponse().read().decode()
            return all(
                f"\n{name} {len(os.listdir(f'/proc/{self.process.pid}/{folder}'))}\n" in text
                for name, folder in (("process_open_fds", "fd"), ("process_threads", "task"))
            )

        eventually(agree)

    def test_a_real_prometheus_scrapes_them_and_promtool_finds_no_fault(self) -> None:
        port, web, folder = self.serve(), free_port(), self.scratch()
        for body in ("{}", "{}", "{"):
            ask(port, f"/rpc/{ECHO}", body)
        text = ask(port, "/metrics")[1]
        lint = subprocess.run(
            ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
        )
        self.assertEqual((lint.returncode, lint.stdout + lint.stderr), (0, ""))

        job = {"job_name": "flare", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (folder / "config").write_text(json.dumps(config))
        self.spawn(
            "prometheus",
            f"--config.file={folder}/config",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address=127.0.0.1:{web}",
        )

        def query() -> Any:
            status, body = ask(web, "/api/v1/query?query=flare_server_calls_total")
            return status == 200 and json.loads(body)["data"]["result"]

        series = [one for one in eventually(query) if one["metric"]["method"] == ECHO]
        calls = {one["metric"]["status"]: one["value"][1] for one in series}
        self.assertEqual(calls, {"ok": "2", "parse_request": "1"})

    def test_a_peer_cannot_create_series(self) -> None:
        port = self.serve()

        def series_after_asking_for(names: range) -> set[str]:
            for name in names:
                ask(port, f"/rpc/no.Such.Method{name}", "{}")
                ask(port, f"/no/page/{name}")
            ask(port, "/metrics")
            return {line.rsplit(" ", 1)[0] for line in ask(port, "/metrics")[1].splitlines()}

        self.assertEqual(series_after_asking_for(range(1)), series_after_asking_for(range(1, 30)))

    def test_handler_time_is_apart_from_queue_wait(self) -> None:
        port = self.serve("--fiber_sleep_us=50000")
        ask(port, f"/rpc/{ECHO}", "{}")
        pattern = rf'flare_server_(\w+)_seconds_sum{{method="{ECHO}"}} (\S+)'
        sums = {name: float(total) for name, total in re.findall(pattern, ask(port, "/metrics")[1])}
        self.assertGreaterEqual(sums["handler"], 0.05)
        self.assertAlmostEqual(sums["latency"], sums["queue_wait"] + sums["handler"])

    def test_a_limit_from_the_flag_shows_in_both_pages(self) -> None:
        port = self.serve(f"--flare_server_method_limits={ECHO}:max_ongoing_requests=7")
        ask(port, f"/rpc/{ECHO}", "{}")
        self.assertIn(f'flare_server_method_limit{{method="{ECHO}"}} 7', ask(port, "/metrics")[1])
        methods = json.loads(ask(port, "/inspect/methods" + self.token())[1])["methods"]
        self.assertEqual([m["limit"] for m in methods if m["name"] == ECHO], [7])

    def test_a_mistake_in_that_flag_fails_the_start_and_is_named(self) -> None:
        for limits, cause in (
            ("no.Such.Method:automatic_limit=off", '"no.Such.Method" must be a method'),
            (f"{ECHO}:max_calls=1", '"max_calls" must be'),
        ):
            flags = [f"--port={free_port()}", f"--flare_server_method_limits={limits}"]
            done = subprocess.run(
                [SERVER, "--logtostderr", *flags], text=True, capture_output=True, timeout=60
            )
            self.assertNotEqual(done.returncode, 0)
            self.assertIn(f"in --flare_server_method_limits, {cause}", done.stderr)


class StatusViews(WithProcesses):
    def test_they_answer_and_name_the_culprit_while_every_worker_is_blocked(self) -> None:
        port = self.serve("--stall_every=1", "--stall_us=100000000", "--flare_max_spare_workers=8")
        for _ in range(30):
            peer = http.client.HTTPConnection("127.0.0.1", port)
            self.addCleanup(peer.close)
            peer.request("POST", f"/rpc/{ECHO}", "{}", JSON)

        def view(name: str) -> Any:
            return json.loads(ask(port, f"/inspect/{name}{self.token()}")[1])[name]

        def blocked() -> list[str]:
            return [w["task"] for w in view("groups")[0]["workers"] if w["state"] == "blocked"]

        eventually(lambda: blocked().count(ECHO) >= 7)
        self.assertGreaterEqual(sum(one["calls"] for one in view("connections")), 7)
        eventually(lambda: "OccupyThread" in "".join(view("fibers")[0]["stack"]))
        self.assertIn("stall_us", [flag["name"] for flag in view("flags") if flag["set"]])

    def test_they_keep_empty_fields_and_give_counts_as_numbers(self) -> None:
        port = self.serve()
        ask(port, f"/rpc/{ECHO}", "{}")

        def echo() -> Any:
            methods = json.loads(ask(port, "/inspect/methods" + self.token())[1])["methods"]
            return [method for method in methods if method["name"] == ECHO and method["calls"]]

        method = eventually(echo)[0]
        self.assertEqual((method["calls"], method["failed"], method["limit"]), (1, 0, None))
        self.assertEqual(sum(method["latency_counts"]), 1)

    def test_only_those_who_are_allowed_get_them(self) -> None:
        proxied = {"X-Forwarded-For": "192.0.2.1"}
        port = self.serve()
        self.assertEqual(ask(port, "/inspect")[0], 403)
        self.assertEqual(ask(port, "/inspect" + self.token(), None, **proxied)[0], 200)

        port = self.serve("--flare_server_inspect_access=loopback")
        self.assertEqual(ask(port, "/inspect")[0], 200)
        self.assertEqual(ask(port, "/inspect/flags", None, **proxied)[0], 403)
        for host in ("localhost", "LOCALHOST:80", "127.0.0.1", "[::1]:8080"):
            self.assertEqual(ask(port, "/inspect/flags", None, Host=host)[0], 200, host)
        for host in ("example.com", "localhost.example.com:80", "127.0.0.1.example.com"):
            self.assertEqual(ask(port, "/inspect/flags", None, Host=host)[0], 403, host)
        self.assertEqual(json.loads(ask(port, "/inspect/server")[1])["callable_methods"], [])

        port = self.serve("--flare_server_inspect_access=anyone")
        self.assertEqual(ask(port, "/inspect/flags", None, **proxied)[0], 200)

        admin = free_port()
        port = self.serve(
            "--flare_server_inspect_access=admin_port",
            f"--flare_server_admin_address=127.0.0.1:{admin}",
        )
        self.assertEqual(ask(port, "/inspect")[0], 404)
        self.assertEqual(eventually(lambda: ask(admin, "/inspect", None, **proxied))[0], 200)


class WithBrowser(WithProcesses):
    def open(self, port: int) -> None:
        """The status page of the last server."""
        self.driver = free_port()
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={self.scratch()}",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        self.spawn("chromedriver", f"--port={self.driver}")
        eventually(lambda: ask(self.driver, "/status"))
        wanted = {"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}
        self.session = "/session"
        self.session += "/" + self.command("", wanted)["sessionId"]
        self.addCleanup(self.quit_browser)
        self.command("/url", {"url": f"http://127.0.0.1:{port}/inspect{self.token()}"})

    def quit_browser(self) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.driver)) as peer:
            peer.request("DELETE", self.session)
            peer.getresponse()

    def command(self, path: str, arguments: object) -> Any:
        status, body = ask(self.driver, self.session + path, json.dumps(arguments))
        self.assertEqual(status, 200, body)
        return json.loads(body)["value"]

    def evaluate(self, script: str) -> Any:
        return self.command("/execute/sync", {"script": f"return {script}", "args": []})

    def expect(self, tab: str, text: str) -> None:
        self.evaluate(f"location.hash = '#{tab}'")
        eventually(lambda: text in self.evaluate("document.querySelector('main').innerText"))

    def texts(self, selector: str) -> Any:
        return self.evaluate(
            f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)"
        )


class StatusPage(WithBrowser):
    def test_it_draws_every_view_calls_a_method_and_keeps_text_as_text(self) -> None:
        self.port = self.serve("--flare_server_inspect_can_call")
        self.open(self.port)
        self.expect("server", "Reply")
        self.evaluate("""document.querySelector('textarea').value = '{"body": "<i>hi</i>"}'""")
        self.evaluate("document.querySelector('button').click()")
        self.expect("server", '200 {"body":')

        self.expect("methods", "The last minute")  # The form has the method's name too.
        self.expect("methods", ECHO)
        self.assertGreaterEqual(self.evaluate("document.querySelectorAll('path').length"), 5)
        self.expect("groups", "Blocking now")
        self.expect("connections", "127.0.0.1:")
        self.expect("fibers", "/inspect/fibers")
        self.expect("flags", "flare_concurrency_hint")

        def listed() -> bool:
            ask(self.port, "/rpc/<img/src=x>", "{}")
            return "<img" in str(json.loads(ask(self.port, "/inspect/calls" + self.token())[1]))

        eventually(listed)
        self.expect("calls", "<img/src=x>")
        self.assertEqual(self.evaluate("document.querySelectorAll('img').length"), 0)


if __name__ == "__main__":
    unittest.main()
