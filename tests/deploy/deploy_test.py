"""The files in deploy/, against running servers.  deploy_test.py SERVER RELAY [SUITE]"""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml  # type: ignore[import-untyped]

SERVER, RELAY = sys.argv.pop(1), sys.argv.pop(1)
ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
RELAYED = "example.protobuf_echo.EchoService.Echo"
PATIENCE_S = 60


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def ask(port: int, path: str, body: str | None = None) -> tuple[int, str]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE_S)) as peer:
        method = "GET" if body is None else "POST"
        peer.request(method, path, body, {"Content-Type": "application/json"})
        response = peer.getresponse()
        return response.status, response.read().decode()


def eventually(holds: Callable[[], Any], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError):
            if holds():
                return
        time.sleep(0.02)
    raise AssertionError(f"it never happened: {what}")


class WithServers(unittest.TestCase):
    def spawn(self, *command: str) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(command)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def serve(self, program: str, *flags: str) -> int:
        port = free_port()
        usual = [f"--port={port}", "--logtostderr", "--flare_concurrency_hint=2"]
        self.process = self.spawn(program, *usual, *flags)
        eventually(lambda: ask(port, "/healthz"), f"a start with {flags}")
        return port

    def serve_every_metric(self) -> int:
        """A relay that has two backends, a limit, and calls that have succeeded and failed."""
        backends = ",".join(f"127.0.0.1:{self.serve(SERVER)}" for _ in range(2))
        limit = f"--flare_server_method_limits={RELAYED}:max_ongoing_requests=7"
        port = self.serve(RELAY, f"--forward_to=flare://{backends}", limit)
        for body in ("{}", "{}", "{"):
            ask(port, f"/rpc/{RELAYED}", body)
        return port

    def assert_names_exist(self, queries: list[str], port: int) -> None:
        """Those of metrics, of their labels, and of statuses."""
        page = re.findall(r"^(\w+)(?:\{(.*)\})? \S+$", ask(port, "/metrics")[1], re.MULTILINE)
        labels_of = {name: set(re.findall(r'(\w+)="', labels)) for name, labels in page}
        codes = re.findall(r"STATUS_(\w+) =", (ROOT / "flare/rpc/status_code.h").read_text())
        for query in queries:
            metrics = set(re.findall(r"\b(?:flare|process)_\w+", query))
            self.assertTrue(metrics, query)
            self.assertEqual(metrics - labels_of.keys(), set(), query)
            groups = ",".join(re.findall(r"\b(?:by|on) \((.*?)\)", query))
            labels = {*re.findall(r"\w+", groups), *re.findall(r'(\w+)(?:=|!=|=~|!~)"', query)}
            known = {"job", "instance"}.union(*(labels_of[metric] for metric in metrics))
            self.assertEqual(labels - known, set(), query)
            statuses = re.findall(r"[a-z_]+", " ".join(re.findall(r'status\W+"(.*?)"', query)))
            self.assertEqual({status.upper() for status in statuses} - {"OK", *codes}, set(), query)


class Alerts(WithServers):
    def setUp(self) -> None:
        (group,) = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"]
        self.rules = group["rules"]

    def test_promtool_accepts_them_and_their_tests_pass(self) -> None:
        subprocess.run(["promtool", "check", "rules", DEPLOY / "alerts.yaml"], check=True)
        subprocess.run(["promtool", "test", "rules", DEPLOY / "alerts_test.yaml"], check=True)

    def test_each_is_seen_to_fire(self) -> None:
        tests = yaml.safe_load((DEPLOY / "alerts_test.yaml").read_text())["tests"]
        checks = [check for test in tests for check in test["alert_rule_test"]]
        fired = {check["alertname"] for check in checks if check.get("exp_alerts")}
        self.assertEqual(fired, {rule["alert"] for rule in self.rules})

    def test_a_server_has_all_that_they_name(self) -> None:
        port = self.serve_every_metric()
        self.assert_names_exist([rule["expr"] for rule in self.rules], port)
        admin = free_port()
        self.serve(SERVER, f"--flare_server_admin_address=127.0.0.1:{admin}")
        for path in re.findall(r"/inspect[\w/]*", json.dumps(self.rules)):
            self.assertEqual(ask(admin, path)[0], 200, path)


class Dashboard(WithServers):
    def test_prometheus_answers_every_query_with_data_from_a_server(self) -> None:
        dashboard = json.loads((DEPLOY / "dashboard.json").read_text())
        queries = [one["expr"] for panel in dashboard["panels"] for one in panel.get("targets", [])]
        for variable in dashboard["templating"]["list"]:
            if listed := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                queries.append(f"count by ({listed[2]}) ({listed[1]})")
        self.assertGreater(len(queries), 10)
        port, web = self.serve_every_metric(), free_port()
        self.assert_names_exist(queries, port)

        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        job = {"job_name": "shop", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (folder / "config").write_text(json.dumps(config))
        self.spawn(
            "prometheus",
            f"--config.file={folder}/config",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address=127.0.0.1:{web}",
            "--log.level=warn",
        )
        eventually(lambda: ask(web, "/-/ready")[0] == 200, "Prometheus's start")
        values = {"$job": "shop", "$instance": ".*", "$__rate_interval": "1m"}
        for query in queries:
            filled = re.sub(r"\$\w+", lambda name: values[name[0]], query)

            def has_data(text: str = filled) -> bool:
                status, body = ask(web, "/api/v1/query?" + urlencode({"query": text}))
                self.assertEqual(status, 200, f"{text}: {body}")
                return bool(json.loads(body)["data"]["result"])

            eventually(has_data, f"data for {filled}")


class Kubernetes(WithServers):
    def setUp(self) -> None:
        deployment, *_ = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
        self.pod = deployment["spec"]["template"]
        (self.container,) = self.pod["spec"]["containers"]
        self.flags = dict(flag.partition("=")[::2] for flag in self.container["args"])

    def test_the_grace_period_outlasts_the_shutdown(self) -> None:
        waits = ("--flare_server_drain_delay_ms", "--flare_server_shutdown_timeout_ms")
        longest_s = sum(int(self.flags[wait]) for wait in waits) / 1000 + 2
        self.assertLess(longest_s, self.pod["spec"]["terminationGracePeriodSeconds"])

    def test_a_server_takes_its_flags_passes_its_probes_and_drains(self) -> None:
        address = self.flags["--flare_server_admin_address"]
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        annotations = self.pod["metadata"]["annotations"]
        self.assertEqual(address, f"0.0.0.0:{annotations['prometheus.io/port']}")
        admin = free_port()
        flags = [flag.replace(address, f"127.0.0.1:{admin}") for flag in self.container["args"]]
        port = self.serve(SERVER, *flags)  # A flag that it lacks would end it.

        def probe(kind: str) -> int:
            request = self.container[f"{kind}Probe"]["httpGet"]
            self.assertEqual(f"0.0.0.0:{ports[request['port']]}", address)
            return ask(admin, request["path"])[0]

        eventually(lambda: probe("readiness") == 200, "readiness")
        self.assertEqual((probe("startup"), probe("liveness")), (200, 200))
        self.assertIn("flare_workers", ask(admin, annotations["prometheus.io/path"])[1])

        self.process.terminate()
        eventually(lambda: probe("readiness") == 503, "the end of readiness")
        self.assertEqual((probe("liveness"), ask(port, "/hi")), (200, (200, "hi")))
        self.assertEqual(self.process.wait(PATIENCE_S), 0)


if __name__ == "__main__":
    unittest.main()
