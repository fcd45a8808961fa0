"""Builds and starts the servers in tools/bench/peer_servers."""

import functools
import shutil
import subprocess
import tomllib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from .command import REPOSITORY
from .nginx import serve as serve_nginx
from .process import BenchmarkError, Server, run, tool

SOURCES = REPOSITORY / "tools/bench/peer_servers"
TONIC_MANIFEST = SOURCES / "tonic/Cargo.toml"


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


@functools.cache
def tonic(programs: Path) -> str:
    """Returns the program. The first build fetches crates, and takes a few minutes."""
    if not (cargo := shutil.which("cargo")):
        raise BenchmarkError("cargo is missing; tonic needs Rust 1.88 or later, which rustup has")
    folder = programs.parent / "peer_servers/tonic"
    command = [cargo, "build", "--release", f"--manifest-path={TONIC_MANIFEST}"]
    run([*command, f"--target-dir={folder}"], timeout_s=1800)
    return str(folder / "release/tonic_peer")


def nginx(cpus: Sequence[int]) -> AbstractContextManager[Server]:
    return serve_nginx(SOURCES / "nginx.conf", cpus)


def grpc_cpp_version(programs: Path) -> str:
    return "gRPC C++ " + run([grpc_cpp(programs), "--print_version"]).strip()


def tonic_version() -> str:
    manifest = tomllib.loads(TONIC_MANIFEST.read_text())
    return "tonic " + str(manifest["dependencies"]["tonic"]["version"]).removeprefix("=")


def go_version() -> str:
    return "Go " + run([tool("go"), "env", "GOVERSION"]).strip().removeprefix("go")


def nginx_version() -> str:
    banner = subprocess.run([tool("nginx"), "-v"], capture_output=True, text=True).stderr
    return "nginx " + banner.partition("/")[2].split()[0]
