"""The distribution's nginx, on loopback and in a temporary folder."""

import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from string import Template

from .process import Server, launch, tool, unused_port


@contextmanager
def serve(template: Path, cpus: Sequence[int], **values: int) -> Iterator[Server]:
    """Fills in the `values`, and $port and $workers, with a worker for each CPU."""
    port = unused_port()
    with tempfile.TemporaryDirectory() as folder:
        text = Template(template.read_text()).substitute(values, workers=len(cpus), port=port)
        Path(folder, "nginx.conf").write_text(text)
        command = [tool("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        # SIGKILL would leave the workers running.
        with launch(command, port, cpus, signal.SIGTERM) as server:
            yield server
