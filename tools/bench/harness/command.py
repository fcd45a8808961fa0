"""A benchmark is a set of named parts. This gives them all the same command line."""

import argparse
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .process import BenchmarkError
from .report import Section

REPOSITORY = Path(__file__).resolve().parents[3]
PAGE = REPOSITORY / "docs/benchmarks/results.md"


@dataclass(frozen=True, eq=False)
class Settings:
    programs: Path
    stretch: float  # Multiplies the length of every run.
    arguments: argparse.Namespace  # For a benchmark's own options.

    def command(self, line: str) -> list[str]:
        """The words of `line`, with the program's name made a path."""
        name, *flags = line.split()
        return [str(self.programs / name), *flags]


Part = Callable[[Settings, Section], None]


def positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not above zero")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="the parts to run (default: all)")
    add("--build", type=Path, default=REPOSITORY / "build", help="the build folder")
    add("--stretch", type=positive, default=1.0, help="make every run this many times as long")
    add("--write", action="store_true", help="put the results in docs/benchmarks/results.md")
    return parser


def main(benchmark: str, parts: Mapping[str, Part], parser: argparse.ArgumentParser) -> int:
    """Runs the chosen parts. Returns 1 if a target is missed, and 2 if a run gave no result."""
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in parts]:
        parser.error(f"there is no part named {unknown[0]}; choose from {', '.join(parts)}")
    settings = Settings(arguments.build.resolve() / "bin", arguments.stretch, arguments)
    chart_folder = (PAGE.parent if arguments.write else arguments.build) / "charts"

    misses: list[str] = []
    try:
        for name in arguments.parts or parts:
            print(f"## {name}\n", flush=True)
            section = Section(f"{benchmark} {name}", chart_folder)
            parts[name](settings, section)
            misses += section.misses
            if arguments.write:
                section.write_to(PAGE)
    except BenchmarkError as error:
        print(f"{benchmark}: {error}", file=sys.stderr)
        return 2
    except FileNotFoundError as error:
        print(f"{benchmark}: {error.filename} is missing; tools/build makes it", file=sys.stderr)
        return 2
    print(f"Missed: {'; '.join(misses)}." if misses else "No target is missed.")
    return 1 if misses else 0
