"""The soak sees what it looks for. The one argument is the build folder."""

import itertools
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
KINDS = ("", ", whole streams", ", cancelled streams", ", abandoned streams", ", large replies")


def soak(build: Path, protocols: str) -> subprocess.CompletedProcess[str]:
    options = [f"--build={build}", "--seconds=1", "--rate=200", f"--protocols={protocols}"]
    return subprocess.run([BENCH / "soak", *options], stdout=subprocess.PIPE, text=True)


def counts(report: str, client: str) -> tuple[bool, ...]:
    """Whether that row has right, wrong and lost calls."""
    rows = ([cell.strip() for cell in line.split("|")] for line in report.splitlines())
    return next((tuple(n != "0" for n in row[2:5]) for row in rows if client in row), ())


class Soak(unittest.TestCase):
    def soak_a_broken_server(self, flag: str) -> str:
        programs = Path(self.enterContext(tempfile.TemporaryDirectory())) / "bin"
        programs.mkdir()
        for client in ("press", "bench_soak_client"):
            (programs / client).symlink_to(BUILD / "bin" / client)
        server, real = programs / "bench_soak_server", BUILD / "bin/bench_soak_server"
        server.write_text(f'#!/bin/sh\nexec {shlex.quote(str(real))} "$@" {flag}\n')
        server.chmod(0o755)
        done = soak(programs.parent, "flare")
        self.assertEqual(done.returncode, 1)
        return done.stdout

    def test_a_sound_server_loses_no_call_and_keeps_no_connection(self) -> None:
        # A second is too short to judge growth by, so the exit status says nothing.
        report = soak(BUILD, "flare,grpc+tls").stdout
        for protocol, kind in itertools.product(("flare", "grpc+tls"), KINDS):
            self.assertEqual(counts(report, f"`{protocol}`{kind}"), (True, False, False), report)
        self.assertIn("afterwards: 0 (holds)", report)

    def test_failed_calls_fail_it(self) -> None:
        report = self.soak_a_broken_server("--fail_with=99")
        for kind in KINDS:
            self.assertEqual(counts(report, f"`flare`{kind}"), (False, False, True), report)

    def test_one_wrong_byte_fails_it(self) -> None:
        report = self.soak_a_broken_server("--spoil")
        for kind in KINDS:
            self.assertEqual(counts(report, f"`flare`{kind}"), (False, True, False), report)

    def test_steady_growth_is_a_leak_but_warming_up_and_a_spike_are_not(self) -> None:
        module = runpy.run_path(str(BENCH / "soak"))
        for series, flat in ((range(30, 60), False), ([5, 9, *[30] * 27, 90], True)):
            section = module["Section"]("soak", Path())
            module["judge_growth"](module["RESOURCES"][0], series, section)
            self.assertEqual(section.misses == [], flat)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
