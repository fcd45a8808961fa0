"""One chart of the tests in which the load comes from tools that are not flare's."""

from harness.chart import Bars, render
from harness.command import Settings
from harness.report import Section

from . import grpc, http


def headline_part(settings: Settings, section: Section) -> None:
    calls, requests = grpc.h2load_rounds(settings), http.hi_rounds(settings, 1)
    echo = {"flare": calls.median(grpc.FLARE, "per_cpu_s")}
    echo |= {name: calls.median(name, "per_cpu_s") for name in reversed(grpc.ALL_PEERS)}
    hi = {name: requests.median(name, "per_cpu_s") for name in (http.FLARE, http.NGINX, http.GO)}
    panels = [
        Bars(
            "gRPC calls per CPU second", "Echo of 16 bytes under h2load, 100 calls in flight", echo
        ),
        Bars("HTTP/1.1 requests per CPU second", "GET under wrk, 100 connections", hi),
    ]
    section.add_chart(
        "peers-headline",
        "Calls per CPU second, beside tonic, gRPC C++, nginx and Go",
        render(panels),
    )
