"""Echo, beside both server APIs of gRPC C++, and under h2load also beside tonic."""

import functools
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass

from harness import http_load, load, peer_servers
from harness.chart import Panel, render
from harness.command import Settings
from harness.http_load import Tally
from harness.load import Sample, Timing
from harness.process import Server, serve
from harness.report import Section, number, table

from .rounds import Rounds

NATIVE, FLARE = "flare, flare://", "flare, grpc://"
SYNC, CALLBACK = PEERS = "gRPC C++, sync", "gRPC C++, callback"
TONIC = "tonic"
ALL_PEERS = (*PEERS, TONIC)

# For flare's share of a peer's CPU.
GRPC_CPP_TARGET, TONIC_TARGET = 0.2, 0.33
SIZES = {"1 B": 1, "100 B": 100, "10 kB": 10**4, "100 kB": 10**5, "1 MB": 10**6, "10 MB": 10**7}
# For the CPU of a byte at 10 MB, over that at 1 MB. It would be 10 if the cost were quadratic.
LINEAR_TARGET = 2

FLOOD_BODY, FLOOD_CALLS, FLOOD_BUDGET = 10**6, (250, 1000), 64 * 2**20
FLOOD_S = 2  # Over flare://, where each call that ends is followed by another.
FLOOD_TARGET = 1.25  # For the peak under the larger flood, over that under the smaller.

OPEN_LOOP_RATE = 5000  # A rate that gRPC C++ keeps up with on one CPU.
POOL_THREADS = 8
# The server's flags, and how the calls are spaced.
OPEN_LOOPS = {
    "echo": ("", "even"),
    "blocking": ("--work_us=50", "even"),
    "blocking, in bursts": ("--work_us=50", "poisson"),
    "stall": ("--stall_every=1000 --stall_us=20000", "even"),
}


@dataclass(frozen=True)
class Run(Sample):
    peak_mb: float


def start(
    settings: Settings, name: str, flags: str = "", ours: str = "server"
) -> AbstractContextManager[Server]:
    """`ours` is the program to start for flare. That of a peer has every service."""
    if name == TONIC:
        command = [peer_servers.tonic(settings.programs)]
    elif name in PEERS:
        command = [peer_servers.grpc_cpp(settings.programs), f"--callback={name == CALLBACK}"]
    else:
        command = settings.command(ours)
    return serve([*command, *flags.split()])


def versions(settings: Settings) -> str:
    grpc_cpp = peer_servers.grpc_cpp_version(settings.programs)
    return f"With {grpc_cpp} and {peer_servers.tonic_version()}."


def press(
    settings: Settings,
    name: str,
    flags: str,
    timing: Timing,
    *,
    connections: int,
    depth: int,
    body_size: int = 16,
    rate: int | None = None,
    arrivals: str = "even",
) -> Run:
    with start(settings, name, flags) as server:
        sample = load.press(
            settings.programs,
            server,
            timing,
            protocol="flare" if name == NATIVE else "grpc",
            connections=connections,
            depth=depth,
            body_size=body_size,
            rate=rate,
            arrivals=arrivals,
        )
        return Run(**asdict(sample), peak_mb=server.peak_mb())


def below_both(runs: Rounds, name: str, figure: str) -> bool:
    return all(runs.ratio(name, peer, figure) < 1 for peer in PEERS)


def measure_h2load(settings: Settings, name: str) -> Tally:
    with start(settings, name) as server:
        rate = http_load.h2load(server, 2000).qps
        return http_load.h2load(server, max(2000, round(rate * 0.5 * settings.stretch)))


@functools.cache  # The headline draws the same runs.
def h2load_rounds(settings: Settings) -> Rounds:
    return Rounds(settings, (FLARE, *ALL_PEERS), functools.partial(measure_h2load, settings), 5)


def h2load_part(settings: Settings, section: Section) -> None:
    runs = h2load_rounds(settings)
    rows: list[list[str | float]] = [
        [name, runs.median(name, "cpu_us"), runs.median(name, "qps"), runs.errors(name)]
        for name in (FLARE, *ALL_PEERS)
    ]
    section.add(table(["Server", "CPU per call, us", "QPS", "Failed"], rows))
    grpc_cpp = f"the cheaper server on {peer_servers.grpc_cpp_version(settings.programs)}"
    for whose, peers, target in (
        (grpc_cpp, PEERS, GRPC_CPP_TARGET),
        (peer_servers.tonic_version(), (TONIC,), TONIC_TARGET),
    ):
        share = max(runs.ratio(FLARE, peer, "cpu_us") for peer in peers)
        verdict = section.judge(f"h2load, beside {whose}", share <= target, runs.errors(FLARE))
        section.add(
            f"flare uses {number(share)} of the CPU of {whose}. At most {target}: {verdict}."
        )


def measure_size(settings: Settings, size: int, alone: bool, name: str) -> Run:
    timing = Timing(0.05, max(0.25 * settings.stretch, 0.1))
    if size >= 10**7:  # A call takes a tenth of a second.
        timing = Timing(0.3, max(0.7 * settings.stretch, 0.5))
    depth = 1 if alone else 10 if size < 10**6 else 4
    return press(settings, name, "", timing, connections=1, depth=depth, body_size=size)


