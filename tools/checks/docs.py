"""Checks that the manual's code is the code that is compiled, and that its links lead somewhere.

A C++ fence must follow a line `<!-- from: path -->`, and be an excerpt of that file. Indentation
may differ, and a line `...` or `// ...` stands for lines that are left out.

A link must name a file that exists. If it has an anchor into a page, that must name a heading.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

FENCE = re.compile(r"^(?:<!-- from: (\S+) -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
GAP = re.compile(r"^(?:// )?\.\.\.\n", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")
HEADING = re.compile(r"^#+ +(.*?) *$", re.MULTILINE)


def unindent(code: str) -> str:
    return "".join(line.strip() + "\n" for line in code.splitlines() if line.strip())


def anchors_of(page: Path) -> Iterator[str]:
    """As GitHub makes them: no capitals or punctuation, and a number on one that is repeated."""
    seen: Counter[str] = Counter()
    for heading in HEADING.findall(FENCE.sub("", page.read_text())):
        anchor = re.sub(r"[^\w -]", "", LINK.sub("", heading).lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def faults_in(page: Path) -> Iterator[str]:
    text = page.read_text()
    for fence in FENCE.finditer(text):
        source, language, code = fence.groups()
        where = f"{page}:{text.count(chr(10), 0, fence.start()) + 1}"
        if not source:
            if language == "cpp":
                yield f"{where}: C++ needs a line <!-- from: path --> above it"
        elif not Path(source).is_file():
            yield f"{where}: there is no {source}"
        elif any(p not in unindent(Path(source).read_text()) for p in GAP.split(unindent(code))):
            yield f"{where}: this is not an excerpt of {source}"
    for name, anchor in LINK.findall(FENCE.sub("", text)):
        target = page.parent / name if name else page
        if not target.exists():
            yield f"{page}: the link to {name} leads nowhere"
        elif anchor and target.suffix == ".md" and anchor not in anchors_of(target):
            yield f"{page}: the link to {name}#{anchor} names no heading"


def main() -> int:
    faults = [fault for name in sys.argv[1:] for fault in faults_in(Path(name))]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
