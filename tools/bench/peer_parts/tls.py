"""Calls and handshakes under TLS 1.3, beside gRPC C++ and tonic."""

import functools
from collections.abc import Callable

from harness import http_load, tls
from harness.command import Settings
from harness.http_load import Tally
from harness.report import Section, table

from .grpc import ALL_PEERS, FLARE, start, versions
from .rounds import Rounds

BURSTS = 6


def measure_calls(settings: Settings, flags: str, name: str) -> Tally:
    with start(settings, name, flags) as server:
        rate = http_load.h2load(server, 2000, tls=True).qps
        return http_load.h2load(server, max(2000, round(rate * 0.4 * settings.stretch)), tls=True)


def measure_handshakes(settings: Settings, flags: str, resume: bool, name: str) -> tls.Handshakes:
    with start(settings, name, flags) as server:
        return tls.shake_hands(server, max(1, round(BURSTS * settings.stretch)), resume)


def tls_part(settings: Settings, section: Section) -> None:
    names = (FLARE, *ALL_PEERS)
    rows: list[list[str | float]] = []
    with tls.certificate() as flags:
        works: dict[str, Callable[[str], object]] = {
            "calls": functools.partial(measure_calls, settings, flags),
            "full handshakes": functools.partial(measure_handshakes, settings, flags, False),
            "resumed handshakes": functools.partial(measure_handshakes, settings, flags, True),
        }
        for work, measure in works.items():
            runs = Rounds(settings, names, measure, 3)
            figures = [runs.median(name, "per_cpu_s") for name in names]
            verdict = runs.judge_lead(section, f"TLS {work}", FLARE, "per_cpu_s")
            rows.append([work, *figures, sum(map(runs.errors, names)), verdict])
    section.add(table(["Per CPU second", *names, "Failed", ""], rows))
    section.add(versions(settings))
