"""Starts programs on chosen CPUs, and reads what they use from the kernel."""

import os
import resource
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

CPUS = tuple(sorted(os.sched_getaffinity(0)))
# A server and its client each get half of the host, unless a benchmark says otherwise.
SERVER_CPUS = CPUS[: (len(CPUS) + 1) // 2]
CLIENT_CPUS = CPUS[len(SERVER_CPUS) :] or CPUS

START_TIMEOUT_S = 30  # Under valgrind, a start takes seconds.
RUN_TIMEOUT_S = 600


class BenchmarkError(Exception):
    """A run gave no result. The message is for the user."""


@contextmanager
def pinned(cpus: Sequence[int]) -> Iterator[None]:
    """A child that is started inside inherits the CPUs."""
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS)


def run(
    command: Sequence[str], cpus: Sequence[int] = CPUS, timeout_s: float = RUN_TIMEOUT_S
) -> str:
    """Runs a program to its end, and returns its standard output."""
    try:
        with pinned(cpus):
            done = subprocess.run(command, capture_output=True, text=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise BenchmarkError(f"{shlex.join(command)} did not end within {timeout_s} s") from None
    if done.returncode != 0:
        raise BenchmarkError(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def tool(name: str) -> str:
    """The path of a program from the distribution."""
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    raise BenchmarkError(f"{name} is missing; `tools/setup bench` installs it")


def allow_descriptors(count: int) -> None:
    """For the programs that are started afterwards."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count:
        raise BenchmarkError(f"this needs {count} descriptors, and `ulimit -Hn` is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def serving_pids(self) -> list[int]:
        """The server, or its children if it has any: nginx's master only watches its workers."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        return [int(child) for child in children] or [self.pid]

    def cpu_s(self) -> float:
        """User and system, of threads that have ended too."""
        # The clock that clock_getcpuclockid(3) returns.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.serving_pids())

    def resident_mb(self) -> float:
        return self._megabytes("VmRSS")

    def page_tables_mb(self) -> float:
        return self._megabytes("VmPTE")

    def peak_mb(self) -> float:
        return self._megabytes("VmHWM")

    def _megabytes(self, field: str) -> float:
        kib = sum(_status_field(Path(f"/proc/{pid}"), field) for pid in self.serving_pids())
        return kib * 1024 / 1e6

    def threads(self) -> list[Path]:
        return list(Path(f"/proc/{self.pid}/task").iterdir())

    def context_switches(self) -> dict[Path, int]:
        """Of each thread that is alive."""
        kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        return {thread: sum(_status_field(thread, k) for k in kinds) for thread in self.threads()}

    def thread_cpu_s(self, name: str) -> float:
        for thread in self.threads():
            if (thread / "comm").read_text().strip() == name:
                return int((thread / "schedstat").read_text().split()[0]) / 1e9
        raise BenchmarkError(f"the server has no thread named {name}")


def _status_field(folder: Path, name: str) -> int:
    fields = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return int(fields[name].split()[0])


def unused_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _await_port(process: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return True
        time.sleep(0.005)
    return False


@contextmanager
def launch(
    command: Sequence[str], port: int, cpus: Sequence[int], stop: signal.Signals
) -> Iterator[Server]:
    """Runs a server that listens on that port of 127.0.0.1, and signals it to stop afterwards."""
    with tempfile.TemporaryFile("w+") as log:
        with pinned(cpus):
            process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            if not _await_port(process, port):
                log.seek(0)
                raise BenchmarkError(f"{shlex.join(command)} did not start:\n{log.read()}")
            yield Server(process.pid, port)
        finally:
            process.send_signal(stop)
            process.wait()


def serve(
    command: Sequence[str], cpus: Sequence[int] = SERVER_CPUS, stop: signal.Signals = signal.SIGKILL
) -> AbstractContextManager[Server]:
    """Launches a server that takes --port."""
    port = unused_port()
    return launch([*command, f"--port={port}"], port, cpus, stop)
