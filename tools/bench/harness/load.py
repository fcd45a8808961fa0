"""One run of a client against a server, and medians over several."""

import json
import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from .process import CLIENT_CPUS, CPUS, BenchmarkError, Server, run


@dataclass(frozen=True)
class Timing:
    warmup_s: float
    measure_s: float

    def times(self, factor: float) -> "Timing":
        return Timing(self.warmup_s * factor, self.measure_s * factor)


@dataclass(frozen=True)
class Sample:
    """Rates and latencies cover the calls that succeeded. CPU is a whole process's, per call."""

    qps: float
    errors: float
    cpu_us: float
    client_cpu_us: float
    avg_us: float
    p50_us: float
    p99_us: float
    p999_us: float

    @property
    def server_cores(self) -> float:
        return self.cpu_us * self.qps / 1e6

    @property
    def client_cores(self) -> float:
        return self.client_cpu_us * self.qps / 1e6


def drive(programs: Path, server: Server, flags: str, timing: Timing) -> Sample:
    """Runs bench_drive, which has one thread and spins, on the last CPU."""
    command = [str(programs / "bench_drive"), f"--port={server.port}", f"--pid={server.pid}"]
    command += [f"--warmup={timing.warmup_s}", f"--seconds={timing.measure_s}", *flags.split()]
    return Sample(**json.loads(run(command, CPUS[-1:])))


def run_press(programs: Path, flags: str, cpus: Sequence[int] = CLIENT_CPUS) -> dict[str, Any]:
    """Runs press to its end, and returns the result that it saves."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.json"
        run([str(programs / "press"), *flags.split(), f"--json={path}"], cpus)
        return dict(json.loads(path.read_text()))


def sample_press(
    programs: Path, flags: str, timing: Timing, cpus: Sequence[int] = CLIENT_CPUS
) -> Sample:
    """The server's CPU is zero unless press can see it."""
    flags += f" --warmup_s={timing.warmup_s} --duration_s={timing.measure_s}"
    result = run_press(programs, flags, cpus)
    calls = result["ended_in_window"]
    if not calls:
        raise BenchmarkError(f"no call ended within {timing.measure_s:g} s; raise --stretch")
    return Sample(
        qps=result["qps"],
        errors=result["failed"] + result["unfinished"],
        cpu_us=result.get("server", {}).get("cpu_s", 0) * 1e6 / calls,
        client_cpu_us=result["press"]["cpu_s"] * 1e6 / calls,
        **{f"{name}_us": result["latency_us"][name] for name in ("avg", "p50", "p99", "p999")},
    )


def press(
    programs: Path,
    server: Server,
    timing: Timing,
    *,
    connections: int,
    depth: int,
    protocol: str = "flare",
    cpus: Sequence[int] = CLIENT_CPUS,
    workers: int | None = None,
    body_size: int = 16,
    rate: int | None = None,
    arrivals: str = "even",
) -> Sample:
    """Runs press, by default in a closed loop and with a worker for each of its CPUs."""
    flags = {
        "server_addr": f"{protocol}://127.0.0.1:{server.port}",
        "server_pid": server.pid,
        "max_pending": connections * depth,
        "body_size": body_size,
        "flare_rpc_client_max_connections_per_server": connections,
        "flare_concurrency_hint": workers or len(cpus),
        **({"rate": rate, "arrivals": arrivals} if rate else {}),
    }
    return sample_press(programs, " ".join(f"--{k}={v}" for k, v in flags.items()), timing, cpus)


def median(samples: Sequence[Sample]) -> Sample:
    """The median of each figure, except that errors add up."""
    columns = zip(*map(astuple, samples), strict=True)
    return replace(Sample(*map(statistics.median, columns)), errors=sum(s.errors for s in samples))


@dataclass(frozen=True)
class Comparison:
    """Runs of two things that took turns, so that the machine's drift cancels."""

    base: Sequence[Sample]
    ours: Sequence[Sample]

    def ratio(self, figure: str, base_figure: str | None = None) -> float:
        """The median of the pairs' ratios, ours over the base's."""
        return float(
            statistics.median(
                getattr(ours, figure) / getattr(base, base_figure or figure)
                for base, ours in zip(self.base, self.ours, strict=True)
            )
        )


def alternate(base: Callable[[], Sample], ours: Callable[[], Sample], rounds: int) -> Comparison:
    pairs = [(base(), ours()) for _ in range(rounds)]
    return Comparison([pair[0] for pair in pairs], [pair[1] for pair in pairs])
