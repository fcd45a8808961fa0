"""A Redis of the benchmark's own, on a loopback port and in a temporary folder."""

import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .process import Server, launch, run, tool, unused_port


def ask(server: Server, *command: str) -> str:
    return run([tool("redis-cli"), "-e", "-p", str(server.port), *command]).strip()


@contextmanager
def serve(cpus: Sequence[int]) -> Iterator[Server]:
    port = unused_port()
    with tempfile.TemporaryDirectory() as folder:
        settings = ["--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--save", ""]
        with launch([tool("redis-server"), *settings], port, cpus, signal.SIGKILL) as server:
            yield server
