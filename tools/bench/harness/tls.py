"""A certificate for servers, and a client that only connects to them."""

import socket
import ssl
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from .process import CLIENT_CPUS, BenchmarkError, Server, pinned, run, tool

# OpenSSL's first choice under TLS 1.3, and the one group that gRPC C++ accepts.
CIPHER, GROUP = "TLS_AES_256_GCM_SHA384", "prime256v1"

# A client's side of a handshake costs as much as a server's, so a server would wait for it. This
# many connections take each step together, and the server works through them without a pause.
BURST = 50

SETTINGS = bytes.fromhex("000000 04 00 00000000")
SETTINGS_ACK = bytes.fromhex("000000 04 01 00000000")
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + SETTINGS


@contextmanager
def certificate() -> Iterator[str]:
    """Yields the flags that make a server use a new ECDSA certificate, which signs itself."""
    with tempfile.TemporaryDirectory() as folder:
        line = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        run([tool("openssl"), *line.split(), "-keyout", f"{folder}/key", "-out", f"{folder}/crt"])
        yield f"--tls_certificate_file={folder}/crt --tls_private_key_file={folder}/key"


@dataclass(frozen=True)
class Handshakes:
    errors: int  # Those of the wrong kind, or with another cipher.
    cpu_us: float  # The server's, for one connection from its start to its end.

    @property
    def per_cpu_s(self) -> float:
        return 1e6 / self.cpu_us


class _Connection:
    """What it has to say waits until `send`."""

    def __init__(self, context: ssl.SSLContext, session: ssl.SSLSession | None) -> None:
        self.socket = socket.socket()
        self.socket.settimeout(60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, session=session)
        self._step()

    def send(self) -> None:
        self.socket.sendall(self._outgoing.read())

    def finish_handshake(self) -> None:
        while not self._step():
            self._receive()
        self.tls.write(PREFACE)

    def await_settings(self) -> None:
        """Any ticket comes before them."""
        heard = b""
        while SETTINGS_ACK not in heard:
            try:
                heard += self.tls.read() or self._fail()
            except ssl.SSLWantReadError:
                self._receive()
        with suppress(ssl.SSLError):
            self.tls.unwrap()

    def await_end(self) -> None:
        with suppress(ConnectionResetError):
            while self.socket.recv(65536):
                pass

    def _step(self) -> bool:
        with suppress(ssl.SSLWantReadError):
            self.tls.do_handshake()
            return True
        return False

    def _receive(self) -> None:
        self._incoming.write(self.socket.recv(65536) or self._fail())

    def _fail(self) -> bytes:
        raise BenchmarkError("a server closed a connection before it had spoken HTTP/2")


def _burst(
    server: Server, context: ssl.SSLContext, sessions: Sequence[ssl.SSLSession | None]
) -> list[ssl.SSLObject]:
    with ExitStack() as stack:
        connections = [_Connection(context, session) for session in sessions]
        for connection in connections:
            stack.enter_context(connection.socket).connect(("127.0.0.1", server.port))
            connection.send()
        for step in (_Connection.finish_handshake, _Connection.await_settings):
            for connection in connections:
                step(connection)
            for connection in connections:
                connection.send()
        for connection in connections:
            with suppress(OSError):  # The server may have closed it already.
                connection.socket.shutdown(socket.SHUT_WR)
        for connection in connections:
            connection.await_end()
    return [connection.tls for connection in connections]


def shake_hands(server: Server, bursts: int, resume: bool) -> Handshakes:
    """Each connection shakes hands, exchanges HTTP/2's settings, and closes."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ecdh_curve(GROUP)
    context.set_alpn_protocols(["h2"])
    errors = 0
    with pinned(CLIENT_CPUS):
        last = _burst(server, context, [None] * BURST)
        before = server.cpu_s()
        for _ in range(bursts):
            last = _burst(server, context, [tls.session if resume else None for tls in last])
            errors += sum(
                t.session_reused != resume or CIPHER not in (t.cipher() or ()) for t in last
            )
    return Handshakes(errors, (server.cpu_s() - before) * 1e6 / (bursts * BURST))
