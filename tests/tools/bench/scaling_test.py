"""The plan and the arithmetic of tools/bench/scaling, for hosts that are not at hand."""

import runpy
import sys
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "tools/bench"))
from harness import load, report

SCALING = runpy.run_path(f"{sys.path[0]}/scaling")
plan, caveats = SCALING["plan"], SCALING["caveats"]
SAMPLE = load.Sample(1, 0, 1, 1, 1, 1, 1, 1)
LARGE = plan(range(76))


class Plan(unittest.TestCase):
    def test_a_large_host_runs_four_sizes_and_its_own(self) -> None:
        self.assertEqual([step.workers for step in LARGE], [10, 20, 30, 40, 76])

    def test_each_side_has_a_cpu_for_each_worker_and_shares_only_past_half(self) -> None:
        for step in LARGE:
            self.assertEqual(len(set(step.server_cpus)), step.workers)
            self.assertEqual(len(set(step.client_cpus)), step.workers)
        self.assertEqual([step.workers for step in LARGE if step.shared], [40, 76])

    def test_no_host_gets_more_workers_than_cpus_or_a_size_twice(self) -> None:
        sizes = {1: [1], 2: [1, 2], 20: [1, 2, 4, 8, 10, 20], 40: [10, 20, 30, 40]}
        for cpus, workers in sizes.items():
            self.assertEqual([step.workers for step in plan(range(cpus))], workers)

    def test_the_sides_share_no_core_or_socket_while_they_need_not(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for cpu in range(76):  # Two sockets of 19 cores, and then their second threads.
            (topology := folder / f"cpu{cpu}/topology").mkdir(parents=True)
            (topology / "physical_package_id").write_text(f"{cpu % 38 // 19}\n")
            (topology / "core_id").write_text(f"{cpu % 19}\n")
        step = plan(SCALING["by_core"](range(76), folder))[2]
        self.assertCountEqual(step.server_cpus, [*range(15), *range(38, 53)])
        self.assertCountEqual(step.client_cpus, [*range(23, 38), *range(61, 76)])

    def test_a_small_host_says_what_it_cannot_show(self) -> None:
        text = " ".join(caveats(plan(range(2))))
        self.assertIn("too few CPUs to run 10, 20, 30 or 40 workers", text)
        self.assertIn("says nothing of scaling", text)

    def test_a_large_host_names_only_the_sizes_that_share(self) -> None:
        (sentence,) = caveats(LARGE)
        self.assertIn("With 40 or 76 workers", sentence)


class Figures(unittest.TestCase):
    def test_efficiency_is_against_the_first_size(self) -> None:
        figures = ((1000, 2), (2000, 2), (2400, 2.5), (2000, 4), (1900, 8))
        samples = [replace(SAMPLE, qps=qps, cpu_us=cpu) for qps, cpu in figures]
        results = list(zip(LARGE, samples, strict=True))
        self.assertEqual(SCALING["efficiency"](results), [1, 1, 0.8, 0.5, 0.25])
        self.assertEqual(SCALING["cpu_efficiency"](results), [1, 1, 0.8, 0.5, 0.25])
        flat = [(step, replace(s, cpu_us=1)) for step, s in results]
        self.assertEqual(SCALING["cpu_efficiency"](flat), [1] * 5)

    def test_a_point_is_the_median_of_its_own_rounds(self) -> None:
        factors = iter([9] * 10 + [1] * 10 + [2] * 10)

        def run(protocol: str, step: Any) -> load.Sample:
            return replace(SAMPLE, qps=next(factors) * step.workers * len(protocol))

        results = SCALING["sweep"](LARGE, 3, run)
        self.assertEqual([s.qps for _, s in results["flare"]], [100, 200, 300, 400, 760])
        (qps, _, _) = SCALING["draw"](results)
        self.assertEqual(qps.lines["http+pb://"][-1], (76, 2 * 76 * 7))

    def test_a_row_says_what_else_may_limit_it_and_a_failed_call_is_a_miss(self) -> None:
        full = replace(SAMPLE, qps=19e6)
        samples = [SAMPLE, full, replace(SAMPLE, errors=3), SAMPLE, SAMPLE]
        section = report.Section("a b", Path())
        text = SCALING["tabulate"](section, {"flare": list(zip(LARGE, samples, strict=True))})
        notes = [line.split("|")[-2].strip() for line in text.splitlines()[2:]]
        self.assertEqual(notes, ["", "client full", "**3 calls failed**", *["shared CPUs"] * 2])
        self.assertEqual(len(section.misses), 1)


if __name__ == "__main__":
    unittest.main()
