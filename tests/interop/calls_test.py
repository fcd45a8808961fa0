#!/usr/bin/env python3
"""Streams, deadlines and the examples, with real processes. Takes the directory of the programs."""

import http.client
import os
import re
import socket
import subprocess
import sys
import time
import unittest
from collections.abc import Callable
from pathlib import Path

BIN = Path(sys.argv.pop(1))
PATIENCE_S = 30
# A loopback address that no other test uses, so a port that is free on it stays free.
IP = f"127.{64 + (os.getpid() >> 16)}.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"


def eventually(holds: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((IP, port)) == 0


def output_of(program: str, *flags: str) -> str:
    return subprocess.check_output([str(BIN / program), *flags], text=True)


def peak_megabytes(process: "subprocess.Popen[str]") -> float:
    """Waits for its end. An upper bound, as it counts this interpreter from before the exec."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * 1024 / 1e6


def echo_calls_ended(port: int) -> float:
    connection = http.client.HTTPConnection(IP, port, timeout=PATIENCE_S)
    connection.request("GET", "/metrics")
    page = connection.getresponse().read().decode()
    connection.close()
    pattern = r"^flare_server_calls_total\{[^}]*EchoService[^}]*\} (\S+)"
    return sum(float(count) for count in re.findall(pattern, page, re.MULTILINE))


class Case(unittest.TestCase):
    def serve(self, program: str, *flags: str) -> "tuple[subprocess.Popen[str], int]":
        with socket.socket() as probe:
            probe.bind((IP, 0))
            port = int(probe.getsockname()[1])
        command = [str(BIN / program), f"--ip={IP}", f"--port={port}", *flags]
        process = subprocess.Popen(command, text=True)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        self.assertTrue(eventually(lambda: listens(port)))
        return process, port


class Memory(Case):
    def test_a_gibibyte_to_a_slow_reader_keeps_both_ends_under_100_mb(self) -> None:
        for scheme in ("flare", "http+pb"):
            server, port = self.serve("streaming_server")
            command = [str(BIN / "streaming_client"), f"--server_addr={scheme}://{IP}:{port}"]
            command += [f"--bytes={1 << 30}", "--pause_us=100", "--download_only"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
                assert client.stdout
                self.assertEqual(client.stdout.read(), f"downloaded {1 << 30} bytes\n")
                client_mb = peak_megabytes(client)
            server.terminate()
            server_mb = peak_megabytes(server)
            print(f"{scheme}: client {client_mb:.0f} MB, server {server_mb:.0f} MB")
            self.assertLess(client_mb, 100)
            self.assertLess(server_mb, 100)


class Calls(Case):
    def test_work_stops_at_every_hop_when_the_deadline_passes(self) -> None:
        # Left to themselves, both would go on for ten minutes.
        _, server = self.serve("server", "--fiber_sleep_us=600000000")
        _, relay = self.serve(
            "relay",
            f"--forward_to=flare://{IP}:{server}",
            "--flare_rpc_client_default_rpc_timeout_ms=600000",
        )
        # The client stays connected, so only the deadline can stop them.
        client = http.client.HTTPConnection(IP, relay, timeout=PATIENCE_S)
        self.addCleanup(client.close)
        headers = {"Content-Type": "application/json", "Rpc-Timeout": "100"}

        def call_reaches_the_server_and_ends() -> bool:
            client.request("POST", "/rpc/example.protobuf_echo.EchoService.Echo", "{}", headers)
            reply = client.getresponse()
            self.assertEqual(reply.getheader("Rpc-Error-Code"), "3")
            reply.read()
            return echo_calls_ended(server) > 0  # On a loaded machine it may expire on the way.

        self.assertTrue(eventually(call_reaches_the_server_and_ends))

    def test_streaming_example_makes_each_kind_of_call(self) -> None:
        _, port = self.serve("streaming_server")
        self.assertEqual(
            output_of("streaming_client", f"--server_addr=flare://{IP}:{port}"),
            "downloaded 1048576 bytes\nuploaded 1048576 bytes\nHELLO\nWORLD\n",
        )

    def test_auth_example_admits_only_the_right_token(self) -> None:
        output = output_of("auth")
        self.assertEqual(output.count("with open-sesame: welcome, the gatekeeper"), 2)
        self.assertEqual(output.count("with a-guess: error 316"), 2)

    def test_fanout_example_answers_without_the_backends_that_hang(self) -> None:
        numbers = " ".join(str(n) for n in range(1, 21) if n % 5 != 0)
        self.assertEqual(output_of("fanout", "--timeout_ms=4000"), f"answers from {numbers}\n")

    def test_debugging_option_moves_fibers_when_they_wait(self) -> None:
        right, moved = (int(line.split()[0]) for line in output_of("porting").splitlines())
        self.assertEqual(right, 50)
        print(f"{moved} of 100 waits changed threads")
        self.assertGreaterEqual(moved, 90)  # A fiber stays if the other worker is long preempted.


if __name__ == "__main__":
    unittest.main()