def sizes_part(settings: Settings, section: Section) -> None:
    names = (NATIVE, FLARE, *PEERS)

    def measure(size: int, alone: bool) -> Rounds:
        return Rounds(settings, names, functools.partial(measure_size, settings, size, alone), 3)

    by_size = {label: measure(size, alone=False) for label, size in SIZES.items()}
    rows: list[list[str | float]] = []
    for label, runs in by_size.items():
        lone_runs = measure(SIZES[label], alone=True)
        for name in names:
            verdict = ""
            errors = runs.errors(name) + lone_runs.errors(name)
            if name not in PEERS:
                holds = {
                    "QPS": all(runs.ratio(name, peer, "qps") > 1 for peer in PEERS),
                    "p50": below_both(runs, name, "p50_us"),
                    "p99": below_both(runs, name, "p99_us"),
                    "memory": below_both(runs, name, "peak_mb"),
                    "alone": below_both(lone_runs, name, "p50_us"),
                }
                verdict = section.judge_all(f"{label} on {name}", holds, errors)
            figures = [
                runs.median(name, f) for f in ("qps", "cpu_us", "p50_us", "p99_us", "peak_mb")
            ]
            figures.append(lone_runs.median(name, "p50_us"))
            rows.append([label, name, *figures, errors, verdict])

    def panel(title: str, figure: str) -> Panel:
        lines = {
            name: [(SIZES[label], runs.median(name, figure)) for label, runs in by_size.items()]
            for name in names
        }
        return Panel(title, "Body, bytes", lines, logarithmic=True, logarithmic_x=True)

    panels = [panel("Calls a second", "qps"), panel("Peak memory, MB", "peak_mb")]
    section.add_chart("peers-sizes", "Echo from 1 byte to 10 MB", render(panels))
    header = ["Body", "Server", "QPS", "CPU, us", "p50, us", "p99, us", "Peak, MB", "Alone, us"]
    section.add(table([*header, "Failed", ""], rows))

    rows = []
    for name in names:
        labels = ("100 kB", "1 MB", "10 MB")
        costs = [by_size[label].median(name, "cpu_us") * 1e3 / SIZES[label] for label in labels]
        ratio = costs[2] / costs[1]
        if name in PEERS:
            rows.append([name, *costs, ratio, "", ""])
            continue
        verdict = section.judge(f"linear cost on {name}", ratio <= LINEAR_TARGET)
        rows.append([name, *costs, ratio, f"<= {LINEAR_TARGET}", verdict])
    header = ["CPU per byte, ns", *labels, "10 MB to 1 MB", "Target", ""]
    section.add(table(header, rows))


def flood(settings: Settings, name: str, calls: int) -> tuple[float, int]:
    """Returns the peak memory, and how many calls were answered. The others are refused."""
    budget = "memory_quota" if name in PEERS else "flare_server_max_buffered_bytes"
    with start(settings, name, f"--spin_us=1000 --{budget}={FLOOD_BUDGET}") as server:
        if name == NATIVE:
            flags = f"--connections=10 --depth={calls // 10} --bytes={FLOOD_BODY}"
            sample = load.drive(settings.programs, server, flags, Timing(0, FLOOD_S))
            answered = round(sample.qps * FLOOD_S)
        else:
            answered = calls - http_load.h2load(server, calls, 10, calls // 10, FLOOD_BODY).errors
        return server.peak_mb(), answered


def flood_part(settings: Settings, section: Section) -> None:
    rows: list[list[str | float]] = []
    for name in (NATIVE, FLARE, *PEERS):
        (small, some), (large, more) = (flood(settings, name, calls) for calls in FLOOD_CALLS)
        holds = {"memory": large / small <= FLOOD_TARGET, "answers": some > 0 and more > 0}
        verdict = "" if name in PEERS else section.judge_all(f"a flood on {name}", holds)
        rows.append([name, small, some, large, more, large / small, verdict])
    header = [text for calls in FLOOD_CALLS for text in (f"{calls:,} calls: peak, MB", "Answered")]
    section.add(table(["Server", *header, "Ratio", ""], rows))


def measure_open_loop(settings: Settings, flags: str, arrivals: str, name: str) -> Run:
    if flags and name in PEERS:
        flags += f" --pool_threads={POOL_THREADS}"
    timing = Timing(0.1, settings.stretch)
    return press(
        settings,
        name,
        flags,
        timing,
        connections=4,
        depth=500,
        rate=OPEN_LOOP_RATE,
        arrivals=arrivals,
    )


def open_loop_part(settings: Settings, section: Section) -> None:
    rows: list[list[str | float]] = []
    for handler, (flags, arrivals) in OPEN_LOOPS.items():
        measure = functools.partial(measure_open_loop, settings, flags, arrivals)
        runs = Rounds(settings, (FLARE, *PEERS), measure, 5)
        holds = {"CPU": below_both(runs, FLARE, "cpu_us")}
        verdict = section.judge_all(f"open-loop {handler}", holds, runs.errors(FLARE))
        for name in (FLARE, *PEERS):
            figures = [runs.median(name, f) for f in ("cpu_us", "p50_us", "p99_us")]
            rows.append([handler, name, *figures, runs.errors(name), verdict])
            verdict = ""
    header = ["Handler", "Server", "CPU, us", "p50, us", "p99, us", "Failed", ""]
    section.add(table(header, rows))
