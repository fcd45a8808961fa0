"""Prints a header with its plain // comments turned into Doxygen's. Line numbers stay the same.

A comment on the first line describes the file. Any other describes the declaration below it, or the
one on its own line. A comment with a blank line below it is a remark, and stays as it is.
"""

import re
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

TRAILING = re.compile(r"(.*[;,])\s+// (?!IWYU|NOLINT)(.*)")


def is_comment(line: str) -> bool:
    return line.lstrip().startswith("//")


def escaped(text: str) -> str:
    """Keeps Doxygen from reading commands, tags or markup into what is not in backquotes."""
    special = r"`[^`]*`|([\\@<>&#%*]|--)"
    return re.sub(special, lambda match: f"\\{match[1]}" if match[1] else match[0], text)


def documentation(comment: list[str]) -> Iterator[str]:
    """A paragraph that is indented is an example, which Markdown wants indented further."""
    in_example, after_blank = False, False
    for line in comment:
        indent, _, text = line.partition("//")
        in_example = text.startswith("   ") and (in_example or after_blank)
        after_blank = not text
        yield f"{indent}///  {text}" if in_example else f"{indent}///{escaped(text)}"


def filtered(header: Path) -> list[str]:
    lines = header.read_text().splitlines()
    result: list[str] = []
    for comment, group in groupby(lines, is_comment):
        run = list(group)
        following = "".join(lines[len(result) + len(run) :][:1])
        if not comment:
            for line in run:
                match = TRAILING.fullmatch(line)
                result.append(f"{match[1]}  ///< {escaped(match[2])}" if match else line)
        elif not result:
            result += documentation(run)
            result[0] = result[0].replace("///", rf"/// \file {header} \brief", 1)
        else:
            result += documentation(run) if following.strip() else run
    return result


if __name__ == "__main__":
    print("\n".join(filtered(Path(sys.argv[1]))))
