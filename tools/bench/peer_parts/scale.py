"""Calls from a handler, and ten times the usual load. The floor is the reference for both."""

import functools
from contextlib import ExitStack
from dataclasses import dataclass

from harness import load
from harness.command import Settings
from harness.load import Sample, Timing
from harness.process import CLIENT_CPUS, CPUS, allow_descriptors, serve
from harness.report import Median, Section, table

from .rounds import Rounds

FLOOR = "floor"
SHORT = Timing(0.05, 0.2)
TENFOLD_TARGET = 1.5

# The onward calls of a handler, the backends that they go to, and the target for each call's CPU
# over the floor's.
ONWARD = {
    "relay": (1, 1, 3),
    "fan-out of 20, to 1 backend": (20, 1, 5),
    "fan-out of 20, to 20 backends": (20, 20, 5),
}


def measure_onward(settings: Settings, name: str) -> Sample:
    timing = SHORT.times(settings.stretch)
    if name == FLOOR:
        with serve(settings.command("bench_floor"), CPUS[:1]) as server:
            return load.drive(settings.programs, server, "--connections=1 --depth=10", timing)
    calls, backends, _ = ONWARD[name]
    with ExitStack() as stack:
        floor = settings.command("bench_floor")
        ports = [stack.enter_context(serve(floor, CLIENT_CPUS)).port for _ in range(backends)]
        uris = " ".join(f"flare://127.0.0.1:{ports[i % backends]}" for i in range(calls))
        line = f"relay --forward_to={uris}" if calls == 1 else f"bench_fan_out {uris}"
        server = stack.enter_context(serve(settings.command(line), CPUS[:1]))
        return load.press(settings.programs, server, timing, connections=1, depth=10)


def onward_part(settings: Settings, section: Section) -> None:
    runs = Rounds(settings, (FLOOR, *ONWARD), functools.partial(measure_onward, settings), 7)
    rows: list[list[str | float]] = []
    for name, (calls, _, target) in ONWARD.items():
        cost = Median(cpu_us / calls for cpu_us in runs.values(name, "cpu_us"))
        ratio = runs.ratio(name, FLOOR, "cpu_us") / calls
        verdict = section.judge(name, ratio <= target, runs.errors(name))
        figures = [runs.median(FLOOR, "cpu_us"), cost, ratio, runs.median(name, "qps")]
        rows.append([name, *figures, runs.median(name, "p99_us"), f"<= {target}", verdict])
    header = ["Handler", "Floor's CPU, us", "CPU per onward call, us", "Ratio", "QPS", "p99, us"]
    section.add(table([*header, "Target", ""], rows))


@dataclass(frozen=True)
class Dimension:
    """In `server` and `load`, {n} is the size, and {per_100} a hundredth of it."""

    name: str
    sizes: tuple[int, int]
    server: str
    load: str
    timing: Timing = SHORT
    has_floor: bool = True


DIMENSIONS = [
    Dimension("connections", (1000, 10_000), "server", "--connections={n}", Timing(0.2, 0.4)),
    Dimension(
        "calls in flight",
        (10_000, 100_000),
        "server",
        "--connections=100 --depth={per_100}",
        Timing(0.2, 0.4),
    ),
    # Handlers wait for 0.1 s and for 1 s, so that the rate is the same.
    Dimension(
        "calls waiting in handlers",
        (10_000, 100_000),
        "server --fiber_sleep_us={n}0",
        "--connections=100 --depth={per_100}",
        Timing(2, 2),
        has_floor=False,
    ),
    Dimension(
        "methods",
        (100, 1000),
        "bench_many_methods --methods={n}",
        "--connections=10 --depth=100 --methods={n}",
    ),
    Dimension(
        "workers",
        (8, 76),
        "server --flare_concurrency_hint={n}",
        "--connections=100 --depth=10",
        has_floor=False,
    ),
]


def measure_tenfold(settings: Settings, dimension: Dimension, name: str) -> Sample:
    program, size = name.split()
    values = {"n": int(size), "per_100": int(size) // 100}
    line = "bench_floor" if program == FLOOR else dimension.server.format(**values)
    timing = Timing(dimension.timing.warmup_s, dimension.timing.measure_s * settings.stretch)
    with serve(settings.command(line)) as server:
        return load.drive(settings.programs, server, dimension.load.format(**values), timing)


def tenfold_part(settings: Settings, section: Section) -> None:
    allow_descriptors(10_100)
    rows: list[list[str | float]] = []
    for dimension in DIMENSIONS:
        usual, tenfold = ours = [f"flare {size}" for size in dimension.sizes]
        floors = [f"{FLOOR} {size}" for size in dimension.sizes if dimension.has_floor]
        measure = functools.partial(measure_tenfold, settings, dimension)
        runs = Rounds(settings, ours + floors, measure, 3)
        ratio = runs.ratio(tenfold, usual, "cpu_us")
        floor_ratio = runs.ratio(floors[1], floors[0], "cpu_us") if floors else None
        errors = runs.errors(usual) + runs.errors(tenfold)
        if ratio > TENFOLD_TARGET and (floor_ratio or 1) > TENFOLD_TARGET and not errors:
            verdict = "the floor is over too"
        else:
            verdict = section.judge(
                f"ten times the {dimension.name}", ratio <= TENFOLD_TARGET, errors
            )
        label = "{:,} to {:,} {}".format(*dimension.sizes, dimension.name)
        costs = [runs.median(name, "cpu_us") for name in ours]
        rows.append([label, *costs, ratio, floor_ratio or "", verdict])
    header = ["From 1x to 10x", "CPU at 1x, us", "CPU at 10x, us", "Ratio", "Floor's ratio", ""]
    section.add(table(header, rows))
