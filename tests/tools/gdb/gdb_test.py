"""Runs tools/gdb/flare.py in the real gdb. The argument is the program built from subject.cc."""

import re
import resource
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[3] / "tools/gdb/flare.py"
SUBJECT = str(Path(sys.argv.pop(1)).resolve())


def gdb(*arguments: str) -> str:
    command = ["gdb", "-nx", "-batch", "-x", str(SCRIPT), SUBJECT, *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return result.stdout


class GdbScript(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.subject = self.enterContext(
            subprocess.Popen(
                [SUBJECT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=self.folder
            )
        )
        assert self.subject.stdout
        self.assertEqual(self.subject.stdout.readline(), b"ready\n")

    def attach(self, command: str) -> str:
        output = gdb("-p", str(self.subject.pid), "-ex", command)
        if "ptrace: Operation not permitted" in output:
            self.skipTest("this system does not let a debugger attach")
        return output

    def check(self, output: str) -> None:
        frames = r"(  #.*\n)*"
        for expected in (
            rf"^3 suspended: .*\n{frames}.*AwaitStock.*subject.cc:\d+\n.*TakeOrder",
            rf"^On thread \d+: .*\n{frames}.*ReadInput",
            r"^4 fibers$",
        ):
            self.assertTrue(re.search(expected, output, re.MULTILINE), f"{expected}\n{output}")

    def test_lists_the_fibers_of_a_live_process_and_leaves_it_unharmed(self) -> None:
        self.check(self.attach("flare-fibers"))
        self.subject.communicate()
        self.assertEqual(self.subject.returncode, 0)

    def test_lists_the_fibers_in_a_core(self) -> None:
        pattern = Path("/proc/sys/kernel/core_pattern").read_text()
        _, limit = resource.getrlimit(resource.RLIMIT_CORE)
        if pattern.startswith(("|", "@")) or "/" in pattern or limit == 0:
            self.skipTest("this system does not write cores to the working directory")
        resource.prlimit(self.subject.pid, resource.RLIMIT_CORE, (limit, limit))
        self.subject.send_signal(signal.SIGABRT)
        self.subject.wait()
        (core,) = self.folder.iterdir()
        self.check(gdb(str(core), "-ex", "flare-fibers"))

    def test_says_what_is_wrong_without_a_process(self) -> None:
        self.assertIn("Is the program running", gdb("-ex", "flare-fibers"))


if __name__ == "__main__":
    unittest.main()
