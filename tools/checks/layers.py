"""Checks that the library's includes point down only.

Usage, from the repository's root: layers.py FILE...
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

LAYERS = ["base", "fiber", "io", "http", "rpc", "admin", "init"]  # from the bottom up
LAYERS_WITH_FLAGS = ["admin", "init"]

INCLUDE = re.compile(r'\s*#\s*include\s*(?P<bracket>["<])(?P<path>[^">]+)')


def layer_of(path: PurePosixPath) -> str | None:
    """Both flare/init.h and flare/init/flags.cc are in "init"."""
    if len(path.parts) < 2 or path.parts[0] != "flare":
        return None
    name = path.parts[1].partition(".")[0]
    return name if name in LAYERS else None


def find_fault(layer: str, included: PurePosixPath, quoted: bool) -> str | None:
    """Says why a file in `layer` may not include `included`, if it may not."""
    top = included.parts[0]
    if top == "gflags" and layer not in LAYERS_WITH_FLAGS:
        return f"{layer} takes options, and reads no flags"
    if not quoted and top not in ("flare", "example", "tests", "tools"):
        return None
    other = layer_of(included)
    if other is None or ".." in included.parts:
        return "the library includes only its own layers, by their path from the root"
    if LAYERS.index(other) > LAYERS.index(layer):
        return f"{other} is above {layer}"
    return None


def check(path: PurePosixPath) -> Iterator[str]:
    if path.parts[0] != "flare":
        return
    layer = layer_of(path)
    if layer is None:
        yield f"{path}: is in none of the layers ({', '.join(LAYERS)})"
        return
    for number, line in enumerate(Path(path).read_text(encoding="utf-8").splitlines(), start=1):
        if match := INCLUDE.match(line):
            included = PurePosixPath(match["path"])
            if fault := find_fault(layer, included, quoted=match["bracket"] == '"'):
                yield f"{path}:{number}: includes {included}, but {fault}"


def main() -> int:
    faults = [fault for name in sys.argv[1:] for fault in check(PurePosixPath(name))]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
