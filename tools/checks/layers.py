"""Checks that the library's includes point down only, and that its rooms keep their rules.

A room is one of the folders into which a large part of a layer is divided.

Usage, from the repository's root: layers.py FILE...
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Room(NamedTuple):
    """What a room may include, within what its layer may. It may always include itself."""

    only: tuple[str, ...] | None = None  # These folders and no others.
    never: tuple[str, ...] = ()


LAYERS = ["base", "fiber", "io", "http", "rpc", "admin", "init"]  # from the bottom up
OPTIONAL = ["postgres", "redis"]  # Above all of those. Nothing else includes one.
LAYERS_WITH_FLAGS = ["admin", "init"]

# Folders are named from flare/, and stand for everything below them.
SERVER, CLIENT, CODECS = "rpc/internal/server", "rpc/internal/client", "rpc/protocol"
# For rooms that know endpoints, and nothing of calls.
LEAF = ("base", "fiber", "io", "rpc/internal/registry.h", "rpc/status_code.h")
ROOMS = {
    "fiber/internal/context": Room(),
    "fiber/internal/diagnosis": Room(),
    "fiber/internal/monitor": Room(),
    "fiber/internal/placement": Room(only=("base",)),
    "fiber/internal/pool": Room(),
    "fiber/internal/sched": Room(),
    "http/internal/h1": Room(never=("http/internal/h2",)),
    "http/internal/h2": Room(never=("http/internal/h1",)),
    "rpc/balancing": Room(only=LEAF),
    "rpc/naming/internal": Room(only=(*LEAF, "rpc/naming/name_resolver.h")),
    "rpc/naming/internal/etcd": Room(never=(SERVER, CODECS)),
    "rpc/internal/call": Room(never=(SERVER, CLIENT, CODECS)),
    CLIENT: Room(never=(SERVER, CODECS)),
    "rpc/internal/url_client": Room(never=(SERVER, CODECS)),
    SERVER: Room(never=(CLIENT, CODECS)),
    "rpc/internal/server/admission": Room(never=(CLIENT, CODECS)),
}
DIVIDED = ["fiber/internal"]  # Every file in these is in a room.
LIMITED = ["flare", "tools/press"]  # No folder in these has more files than this.
MAX_FILES_IN_FOLDER = 32

INCLUDE = re.compile(r'\s*#\s*include\s*(?P<bracket>["<])(?P<path>[^">]+)')


def layer_of(path: PurePosixPath) -> str | None:
    """Both flare/init.h and flare/init/flags.cc are in "init"."""
    if len(path.parts) < 2 or path.parts[0] != "flare":
        return None
    name = path.parts[1].partition(".")[0]
    return name if name in LAYERS + OPTIONAL else None


def is_in(path: PurePosixPath, *folders: str) -> bool:
    return any(path.is_relative_to(f"flare/{folder}") for folder in folders)


def room_of(path: PurePosixPath) -> str | None:
    """The innermost, if rooms nest."""
    return max((room for room in ROOMS if is_in(path, room)), key=len, default=None)


def find_room_fault(room: str, included: PurePosixPath) -> str | None:
    only, never = ROOMS[room]
    if is_in(included, room):
        return None
    if only is not None and not is_in(included, *only):
        return f"{room} includes only {' and '.join([*only, 'itself'])}"
    if is_in(included, *never):
        return f"{room} includes nothing of {' or '.join(never)}"
    return None


def find_fault(layer: str, room: str | None, included: PurePosixPath, quoted: bool) -> str | None:
    """Says why a file in `layer` and `room` may not include `included`, if it may not."""
    top = included.parts[0]
    if top == "gflags" and layer not in LAYERS_WITH_FLAGS:
        return f"{layer} takes options, and reads no flags"
    if not quoted and top not in ("flare", "example", "tests", "tools"):
        return None
    other = layer_of(included)
    if other is None or ".." in included.parts:
        return "the library includes only its own layers, by their path from the root"
    if other in OPTIONAL and other != layer:
        return f"{other} is optional"
    if layer in LAYERS and LAYERS.index(other) > LAYERS.index(layer):
        return f"{other} is above {layer}"
    return find_room_fault(room, included) if room else None


def check_folder(folder: PurePosixPath) -> Iterator[str]:
    if not any(folder.is_relative_to(top) for top in LIMITED):
        return
    count = sum(file.is_file() for file in Path(folder).iterdir())
    if count > MAX_FILES_IN_FOLDER:
        yield f"{folder}: has {count} files, but a folder holds at most {MAX_FILES_IN_FOLDER}"


def check(path: PurePosixPath) -> Iterator[str]:
    yield from check_folder(path.parent)
    if path.parts[0] != "flare":
        return
    layer = layer_of(path)
    if layer is None:
        yield f"{path}: is in none of the layers ({', '.join(LAYERS + OPTIONAL)})"
        return
    room = room_of(path)
    if room is None and is_in(path, *DIVIDED):
        yield f"{path}: is in none of its folder's rooms (ROOMS in tools/checks/layers.py)"
    for number, line in enumerate(Path(path).read_text(encoding="utf-8").splitlines(), start=1):
        if match := INCLUDE.match(line):
            included = PurePosixPath(match["path"])
            if fault := find_fault(layer, room, included, quoted=match["bracket"] == '"'):
                yield f"{path}:{number}: includes {included}, but {fault}"


def main() -> int:
    faults = [fault for name in sys.argv[1:] for fault in check(PurePosixPath(name))]
    for fault in dict.fromkeys(faults):  # Each file of a full folder finds the same one.
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
