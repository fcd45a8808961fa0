"""Builds and starts the servers in tools/bench/peer_servers."""

import functools
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from string import Template

from .command import REPOSITORY
from .process import Server, launch, run, tool, unused_port

SOURCES = REPOSITORY / "tools/bench/peer_servers"


@functools.cache
def grpc_cpp(programs: Path) -> str:
    """Returns the program."""
    tool("grpc_cpp_plugin")
    folder = programs.parent / "peer_servers"
    run(["cmake", f"-S{SOURCES}", f"-B{folder}", "-DCMAKE_BUILD_TYPE=Release"])
    run(["cmake", "--build", str(folder)])
    return str(folder / "grpc_cpp")


@functools.cache
def net_http(programs: Path) -> str:
    """Returns the program."""
    program = str(programs.parent / "peer_servers/net_http")
    run([tool("go"), "build", "-o", program, str(SOURCES / "net_http.go")])
    return program


@contextmanager
def nginx(cpus: Sequence[int]) -> Iterator[Server]:
    """With a worker for each CPU."""
    port = unused_port()
    with tempfile.TemporaryDirectory() as folder:
        template = Template((SOURCES / "nginx.conf").read_text())
        Path(folder, "nginx.conf").write_text(template.substitute(workers=len(cpus), port=port))
        command = [tool("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        # SIGKILL would leave the workers running.
        with launch(command, port, cpus, signal.SIGTERM) as server:
            yield server


def grpc_cpp_version(programs: Path) -> str:
    return "gRPC C++ " + run([grpc_cpp(programs), "--print_version"]).strip()


def go_version() -> str:
    return "Go " + run([tool("go"), "env", "GOVERSION"]).strip().removeprefix("go")


def nginx_version() -> str:
    banner = subprocess.run([tool("nginx"), "-v"], capture_output=True, text=True).stderr
    return "nginx " + banner.partition("/")[2].split()[0]
