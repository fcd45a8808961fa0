"""Gives the same durations to press and to the hdrhistogram package, and compares what they say.

A saved histogram may list any durations. `press merge` puts them into its own buckets.
"""

import json
import random
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path

from hdrh.histogram import HdrHistogram  # type: ignore[import-not-found]

PRESS = sys.argv.pop()
LONGEST_NS = 2**46 - 1


def saved_result(durations_ns: list[int]) -> str:
    counts = Counter(durations_ns)
    return json.dumps(
        {
            "format_version": 1,
            **dict.fromkeys(["sent", "ok", "qps"], len(durations_ns)),
            **dict.fromkeys(["failed", "unfinished"], 0),
            "elapsed_s": 1,
            "latency_us": dict.fromkeys(["avg", "p50", "p90", "p99", "p999", "p9999", "max"], 0),
            "latency_histogram": {
                "min_ns": min(durations_ns),
                "max_ns": max(durations_ns),
                "sum_ns": sum(durations_ns),
                "values_ns": list(counts.keys()),
                "counts": list(counts.values()),
            },
        }
    )


class AgreesWithHdrHistogram(unittest.TestCase):
    def setUp(self) -> None:
        generator = random.Random(1)
        # From a nanosecond to ten minutes, and on both sides of every change of bucket width.
        parts = [
            [int(generator.lognormvariate(12, 1)) for _ in range(30_000)],
            [int(10 ** generator.uniform(0, 11.8)) for _ in range(19_883)],
            [2**power + step for power in range(1, 40) for step in (-1, 0, 1)],
        ]
        self.reference = HdrHistogram(1, LONGEST_NS, 3)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for index, part in enumerate(parts):
                (folder / f"{index}.json").write_text(saved_result(part))
                for duration in part:
                    self.reference.record_value(duration)
            command = [PRESS, "merge", "0.json", "1.json", "2.json", "--json=sum", "--hgrm=hgrm"]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            self.result = json.loads((folder / "sum").read_text())
            self.hgrm = (folder / "hgrm").read_text().splitlines()
        self.buckets = {
            step.value_iterated_to: step.count_at_value_iterated_to
            for step in self.reference.get_recorded_iterator()
        }

    def test_buckets(self) -> None:
        ours = self.result["latency_histogram"]
        self.assertEqual(dict(zip(ours["values_ns"], ours["counts"], strict=True)), self.buckets)

    def test_percentiles(self) -> None:
        for name, percent in {
            "p50": 50,
            "p90": 90,
            "p99": 99,
            "p999": 99.9,
            "p9999": 99.99,
        }.items():
            ours_ns = round(self.result["latency_us"][name] * 1000)
            self.assertEqual(ours_ns, self.reference.get_value_at_percentile(percent), name)

    def test_percentile_text(self) -> None:
        # The package spaces its lines a little differently from the Java original, which press
        # follows. So each line is checked by itself.
        self.assertEqual(
            self.hgrm[0].split(), ["Value", "Percentile", "TotalCount", "1/(1-Percentile)"]
        )
        lines = [[float(word) for word in line.split()] for line in self.hgrm[2:-3]]
        self.assertEqual([line[1] for line in lines[:8]], [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.55, 0.6])
        self.assertEqual(lines[-1][1:], [1, self.reference.get_total_count()])
        for value_ms, fraction, count, *_ in lines:
            value_ns = round(value_ms * 1e6)
            self.assertEqual(count, sum(n for top, n in self.buckets.items() if top <= value_ns))
            rank = fraction * self.reference.get_total_count()
            self.assertLessEqual(count - self.buckets[value_ns], rank + 1e-6)
            self.assertGreaterEqual(count, rank - 1e-6)
        footer = [
            [float(part.split()[0].rstrip(",]")) for part in line.split("=")[1:]]
            for line in self.hgrm[-3:]
        ]
        self.assertAlmostEqual(footer[0][0] * 1e6 / self.reference.get_mean_value(), 1, delta=1e-3)
        self.assertAlmostEqual(footer[0][1] * 1e6 / self.reference.get_stddev(), 1, delta=1e-3)
        self.assertEqual(round(footer[1][0] * 1e6), self.reference.get_max_value())
        self.assertEqual(footer[2], [self.reference.bucket_count, self.reference.sub_bucket_count])


if __name__ == "__main__":
    unittest.main()
