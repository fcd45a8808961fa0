"""The soak sees what it looks for. The one argument is the build folder."""

import runpy
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BENCH = Path(__file__).resolve().parents[3] / "tools/bench"
sys.path.insert(0, str(BENCH))
BUILD = Path(sys.argv[1]).resolve()


def soak(build: Path) -> subprocess.CompletedProcess[str]:
    options = [f"--build={build}", "--seconds=1", "--rate=200", "--protocols=flare"]
    return subprocess.run([BENCH / "soak", *options], stdout=subprocess.PIPE, text=True)


class Soak(unittest.TestCase):
    def test_a_sound_server_loses_no_call_and_keeps_no_connection(self) -> None:
        # A second is too short to judge growth by, so the exit status says nothing.
        report = soak(BUILD).stdout
        self.assertRegex(report, r"`flare` .* 0 \| +0 \| holds")
        self.assertIn("afterwards: 0 (holds)", report)

    def test_failed_calls_fail_it(self) -> None:
        programs = Path(self.enterContext(tempfile.TemporaryDirectory())) / "bin"
        programs.mkdir()
        (programs / "press").symlink_to(BUILD / "bin/press")
        server = shlex.quote(str(BUILD / "bin/server"))
        (programs / "server").write_text(f'#!/bin/sh\nexec {server} "$@" --fail_with=99\n')
        (programs / "server").chmod(0o755)
        done = soak(programs.parent)
        self.assertRegex(done.stdout, r"`flare` .* calls failed")
        self.assertEqual(done.returncode, 1)

    def test_steady_growth_is_a_leak_but_warming_up_and_a_spike_are_not(self) -> None:
        module = runpy.run_path(str(BENCH / "soak"))
        for series, flat in ((range(30, 60), False), ([5, 9, *[30] * 27, 90], True)):
            section = module["Section"]("soak", Path())
            module["judge_growth"](module["RESOURCES"][0], series, section)
            self.assertEqual(section.misses == [], flat)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
