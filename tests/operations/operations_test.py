"""Logs and live changes, as an operator meets them.  operations_test.py SUBJECT [SUITE]"""

import contextlib
import http.client
import json
import os
import re
import socket
import threading
import time
import unittest
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from subject import FIRST, PATIENCE_S, SAMPLED, TRACE_ID, WithSubjects, ask, eventually, free_port


def lines_of(path: Path) -> list[dict[str, Any]]:
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]


class AccessLog(WithSubjects):
    def setUp(self) -> None:
        self.path = self.scratch() / "access.jsonl"
        self.flag = f"--flare_server_access_log={self.path}"

    def test_each_call_has_a_line_on_every_protocol(self) -> None:
        server, before = self.serve(self.flag), datetime.now(UTC)
        protocols = ["flare", "baidu-std", "grpc", "http+pb", "http+json"]
        for scheme in protocols:
            self.assertEqual(self.launch("--calls=1", f"--next={server.uri(scheme)}").wait(), 0)
        server.stop()
        lines = lines_of(self.path)
        self.assertEqual([line["protocol"] for line in lines], protocols)
        for line in lines:
            self.assertEqual((line["method"], line["status"]), (FIRST, "ok"))
            self.assertRegex(line["peer"], r"^127\.0\.0\.1:\d+$")
            self.assertTrue(before <= datetime.fromisoformat(line["time"]) <= datetime.now(UTC))
            self.assertTrue(0 <= line["queue_ms"] <= line["duration_ms"])
            self.assertNotIn("trace_id", line)

    def test_failures_refusals_and_plain_requests_have_theirs(self) -> None:
        server = self.serve(self.flag, "--flare_server_max_packet_size=100")
        server.call("missing", SAMPLED)
        ask(server.port, "POST", "/rpc/no.Such.Method", "{}", SAMPLED)
        ask(server.port, "GET", '/hello/"\\?token=secret')
        ask(server.port, "GET", "/nowhere")
        ask(server.port, "POST", "/hello", "x" * 101)
        server.stop()
        missing, unknown, hello, nowhere, large = lines_of(self.path)
        self.assertEqual((missing["status"], missing["trace_id"]), ("not_found", TRACE_ID))
        self.assertEqual((unknown["method"], unknown["trace_id"]), ("unknown", TRACE_ID))
        expected = {"protocol": "http", "method": "HTTP /hello", "http_method": "GET"}
        expected |= {"path": '/hello/"\\', "status": "ok"}
        self.assertEqual(hello, hello | expected | {"http_status": 200, "reply_bytes": 9})
        self.assertEqual((nowhere["http_status"], large["http_status"]), (404, 413))

    def test_a_stream_that_fails_later_has_the_http_status_that_it_began_with(self) -> None:
        server = self.serve(self.flag)
        self.assertRaises(http.client.IncompleteRead, ask, server.port, "GET", "/cut")
        server.stop()
        (line,) = lines_of(self.path)
        self.assertEqual((line["status"], line["http_status"]), ("failed", 200))

    def test_a_file_that_is_moved_away_is_replaced_and_no_line_is_lost(self) -> None:
        server, rotated = self.serve(self.flag), self.path.with_suffix(".1")
        server.call()
        eventually(lambda: lines_of(self.path))
        self.path.rename(rotated)
        server.call("missing")
        server.stop()
        self.assertEqual([line["status"] for line in lines_of(rotated)], ["ok"])
        self.assertEqual([line["status"] for line in lines_of(self.path)], ["not_found"])

    def test_a_file_that_is_stuck_holds_up_neither_calls_nor_the_exit(self) -> None:
        os.mkfifo(self.path)
        self.addCleanup(os.close, os.open(self.path, os.O_RDONLY | os.O_NONBLOCK))
        server = self.serve(self.flag)
        # Their lines are more than a pipe holds.
        self.assertEqual(self.launch("--calls=1000", f"--next={server.uri('flare')}").wait(), 0)
        server.stop()
        self.assertIn("The access log is stuck", server.log())

    def test_it_stays_where_it_was_when_the_program_changes_its_folder(self) -> None:
        flags = f"--flare_server_access_log={self.path.name}", f"--folder={self.scratch()}"
        with contextlib.chdir(self.path.parent):
            server = self.serve(*flags)
        server.call()
        server.stop()
        self.assertEqual(len(lines_of(self.path)), 1)

    def test_stdout_may_be_a_file_that_the_log_shares(self) -> None:
        server = self.serve("--flare_server_access_log=/dev/stdout")
        for calls in range(1, 4):
            server.call()
            server.await_log(rf'(?s)(\{{"time":[^\n]*\}}\n.*){{{calls}}}')
        server.stop()
        self.assertEqual(server.log().count("First was called"), 3)

    def test_stdout_may_be_a_socket_as_under_systemd(self) -> None:
        journal, stdout = socket.socketpair()
        self.addCleanup(journal.close)
        journal.settimeout(PATIENCE_S)
        with stdout:
            server = self.serve("--flare_server_access_log=/dev/stdout", stdout=stdout.fileno())
        server.call()
        self.assertEqual(json.loads(journal.recv(4096))["method"], FIRST)

    def test_its_thread_sleeps_while_there_are_no_calls(self) -> None:
        server = self.serve(self.flag)
        server.call()
        eventually(lambda: lines_of(self.path))
        threads = Path(f"/proc/{server.process.pid}/task").iterdir()
        (thread,) = (one for one in threads if (one / "comm").read_text() == "flare-access\n")

        def wake_ups() -> list[str]:
            return re.findall(r"ctxt_switches.*", (thread / "status").read_text())

        def sleeps() -> bool:
            before = wake_ups()
            time.sleep(0.5)
            return wake_ups() == before

        eventually(sleeps)

    def test_a_full_disk_is_logged_and_counted(self) -> None:
        server = self.serve("--flare_server_access_log=/dev/full")
        self.assertEqual(server.call()[0], 200)
        server.await_log("Dropped 1 lines of the access log: .*No space left")
        self.assertGreaterEqual(server.metric("flare_access_log_dropped_lines_total"), 1)

    def test_a_file_that_cannot_be_opened_fails_the_start(self) -> None:
        server = self.launch(f"--flare_server_access_log={self.path}/x")
        self.assertEqual(server.wait(), 1)
        self.assertIn(f"cannot open the access log {self.path}/x: No such file", server.log())

    def test_log_lines_end_with_the_id_of_their_trace(self) -> None:
        server = self.serve()
        server.call(fields=SAMPLED)
        server.call()
        server.stop()
        suffix = f" trace_id={TRACE_ID}"
        self.assertEqual(re.findall(r"was called(.*)", server.log()), [suffix, suffix, "", ""])


