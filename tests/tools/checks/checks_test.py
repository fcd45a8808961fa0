"""The repository's own checks fail when they should. Each test gives them a small tree to judge."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]


class InTemporaryTree(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.root)

    def write(self, name: str, text: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def findings(self, check: str, name: str, folder: str = ".") -> str:
        """What `check` prints about a file. It must fail exactly when it prints something."""
        result = subprocess.run(
            [sys.executable, REPOSITORY / "tools/checks" / check, name],
            cwd=self.root / folder,
            env={**os.environ, "XDG_CACHE_HOME": str(self.root / "cache")},
            capture_output=True,
            text=True,
            check=False,
        )
        output = result.stdout + result.stderr
        self.assertEqual(result.returncode != 0, bool(output), output)
        return output


class Docs(InTemporaryTree):
    def judge(self, page: str) -> str:
        self.write("a.cc", "void F() {\n  One();\n  Two();\n}\n")
        self.write("a.md", page)
        return self.findings("docs.py", "a.md")

    def test_takes_only_excerpts_of_real_files(self) -> None:
        source = "<!-- from: a.cc -->\n"
        self.assertEqual(self.judge(source + "```cpp\nvoid F() {\n// ...\nTwo();\n```\n"), "")
        self.assertIn("not an excerpt", self.judge(source + "```cpp\nThree();\n```\n"))
        self.assertIn("needs a line", self.judge("```cpp\nOne();\n```\n"))

    def test_follows_links(self) -> None:
        self.assertEqual(self.judge("[a](a.cc#top)"), "")
        self.assertIn("leads nowhere", self.judge("[b](b.md)"))

    def test_follows_anchors_to_headings(self) -> None:
        self.write("b.md", "# B\n## What's `new`, in C++?\n## B\n```sh\n# A comment\n```\n")
        self.assertEqual(self.judge("# A\n[a](#a) [b](b.md#whats-new-in-c) [b](b.md#b-1)"), "")
        for link in ("#b", "b.md#a", "b.md#B", "b.md#b-2", "b.md#a-comment"):
            self.assertIn("names no heading", self.judge(f"# A\n[a]({link})"))


class GeneratedTables(InTemporaryTree):
    def setUp(self) -> None:
        super().setUp()
        for folder in ("docs/reference", "flare", "tools/docs", "tools/press"):
            shutil.copytree(REPOSITORY / folder, self.root / folder)

    def tables(self, *options: str) -> str:
        """What the command prints. It must fail exactly when it prints something."""
        command = [sys.executable, str(self.root / "tools/docs/tables"), *options]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode != 0, bool(result.stderr), result.stderr)
        return result.stderr

    def append(self, name: str, code: str) -> None:
        self.write(name, f"{(self.root / name).read_text()}{code}\n")

    def test_the_manual_agrees_with_the_code(self) -> None:
        self.assertEqual(self.tables("--check"), "")

    def test_a_new_definition_fails_the_check_until_its_row_is_written(self) -> None:
        cases = {
            "flags.md": (
                "flare/init/internal/flags.cc",
                'DEFINE_int32(flare_server_new, 7,\n    "One "\n    "two.");',
                "| `--flare_server_new` | `7` | One two. |",
            ),
            "metrics.md": (
                "flare/init.h",
                'Gauge gauge("flare_new", "Either a|b.");',
                r"| `flare_new` | gauge | Either a\|b. |",
            ),
            "status-codes.md": (
                "flare/rpc/status_code.h",
                "  // It is new.\n  STATUS_NEW = 400,",
                "| 400 | `NEW` | It is new. | `UNKNOWN` |",
            ),
        }
        for page, (source, code, row) in cases.items():
            self.append(source, code)
            self.assertIn(f"{page} differs", self.tables("--check"))
            self.assertEqual(self.tables(), "")
            self.assertIn(row, (self.root / "docs/reference" / page).read_text())
        self.assertEqual(self.tables("--check"), "")

    def test_refuses_a_definition_that_it_would_leave_out(self) -> None:
        for source, code, complaint in (
            ("flare/init/internal/flags.cc", 'DEFINE_int32(flare_a, 1 + 1, "A.");', "--flare_a"),
            ("flare/init.h", 'Counter counter("flare_a_total", help);', "flare_a_total"),
            ("flare/rpc/status_code.h", "  STATUS_A = 400,", "STATUS_A needs a comment"),
            ("tools/press/options.cc", 'DEFINE_bool(unheard_of, false, "");', "--unheard_of"),
        ):
            self.append(source, code)
            self.assertIn(complaint, self.tables("--check"))
            shutil.copy(REPOSITORY / source, self.root / source)


class DoxygenFilter(InTemporaryTree):
    def test_gives_each_comment_to_what_it_describes(self) -> None:
        lines = {
            "// The file.": r"/// \file a.h \brief The file.",
            "#pragma once": "#pragma once",
            "// A remark.": "// A remark.",
            "": "",
            "// Gives a <b>.": r"/// Gives a \<b\>.",
            "//": "///",
            "//   F<int>();": "///     F<int>();",
            "int F();": "int F();",
            "int size;  // Bytes.": "int size;  ///< Bytes.",
        }
        self.write("a.h", "\n".join(lines))
        command = [sys.executable, str(REPOSITORY / "tools/docs/doxygen_filter.py"), "a.h"]
        output = subprocess.check_output(command, cwd=self.root, text=True)
        self.assertEqual(output.splitlines(), list(lines.values()))


class Layers(InTemporaryTree):
    def judge(self, name: str, included: str) -> str:
        self.write(name, f"#pragma once\n#include {included}\n")
        return self.findings("layers.py", name)

    def test_allows_includes_that_point_down_or_sideways(self) -> None:
        self.assertEqual(self.judge("flare/io/a.h", '"flare/base/internal/b.h"'), "")
        self.assertEqual(self.judge("flare/io/a.h", '"flare/io/b.h"'), "")
        self.assertEqual(self.judge("flare/io/a.h", "<sys/socket.h>"), "")
        self.assertEqual(self.judge("flare/init.cc", "<gflags/gflags.h>"), "")
        self.assertEqual(self.judge("tests/base/a.cc", '"flare/init.h"'), "")

    def test_names_the_line_that_points_up(self) -> None:
        self.assertEqual(
            self.judge("flare/fiber/a.h", '"flare/io/b.h"'),
            "flare/fiber/a.h:2: includes flare/io/b.h, but io is above fiber\n",
        )
        self.assertIn("init is above rpc", self.judge("flare/rpc/a.h", "<flare/init.h>"))

    def test_refuses_ways_around_the_layers(self) -> None:
        for included in ('"../io/b.h"', '"flare/base/../io/b.h"', '"tests/support/b.h"'):
            self.assertIn("only its own layers", self.judge("flare/base/a.h", included))
        self.assertIn("none of the layers", self.judge("flare/misc/a.h", "<string>"))

    def test_nothing_else_includes_an_optional_library(self) -> None:
        for included in ('"flare/init.h"', '"flare/redis/internal/b.h"'):
            self.assertEqual(self.judge("flare/redis/a.h", included), "")
        for name in ("flare/init.h", "flare/postgres/a.h"):
            self.assertIn("redis is optional", self.judge(name, '"flare/redis/b.h"'))

    def test_refuses_flags_in_lower_layers(self) -> None:
        self.assertIn("reads no flags", self.judge("flare/rpc/a.cc", "<gflags/gflags.h>"))

    def test_a_leaf_includes_only_base_and_itself(self) -> None:
        leaf = "flare/fiber/internal/placement/a.h"
        for included in ('"flare/base/b.h"', '"flare/fiber/internal/placement/b.h"', "<sched.h>"):
            self.assertEqual(self.judge(leaf, included), "")
        self.assertEqual(
            self.judge(leaf, '"flare/fiber/internal/sched/b.h"'),
            f"{leaf}:2: includes flare/fiber/internal/sched/b.h, "
            "but fiber/internal/placement includes only base and itself\n",
        )
        for included in ("<flare/fiber/b.h>", '"flare/fiber/internal/placement_b.h"'):
            self.assertIn("only base and itself", self.judge(leaf, included))

    def test_other_rooms_are_bound_by_their_layer_alone(self) -> None:
        name = "flare/fiber/internal/sched/a.h"
        self.assertEqual(self.judge(name, '"flare/fiber/internal/placement/b.h"'), "")
        self.assertEqual(self.judge(name, '"flare/fiber/internal/monitor/b.h"'), "")
        self.assertIn("io is above fiber", self.judge(name, '"flare/io/b.h"'))

    def test_keeps_server_and_client_apart_and_both_from_the_codecs(self) -> None:
        server, client = "flare/rpc/internal/server/a.h", "flare/rpc/internal/client/a.h"
        seam, codec = "flare/rpc/internal/call/a.h", "flare/rpc/protocol/internal/grpc/a.h"
        for name, included in ((server, client), (client, server), (seam, codec), (seam, server)):
            self.assertIn("includes nothing of", self.judge(name, f'"{included}"'))
        for name, included in ((server, seam), (client, seam), (codec, server), (codec, client)):
            self.assertEqual(self.judge(name, f'"{included}"'), "")

    def test_naming_and_balancing_know_nothing_of_calls_but_etcd_may(self) -> None:
        client = '"flare/rpc/internal/client/a.h"'
        for room in ("balancing", "balancing/internal", "naming/internal"):
            self.assertIn("includes only", self.judge(f"flare/rpc/{room}/a.h", client))
        self.assertEqual(self.judge("flare/rpc/naming/internal/etcd/a.h", client), "")

    def test_refuses_a_file_outside_the_rooms_of_a_divided_folder(self) -> None:
        for name in ("flare/fiber/internal/a.h", "flare/fiber/internal/misc/a.h"):
            self.assertIn("none of its folder's rooms", self.judge(name, "<string>"))
        self.assertEqual(self.judge("flare/io/internal/a.h", "<string>"), "")

    def test_refuses_a_folder_of_more_than_32_files(self) -> None:
        room = "flare/fiber/internal/sched"
        for number in range(31):
            self.write(f"{room}/{number}.cc", "")
        self.assertEqual(self.judge(f"{room}/a.h", "<string>"), "")
        self.assertEqual(
            self.judge(f"{room}/b.h", "<string>"),
            f"{room}: has 33 files, but a folder holds at most 32\n",
        )


@unittest.skipUnless(shutil.which("clang-tidy-22"), "needs clang-tidy: run tools/setup lint")
class Tidy(InTemporaryTree):
    def make_checkout(self, folder: str) -> None:
        source = self.root / folder / "flare/a.cc"
        entry = {
            "directory": str(self.root / folder / "build"),
            "command": f"c++ -o a.o -c {source}",
            "file": str(source),
        }
        self.write(f"{folder}/build/compile_commands.json", json.dumps([entry]))
        self.write(f"{folder}/.clang-tidy", (REPOSITORY / ".clang-tidy").read_text())
        self.write(f"{folder}/flare/a.cc", '#include "a.h"\n')
        self.write(f"{folder}/flare/a.h", "inline int* Null() { return 0; }  // NOLINT\n")

    def test_clones_share_a_stamp(self) -> None:
        for folder in ("one", "two"):
            self.make_checkout(folder)
            self.assertEqual(self.findings("tidy.py", "flare/a.cc", folder), "")
        self.assertEqual(len(list((self.root / "cache/flare/clang-tidy").iterdir())), 1)

    def test_a_stamp_hides_no_finding_in_a_changed_header(self) -> None:
        self.make_checkout(".")
        self.assertEqual(self.findings("tidy.py", "flare/a.cc"), "")
        self.write("flare/a.h", "inline int* Null() { return 0; }\n")
        for _ in range(2):
            self.assertIn("modernize-use-nullptr", self.findings("tidy.py", "flare/a.cc"))


if __name__ == "__main__":
    unittest.main()
