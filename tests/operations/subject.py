"""Starts subject.cc, whose path is a test's first argument, and talks to it."""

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

PROGRAM = os.path.abspath(sys.argv.pop(1))
FIRST = "flare.test.Probe.First"
PATIENCE_S = 60
TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SAMPLED = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01"}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def ask(
    port: int, method: str, path: str, body: str | None = None, fields: dict[str, str] | None = None
) -> tuple[int, str]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE_S)) as peer:
        peer.request(method, path, body and body.encode(), fields or {})
        response = peer.getresponse()
        return response.status, response.read().decode()


def eventually(answer: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError):
            if found := answer():
                return found
        time.sleep(0.01)
    raise AssertionError("it never happened")


class Subject:
    def __init__(self, process: "subprocess.Popen[bytes]", log: Path) -> None:
        self.process, self.log = process, log.read_text

    def await_log(self, pattern: str) -> "re.Match[str]":
        found: re.Match[str] = eventually(lambda: re.search(pattern, self.log()))
        return found

    @property
    def port(self) -> int:
        return int(self.await_log(r"The server listens on 127.0.0.1:(\d+)")[1])

    def uri(self, scheme: str) -> str:
        return f"{scheme}://127.0.0.1:{self.port}"

    def call(self, text: str = "", fields: dict[str, str] | None = None) -> tuple[int, str]:
        fields = {"Content-Type": "application/json"} | (fields or {})
        return ask(self.port, "POST", f"/rpc/{FIRST}", json.dumps({"text": text}), fields)

    def metric(self, name: str) -> float:
        found = re.search(rf"^{name} (\S+)", ask(self.port, "GET", "/metrics")[1], re.MULTILINE)
        assert found, name
        return float(found[1])

    def wait(self) -> int:
        return self.process.wait(PATIENCE_S)

    def stop(self) -> None:
        self.process.terminate()
        assert self.wait() == 0, self.log()


class WithSubjects(unittest.TestCase):
    def scratch(self) -> Path:
        folder = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def spawn(self, *command: str, stdout: int | None = None, **variables: str) -> Subject:
        """It gets no OTEL_ variable of ours, so it exports only where the test says."""
        log = self.scratch() / "log"
        ours = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, stdout=stdout or output, stderr=output, env=ours | variables
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return Subject(process, log)

    def launch(self, *flags: str, **variables: Any) -> Subject:
        usual = ["--logtostderr", "--flare_concurrency_hint=2"]
        usual.append(f"--flare_rpc_client_default_rpc_timeout_ms={PATIENCE_S * 1000}")
        return self.spawn(PROGRAM, *usual, *flags, **variables)

    def serve(self, *flags: str, **variables: Any) -> Subject:
        subject = self.launch(*flags, **variables)
        subject.await_log("The subject is ready")
        return subject
