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
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# Earlier releases also match inside the system's headers, which takes most of their time.
CLANG_TIDY = "clang-tidy-22"
CLANG = "clang++-22"
ROOT = Path.cwd()
DATABASE = ROOT / "build/compile_commands.json"
# Only tests get precompiled headers: other files gain little, and so show a missing include.
TESTS_HEADERS = ROOT / "build/CMakeFiles/precompiled_for_tests.dir/cmake_pch.hxx.cxx"
STAMPS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flare/clang-tidy"


@dataclass(frozen=True)
class Compilation:
    source: Path
    folder: Path
    command: list[str]

    def flags(self) -> list[str]:
        return self.command[1 : self.command.index("-c")]

    def settings(self) -> set[str]:
        """The flags in which a source must agree with the headers that are precompiled for it."""
        levels = [flag for flag in self.flags() if flag.startswith("-O")]
        return {*levels[-1:], *(flag for flag in self.flags() if flag.startswith(("-D", "-f")))}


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


@functools.cache
def describe_checks(folder: Path) -> str:
    version = run([CLANG_TIDY, "--version"]).partition("Host CPU")[0]
    return version + run([CLANG_TIDY, "--dump-config", str(folder / "any.cc"), "--"])


def find_stamp(compilation: Compilation) -> Path:
    make_rule = run([*compilation.command, "-M"], compilation.folder)
    inputs = shlex.split(make_rule.replace("\\\n", " "))[1:]
    facts = [
        describe_checks(compilation.source.parent),
        shlex.join(compilation.command).replace(str(ROOT), ""),
        *(hash_file(compilation.folder / name) for name in inputs),
    ]
    return STAMPS / hashlib.sha256("\n".join(facts).encode()).hexdigest()


def precompile(headers: Compilation, output: Path) -> None:
    """Compiles again what the build has precompiled, as clang-tidy reads only its own format."""
    flags = [*headers.flags(), "-fpch-instantiate-templates"]
    run([CLANG, *flags, str(headers.source.with_suffix("")), "-o", str(output)], headers.folder)


def check(compilation: Compilation, precompiled: Path | None) -> bool:
    flags = compilation.flags() + (["-include-pch", str(precompiled)] if precompiled else [])
    try:
        stamp = find_stamp(compilation)
        if not stamp.exists():
            run([CLANG_TIDY, "--quiet", str(compilation.source), "--", *flags], compilation.folder)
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
    jobs = [compilations[source] for source in sources]
    headers = compilations.get(TESTS_HEADERS.resolve())
    fitting = [headers is not None and headers.settings() <= job.settings() for job in jobs]
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        precompiled = Path(folder, "tests.pch")
        if headers and any(fitting):
            precompile(headers, precompiled)
        passed = list(pool.map(check, jobs, (precompiled if fits else None for fits in fitting)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
