"""Checks that the manual's code is the code that is compiled, and that its links lead somewhere.

A C++ fence must follow a line `<!-- from: path -->`, and be an excerpt of that file. Indentation
may differ, and a line `...` or `// ...` stands for lines that are left out.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FENCE = re.compile(r"^(?:<!-- from: (\S+) -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
GAP = re.compile(r"^(?:// )?\.\.\.\n", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#]+)")


def unindent(code: str) -> str:
    return "".join(line.strip() + "\n" for line in code.splitlines() if line.strip())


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
    for target in LINK.findall(FENCE.sub("", text)):
        if not (page.parent / target).exists():
            yield f"{page}: the link to {target} leads nowhere"


def main() -> int:
    faults = [fault for name in sys.argv[1:] for fault in faults_in(Path(name))]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
