"""Names the cache lines in a report of the tracer: see sharing_tracer/tracer.h."""

import bisect
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .process import run, tool

LINE_BYTES = 64
# Frames in these say how something was done, and their callers say what.
PLUMBING = re.compile(r"^/usr/|/(spin_lock|ref_ptr|thread_cache|task_queue)\.h:")
NOT_FROM_NEW = "a stack, or a fiber's state"


def shorten(function: str) -> str:
    """Without parameters, template arguments and our namespaces."""
    name = re.sub(r"\(anonymous namespace\)::|\[abi:\w+\]", "", function)
    name = name.replace("operator()", "a lambda")
    while (simpler := re.sub(r"<[^<>]*>|\([^()]*\)( const)?", "", name)) != name:
        name = simpler
    return re.sub(r"\b(flare|internal|bench|__cxx11)::", "", re.sub(r"^\S+ (?=\S+::)", "", name))


class Program:
    """The names in an executable that is not position-independent."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._callers: dict[int, str] = {}
        listing = run([tool("nm"), "--demangle", "--print-size", "--numeric-sort", self._path])
        self._variables = [
            (int(start, 16), int(size, 16), name)
            for start, size, name in re.findall(r"^(\w+) (\w+) [bBdDuV] (.*)", listing, re.M)
        ]

    def variable(self, address: int) -> tuple[str, int] | None:
        """The one that holds `address`, and the offset in it."""
        after = bisect.bisect_right(self._variables, address, key=lambda variable: variable[0])
        start, size, name = self._variables[after - 1]
        return (shorten(name), address - start) if 0 <= address - start < size else None

    def look_up(self, return_addresses: Iterable[int]) -> None:
        """Makes them known to `caller`."""
        wanted = sorted(set(return_addresses) - self._callers.keys())
        if not wanted:
            return
        flags = ["--addresses", "--functions", "--inlines", "--demangle", f"--exe={self._path}"]
        output = run([tool("addr2line"), *flags, *(hex(address - 1) for address in wanted)])
        for address, text in zip(wanted, re.split(r"(?m)^0x\w+\n", output)[1:], strict=True):
            lines = text.splitlines()
            frames = list(zip(lines[::2], lines[1::2], strict=True))
            name = next((f for f, place in frames if not PLUMBING.search(place)), frames[-1][0])
            self._callers[address] = "a shared library" if name == "??" else shorten(name)

    def caller(self, return_address: int) -> str:
        return self._callers[return_address]


@dataclass
class Shared:
    """The lines of one variable, or of all the objects from one place in the code."""

    name: str = ""
    seen: float = 0  # These two are fetches for a call.
    most: float = 0
    offsets: set[int] = field(default_factory=set)  # One in each line.
    writers: Counter[str] = field(default_factory=Counter)
    readers: Counter[str] = field(default_factory=Counter)

    def describe_offsets(self, most: int = 4) -> str:
        by_line = {offset // LINE_BYTES: offset for offset in sorted(self.offsets, reverse=True)}
        offsets = [f"+{offset}" for offset in sorted(by_line.values())]
        return " ".join(offsets[:most]) + (" ..." if len(offsets) > most else "")


def read_report(report: Path, program: Program, calls: int) -> dict[str, list[Shared]]:
    """What is shared in each scope, the most fetched first."""
    lines = json.loads(report.read_text())
    program.look_up(
        address
        for line in lines
        for address in (line["site"], *line["writers"], *line["readers"])
        if address
    )
    scopes: dict[str, dict[str, Shared]] = defaultdict(lambda: defaultdict(Shared))
    for line in lines:
        if line["site"]:
            name, offset = f"new in {program.caller(line['site'])}", line["offset"]
        else:
            name, offset = program.variable(line["address"]) or (NOT_FROM_NEW, None)
        shared = scopes[line["scope"]][name]
        shared.name = name
        shared.seen += line["seen"] / calls
        shared.most += line["most"] / calls
        if offset is not None:
            shared.offsets.add(offset)
        for tally, key in ((shared.writers, "writers"), (shared.readers, "readers")):
            tally.update({program.caller(address): line["most"] for address in line[key]})
    return {
        scope: sorted(scopes[scope].values(), key=lambda shared: -shared.most)
        for scope in ("within", "across", "clock")
    }
