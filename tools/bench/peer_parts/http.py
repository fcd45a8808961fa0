"""Plain HTTP, beside nginx and Go's net/http."""

import functools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from harness import http_load, peer_servers
from harness.chart import Panel, render
from harness.command import Settings
from harness.http_load import Tally
from harness.process import CLIENT_CPUS, CPUS, SERVER_CPUS, Server, allow_descriptors, serve
from harness.report import Section, table

from .rounds import Rounds

FLARE, NGINX, GO = "flare", "nginx", "Go net/http"
MEMORY_TARGET_MB = 20
# A leak of one byte a request would be many times this.
GROWTH_TARGET_MB = 0.25
CONNECTIONS = (1, 10, 100, 1000)


def start(settings: Settings, name: str, cpus: Sequence[int]) -> AbstractContextManager[Server]:
    """Each has a thread or a worker for each of the CPUs."""
    if name == NGINX:
        return peer_servers.nginx(cpus)
    go = name == GO
    return serve(
        [peer_servers.net_http(settings.programs)] if go else settings.command("server"), cpus
    )


def measure_hi(settings: Settings, threads: int, name: str) -> Tally:
    # Past half of the host, the two sides cannot have CPUs of their own.
    client_cpus = CLIENT_CPUS if threads <= len(SERVER_CPUS) else CPUS
    with start(settings, name, CPUS[:threads]) as server:
        http_load.wrk(server, 0.05, client_cpus)
        return http_load.wrk(server, max(0.35 * settings.stretch, 0.05), client_cpus)


@functools.cache  # The headline draws the same runs.
def hi_rounds(settings: Settings, threads: int) -> Rounds:
    measure = functools.partial(measure_hi, settings, threads)
    return Rounds(settings, (FLARE, NGINX, GO), measure, 7)


def hi_part(settings: Settings, section: Section) -> None:
    rows: list[list[str | float]] = []
    for threads in sorted({1, len(SERVER_CPUS), len(CPUS)}):
        runs = hi_rounds(settings, threads)
        for name in (FLARE, NGINX, GO):
            ratio, memory = runs.ratio(name, NGINX, "per_cpu_s"), runs.median(name, "resident_mb")
            holds = {"rate": ratio >= 1, "memory": memory < MEMORY_TARGET_MB}
            row = f"/hi on {threads} CPUs"
            verdict = section.judge_all(row, holds, runs.errors(name)) if name == FLARE else ""
            rates = [runs.median(name, "per_cpu_s"), float(ratio), runs.median(name, "qps")]
            rows.append([threads, name, *rates, memory, runs.errors(name), verdict])
    header = ["CPUs", "Server", "Requests per CPU second", "To nginx", "QPS", "Memory, MB"]
    section.add(table([*header, "Failed", ""], rows))
    section.add(f"With {peer_servers.nginx_version()} and {peer_servers.go_version()}.")


def growth_part(settings: Settings, section: Section) -> None:
    seconds = 60 * settings.stretch
    with serve(settings.command("server")) as server, ThreadPoolExecutor() as pool:
        loading = pool.submit(http_load.wrk, server, seconds)
        readings = []
        for _ in range(6):
            time.sleep(seconds / 6.05)  # The last one comes just before wrk ends.
            readings.append(server.resident_mb())
        tally = loading.result()
    growth = max(readings) - readings[0]
    holds = {"growth": growth <= GROWTH_TARGET_MB, "memory": max(readings) < MEMORY_TARGET_MB}
    header = ["Requests", f"MB after {seconds / 6:g} s", f"MB after {seconds:g} s", "Growth, MB"]
    figures = [float(tally.requests), readings[0], readings[-1], growth]
    verdict = section.judge_all("a long run of /hi", holds, tally.errors)
    section.add(table([*header, "Target", ""], [[*figures, f"<= {GROWTH_TARGET_MB}", verdict]]))


def measure_items(settings: Settings, connections: int, name: str) -> Tally:
    # A lone connection waits for each reply, so it is the slowest.
    requests = round((5000 if connections == 1 else 20000) * settings.stretch)
    with start(settings, name, SERVER_CPUS) as server:
        warm_up = http_load.ab(server, connections, max(2 * connections, 500))
        return warm_up if warm_up.errors else http_load.ab(server, connections, max(requests, 2000))


def items_part(settings: Settings, section: Section) -> None:
    allow_descriptors(2 * max(CONNECTIONS))
    rows: list[list[str | float]] = []
    lines: dict[str, list[tuple[float, float]]] = {FLARE: [], GO: []}
    for connections in CONNECTIONS:
        runs = Rounds(settings, lines, functools.partial(measure_items, settings, connections), 5)
        for name, line in lines.items():
            line.append((connections, runs.median(name, "cpu_us")))
        ratio = runs.ratio(FLARE, GO, "cpu_us")
        verdict = section.judge(
            f"/items on {connections} connections", ratio < 1, runs.errors(FLARE)
        )
        costs = [runs.median(name, "cpu_us") for name in lines]
        rates = [runs.median(name, "qps") for name in lines]
        rows.append([connections, *costs, float(ratio), *rates, runs.errors(GO), verdict])
    panel = Panel("CPU per request, us", "Connections", lines, logarithmic_x=True)
    section.add_chart("peers-items", "POST /items under ab -k", render([panel]))
    header = ["Connections", "flare's CPU, us", "Go's CPU, us", "Ratio", "flare's QPS", "Go's QPS"]
    section.add(table([*header, "Go's failures", ""], rows))
    section.add(f"With {peer_servers.go_version()}.")