class WithAdminPort(WithSubjects):
    def start(self, *flags: str) -> None:
        self.admin = free_port()
        self.server = self.serve(f"--flare_server_admin_address=127.0.0.1:{self.admin}", *flags)
        self.token = self.server.await_log(r"\?token=\w+")[0]

    def put(self, line: str) -> tuple[int, str]:
        return ask(self.admin, "PUT", "/settings", line)

    def hello(self) -> str:
        return ask(self.server.port, "GET", "/hello")[1]


class Settings(WithAdminPort):
    def test_a_live_flag_takes_the_command_line_and_then_changes(self) -> None:
        self.start("--max_items=5")
        self.assertEqual(self.hello(), "hello 5")
        self.assertEqual(self.put("max_items=6\n"), (200, "max_items=6\n"))
        self.assertEqual(self.put("greeting=grüß=dich")[0], 200)
        self.assertEqual(self.hello(), "grüß=dich 6")
        self.assertIn("\nmax_items=6\n", ask(self.admin, "GET", "/settings")[1])
        self.server.await_log(r"127.0.0.1:\d+ has set max_items=6; it was max_items=5\n")

    def test_a_reader_sees_only_whole_values_while_they_change(self) -> None:
        self.start()
        values = [letter * 100 for letter in "abcdefghij"]
        writer = threading.Thread(target=lambda: [self.put(f"greeting={v}") for v in values * 5])
        writer.start()
        while writer.is_alive():
            self.assertIn(self.hello().split()[0], ["hello", *values])
        self.server.stop()

    def test_bad_values_are_refused_by_name_and_change_nothing(self) -> None:
        self.start()
        before = ask(self.admin, "GET", "/settings")
        for line, status, cause in (
            ("max_items=0", 400, "max_items is unchanged: it must be of the type int32"),
            ("max_items=many", 400, "Above zero."),
            ("max_items=1\0x", 400, "max_items is unchanged"),
            ("minloglevel=3", 400, "minloglevel is unchanged: it must be a number from 0 to 2"),
            ("flare_server_shed_after_ms=-1", 400, "flare_server_shed_after_ms is unchanged"),
            ("flare_server_method_limits=/no:automatic_limit=off", 400, '"/no" must be a method'),
            ("next=flare://x", 404, "next cannot be changed while the program runs"),
            ("flagfile=x", 404, "flagfile cannot be changed"),
            ("max_items", 400, "must be like"),
        ):
            answer = self.put(line)
            self.assertEqual(answer[0], status, line)
            self.assertIn(cause, answer[1])
        self.assertEqual(ask(self.admin, "GET", "/settings"), before)
        self.assertEqual(self.launch("--max_items=0").wait(), 1)

    def test_the_log_level_changes_and_that_is_logged_at_any_level(self) -> None:
        self.start()
        for line in ("minloglevel=2", "minloglevel=1", "minloglevel=0", "v=1"):
            self.put(line)
            self.server.call()
        self.server.stop()
        said = re.findall(r"has set (\S+);|(First|glog|more) was", self.server.log())
        self.assertEqual(
            " ".join(map("".join, said)),
            "minloglevel=2 minloglevel=1 glog minloglevel=0 First glog v=1 First glog more",
        )

    def test_a_secret_is_neither_shown_nor_logged_and_a_value_forges_no_line(self) -> None:
        self.start()
        shown = self.put("api_token=hunter2")[1] + self.put("greeting=a\nv=9")[1]
        shown += ask(self.admin, "GET", "/settings")[1]
        self.server.stop()
        self.assertIn("has set api_token=***", self.server.log())
        for text in (shown, self.server.log()):
            self.assertNotIn("hunter2", text)
            self.assertNotIn("\nv=9", text)

    def test_only_the_admin_port_has_them(self) -> None:
        self.start()
        self.assertEqual(ask(self.admin, "POST", "/cache"), (200, "hello 100"))
        self.assertEqual(ask(self.admin, "DELETE", "/cache")[0], 405)
        for path in ("/settings", "/cache"):
            self.assertEqual(ask(self.server.port, "GET", path + self.token)[0], 404)

    def test_a_browser_may_only_read_and_others_than_local_programs_need_the_token(self) -> None:
        self.start("--flare_server_inspect_access=anyone")
        for fields, may_change in (
            ({"Origin": f"http://127.0.0.1:{self.admin}"}, False),
            ({"Origin": "null"}, False),
            ({"Sec-Fetch-Site": "same-origin", "Sec-Fetch-Mode": "cors"}, False),
            ({"Accept-Language": "en"}, False),
            ({"Host": "rebound.test"}, True),
            ({"X-Forwarded-For": "192.0.2.1"}, True),
        ):
            for method, path in (("PUT", "/settings"), ("POST", "/cache")):
                statuses = [
                    ask(self.admin, verb, path + query, "v=0", fields)[0]
                    for verb in (method, "GET")
                    for query in ("", self.token)
                ]
                self.assertEqual(statuses, [403, 200 if may_change else 403, 403, 200], fields)

    def test_an_admin_handler_may_stream(self) -> None:
        self.start()
        self.assertEqual(ask(self.admin, "GET", "/dump"), (200, "all of it"))
        self.assertEqual(ask(self.admin, "GET", "/dump", None, {"Host": "a.example"})[0], 403)

    def test_another_site_may_link_to_a_profile_but_not_embed_one(self) -> None:
        self.start()
        for site, part, status in [
            ("cross-site", "image", 403),
            ("same-site", "iframe", 403),
            ("cross-site", "document", 200),
            ("same-origin", "empty", 200),
        ]:
            fields = {"Sec-Fetch-Site": site, "Sec-Fetch-Dest": part}
            self.assertEqual(ask(self.admin, "GET", "/debug/pprof/", None, fields)[0], status)

    def test_two_servers_share_the_flag_and_a_change_reaches_both(self) -> None:
        self.start("--two_servers")
        ports = list(map(int, re.findall(r"server listens on \S+:(\d+)", self.server.log())))
        self.assertEqual(len(set(ports)), 2)
        self.assertEqual(self.put("flare_server_max_concurrent_connections=1")[0], 200)
        for port in ports:
            with socket.create_connection(("127.0.0.1", port)) as first:
                first.sendall(b"GET /hello HTTP/1.1\r\nHost: x\r\n\r\n")
                self.assertIn(b" 200 ", first.recv(1000))
                status, text = ask(port, "GET", "/hello")
                self.assertEqual(status, 503)
                self.assertIn("has 1 connections (max_concurrent_connections)", text)
        metrics = ask(self.admin, "GET", "/metrics")[1]
        self.assertIn("\nflare_server_connections_accepted_total 4\n", metrics)
        self.server.stop()


