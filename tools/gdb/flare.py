"""Adds `flare-fibers` to gdb: every fiber and its stack, in a live process or a core.

    gdb -p PID -batch -x tools/gdb/flare.py -ex flare-fibers

It needs the symbol table and no types: flare/fiber/internal/context/stack_directory.h has the
layouts.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gdb  # type: ignore[import-not-found, import-untyped, unused-ignore]
import gdb.unwinder  # type: ignore[import-not-found, import-untyped, unused-ignore]

WORD_BYTES = 8
LABEL_WORDS = 3
MAX_FRAMES = 200


class Fiber(NamedTuple):
    name: str
    bottom: int
    top: int
    outer_frame: int
    paused_frame: int  # Zero while it runs.


class FrameId(NamedTuple):
    sp: Any
    pc: Any


def read_words(address: int, count: int) -> tuple[int, ...]:
    memory = gdb.selected_inferior().read_memory(address, count * WORD_BYTES)
    return struct.unpack(f"{count}Q", memory)


def pointer(address: int) -> Any:
    return gdb.Value(address).cast(gdb.lookup_type("char").pointer())


def find_fibers() -> Iterator[Fiber]:
    try:
        gdb.newest_frame()
        (listing,) = read_words(int(gdb.parse_and_eval("(long)&flare_stacks_v1")), 1)
    except gdb.error as error:
        raise gdb.GdbError(
            f"{error} Is the program running, unstripped, and of this script's version of flare?"
        ) from None
    # A pool keeps some fibers for good, so where there are stacks, some have a label.
    missing = listing != 0
    unreadable = False
    while listing:
        listing, base, stride, count = read_words(listing, 4)
        for top in range(base + stride, base + stride * count + 1, stride):
            try:
                name, outer, paused = read_words(top - LABEL_WORDS * WORD_BYTES, LABEL_WORDS)
                missing = missing and not outer
                if name:
                    yield Fiber(pointer(name).string(), top - stride, top, outer, paused)
            except gdb.MemoryError:
                unreadable = True
    if missing or unreadable:
        print("warning: stacks are missing. Was the core cut short, or written by gcore?")


class Graft(gdb.unwinder.Unwinder):  # type: ignore[misc, unused-ignore]
    """Makes a suspended fiber seem to be the caller of the selected thread's innermost frame.

    The registers of a core cannot be set, and this way those of a process need not be.
    """

    def __init__(self) -> None:
        super().__init__("flare-fiber")
        self.thread_sp = 0
        self.paused_frame = 0

    def __call__(self, frame: Any) -> Any:
        if not self.paused_frame or int(frame.read_register("rsp")) != self.thread_sp:
            return None
        frame_pointer, return_address = read_words(self.paused_frame, 2)
        caller = frame.create_unwind_info(
            FrameId(pointer(self.paused_frame), frame.read_register("rip"))
        )
        caller.add_saved_register("rip", pointer(return_address))
        caller.add_saved_register("rsp", pointer(self.paused_frame + 2 * WORD_BYTES))
        caller.add_saved_register("rbp", pointer(frame_pointer))
        return caller

    @contextmanager
    def onto_thread(self, fiber: Fiber) -> Iterator[None]:
        self.thread_sp = int(gdb.newest_frame().read_register("rsp"))
        self.paused_frame = fiber.paused_frame
        gdb.invalidate_cached_frames()
        try:
            yield
        finally:
            self.paused_frame = 0
            gdb.invalidate_cached_frames()


def describe(frame: Any) -> str:
    place = frame.find_sal()
    source = f" at {place.symtab.filename}:{place.line}" if place.symtab else ""
    return f"{frame.name() or hex(frame.pc())}{source}"


def frames_on(fiber: Fiber) -> tuple[str, ...]:
    """Those frames of the selected thread that are on the fiber's stack."""
    lines: list[str] = []
    frame = gdb.newest_frame()
    try:
        while frame and len(lines) < MAX_FRAMES:
            sp = int(frame.read_register("rsp"))
            # A fiber that has overflowed is in the guard page, which counts as its own.
            if fiber.bottom <= sp <= fiber.outer_frame:
                lines.append(describe(frame))
            elif lines:
                break
            frame = frame.older()
    except gdb.error as error:
        lines.append(f"({error})")
    return tuple(lines)


def stack_pointers() -> Iterator[int]:
    """Of each frame of the selected thread, which may be in a signal handler on another stack."""
    frame = gdb.newest_frame()
    try:
        for _ in range(MAX_FRAMES):
            yield int(frame.read_register("rsp"))
            if not (frame := frame.older()):
                return
    except gdb.error:
        return


class ListFibers(gdb.Command):  # type: ignore[misc, unused-ignore]
    """List flare's fibers with their stacks. Those at the same place are listed once."""

    def __init__(self) -> None:
        super().__init__("flare-fibers", gdb.COMMAND_STACK)
        self.graft = Graft()
        gdb.unwinder.register_unwinder(None, self.graft, replace=True)

    def invoke(self, argument: str, from_tty: bool) -> None:
        fibers = list(find_fibers())
        if "x86-64" not in gdb.newest_frame().architecture().name():
            raise gdb.GdbError("flare-fibers can read stacks on x86-64 only.")
        self.list_running([fiber for fiber in fibers if not fiber.paused_frame])
        self.list_suspended([fiber for fiber in fibers if fiber.paused_frame])
        print(f"{len(fibers)} fibers")

    def list_running(self, fibers: list[Fiber]) -> None:
        selected = gdb.selected_thread()
        try:
            for thread in gdb.selected_inferior().threads():
                thread.switch()
                seen = list(stack_pointers())
                for fiber in fibers:
                    if any(fiber.bottom <= sp < fiber.top for sp in seen):
                        show(f"On thread {thread.num}: {fiber.name}", frames_on(fiber))
        finally:
            selected.switch()

    def list_suspended(self, fibers: list[Fiber]) -> None:
        counts: dict[tuple[str, tuple[str, ...]], int] = defaultdict(int)
        for fiber in fibers:
            with self.graft.onto_thread(fiber):
                counts[fiber.name, frames_on(fiber)] += 1
        for (name, frames), count in sorted(counts.items(), key=lambda item: -item[1]):
            show(f"{count} suspended: {name}", frames)


def show(heading: str, frames: tuple[str, ...]) -> None:
    print(heading)
    for number, line in enumerate(frames):
        print(f"  #{number:<2} {line}")
    print()


ListFibers()
