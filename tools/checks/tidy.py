"""Runs clang-tidy on each given source, unless it has passed before exactly as it is now.

Usage, from the repository's root: tidy.py FILE...

A header is checked through the sources that include it. A pass leaves a stamp in the user's cache
folder, named by a hash of all that decides the outcome: clang-tidy's version and configuration,
the compiler's flags, and the text of the source and of every header that it reaches. The
checkout's path is left out, so clones share their stamps.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# Earlier releases also match inside the system's headers, which takes most of their time.
CLANG_TIDY = "clang-tidy-22"
ROOT = Path.cwd()
DATABASE = ROOT / "build/compile_commands.json"
STAMPS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flare/clang-tidy"


@dataclass(frozen=True)
class Compilation:
    source: Path
    folder: Path
    command: list[str]

    def flags(self) -> list[str]:
        return self.command[1 : self.command.index("-c")]


def strip_command(command: str) -> list[str]:
    """Drops the output file, the precompiled headers, and -Werror: any warning fails anyway."""
    return shlex.split(re.sub(r" (-o \S+|-include \S*cmake_pch\.hxx|-Werror)(?= )", "", command))


def read_compilations() -> dict[Path, Compilation]:
    compilations = {}
    for entry in json.loads(DATABASE.read_text()):
        command = strip_command(entry["command"])
        source = Path(entry["file"]).resolve()
        compilations[source] = Compilation(source, Path(entry["directory"]), command)
    return compilations


def run(command: list[str], folder: Path = ROOT) -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@functools.cache
def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def find_stamp(compilation: Compilation) -> Path:
    make_rule = run([*compilation.command, "-M"], compilation.folder)
    inputs = shlex.split(make_rule.replace("\\\n", " "))[1:]
    facts = [
        run([CLANG_TIDY, "--version"]).partition("Host CPU")[0],
        run([CLANG_TIDY, "--dump-config", str(compilation.source), "--"]),
        shlex.join(compilation.command).replace(str(ROOT), ""),
        *(hash_file(compilation.folder / name) for name in inputs),
    ]
    return STAMPS / hashlib.sha256("\n".join(facts).encode()).hexdigest()


def check(compilation: Compilation) -> bool:
    try:
        stamp = find_stamp(compilation)
        if not stamp.exists():
            source, flags = str(compilation.source), compilation.flags()
            run([CLANG_TIDY, "--quiet", source, "--", *flags], compilation.folder)
            STAMPS.mkdir(parents=True, exist_ok=True)
            stamp.touch()
    except subprocess.CalledProcessError as error:
        print(error.stdout + error.stderr, end="", flush=True)
        return False
    return True


def main() -> int:
    if not DATABASE.exists():
        sys.exit(f"{DATABASE} is missing: run tools/build first")
    compilations = read_compilations()
    sources = [Path(name).resolve() for name in sys.argv[1:] if name.endswith(".cc")]
    if unbuilt := [str(source) for source in sources if source not in compilations]:
        sys.exit(f"no target builds {', '.join(unbuilt)}: run tools/build, or add it to one")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, (compilations[source] for source in sources)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
