"""example/orders with all that it needs, on loopback: for its demo, its test and its benchmark."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import nginx, postgres, redis
from .command import REPOSITORY
from .process import CPUS, Server, launch, serve, unused_port

EXAMPLE = REPOSITORY / "example/orders"
TOKENS = {"ann": "ann-token", "bob": "bob-token"}


@dataclass(frozen=True)
class Shop:
    service: Server
    proxy: Server  # Passes gRPC on to the service.
    admin_port: int
    postgres_uri: str
    redis: Server
    log: Path


@contextmanager
def open_shop(programs: Path) -> Iterator[Shop]:
    with (
        tempfile.TemporaryDirectory() as logs,
        postgres.cluster(max_connections=40) as uri,
        redis.serve(CPUS) as cache,
        serve([str(programs / "orders_catalog"), "--logtostderr"], CPUS) as catalog,
    ):
        postgres.ask(uri, (EXAMPLE / "schema.sql").read_text())
        for customer, token in TOKENS.items():
            redis.ask(cache, "SET", f"session:{token}", customer)
        port = admin_port = unused_port()
        while admin_port == port:
            admin_port = unused_port()
        command = [
            str(programs / "orders"),
            f"--listen=127.0.0.1:{port}",
            f"--flare_server_admin_address=127.0.0.1:{admin_port}",
            f"--postgres={uri}",
            f"--redis=redis://127.0.0.1:{cache.port}",
            f"--catalog=flare://127.0.0.1:{catalog.port}",
            f"--log_dir={logs}",
            "--logbuflevel=-1",
        ]
        with (
            launch(command, port, CPUS, signal.SIGTERM) as service,
            nginx.serve(EXAMPLE / "nginx.conf", CPUS[:1], service_port=port) as proxy,
        ):
            yield Shop(service, proxy, admin_port, uri, cache, Path(logs, "orders.INFO"))
