"""A PostgreSQL of the benchmark's own, on a loopback port and in a temporary folder."""

import os
import pwd
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import CPUS, START_TIMEOUT_S, BenchmarkError, launch, run, tool, unused_port


def _program(name: str) -> str:
    """Debian keeps the server's programs out of the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(found[-1]) if found else tool(name)


def ask(uri: str, query: str) -> str:
    return run([_program("psql"), "--no-psqlrc", "-At", "-c", query, uri]).strip()


@contextmanager
def cluster(max_connections: int) -> Iterator[str]:
    """Yields its URI. Under root it runs as nobody."""
    with tempfile.TemporaryDirectory() as folder:
        password, port = secrets.token_hex(), unused_port()
        Path(folder, "password").write_text(password)
        owner = ["env", f"--chdir={folder}"]
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            for path in (folder, f"{folder}/password"):
                os.chown(path, user.pw_uid, user.pw_gid)
            owner += ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}"]
            owner += ["--clear-groups"]
        options = "-D data -U bench --pwfile=password --auth=scram-sha-256 --no-sync --no-locale"
        run([*owner, _program("initdb"), *options.split()])
        options = f"-D data -h 127.0.0.1 -p {port} -N {max_connections} -k {folder}"
        with launch([*owner, _program("postgres"), *options.split()], port, CPUS, signal.SIGQUIT):
            uri = f"postgresql://bench:{password}@127.0.0.1:{port}/postgres"
            deadline = time.monotonic() + START_TIMEOUT_S
            while subprocess.run([_program("pg_isready"), "--quiet", "-d", uri]).returncode != 0:
                if time.monotonic() > deadline:
                    raise BenchmarkError("postgres did not start")
                time.sleep(0.05)
            yield uri