class Browser(WithAdminPort):
    def command(self, path: str, arguments: object) -> Any:
        status, body = ask(self.driver, "POST", self.session + path, json.dumps(arguments))
        self.assertEqual(status, 200, body)
        return json.loads(body)["value"]

    def open_browser(self) -> None:
        self.driver, self.session = free_port(), "/session"
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={self.scratch()}",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        self.spawn("chromedriver", f"--port={self.driver}")
        eventually(lambda: ask(self.driver, "GET", "/status"))
        wanted = {"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}
        self.session += "/" + self.command("", wanted)["sessionId"]
        self.addCleanup(self.quit_browser)

    def quit_browser(self) -> None:
        with contextlib.suppress(ConnectionError):
            ask(self.driver, "DELETE", self.session)

    def test_no_page_changes_anything_even_with_the_token(self) -> None:
        self.start("--flare_server_inspect_access=anyone", "--flare_server_cors_origins=*")
        self.open_browser()
        script = """return Promise.all(arguments[0].map(([url, options]) =>
                        fetch(url, options).then(r => r.status, () => 'blocked')))"""
        for page, target, outcome in (
            (f"127.0.0.1:{self.admin}", "", 403),
            (f"rebound.test:{self.admin}", "", 403),
            (f"127.0.0.1:{self.server.port}", f"http://127.0.0.1:{self.admin}", "blocked"),
        ):
            self.command("/url", {"url": f"http://{page}/healthz"})
            requests = [
                [f"{target}/settings{self.token}", {"method": "PUT", "body": "max_items=1"}],
                [f"{target}/cache{self.token}", {"method": "POST"}],
                [f"{target}/cache", {"headers": {"Accept-Language": ""}}],
            ]
            outcomes = self.command("/execute/sync", {"script": script, "args": [requests]})
            self.assertEqual(outcomes, [outcome] * 3, page)
        self.assertEqual(self.hello(), "hello 100")
        self.assertIn('method="HTTP /cache",status="ok"} 0', ask(self.admin, "GET", "/metrics")[1])


if __name__ == "__main__":
    unittest.main()
