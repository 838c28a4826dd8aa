"""Times the tutorial's kernels on one row, against this machine's read bandwidth.

python -m benchmarks.ternary
"""

from __future__ import annotations

import argparse
import statistics

import numpy as np

import ggjit as gg
from benchmarks.method import print_headings, print_row, timed
from examples.ternary import ggjit_ternary
from ggjit.backends.cpu.limits import Gauge

INNER, DISTINCT_ROWS = 8192, 61


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--megabytes", type=int, default=512, help="of weights; take several times the last cache")
    options = parser.parse_args()

    ggjit_ternary.register()
    random = np.random.default_rng(0)
    blocks = ggjit_ternary.encode(random.standard_normal((DISTINCT_ROWS * INNER // 256, 256), np.float32))
    repeats = options.megabytes * 2**20 // blocks.size
    weights = gg.from_blocks(np.tile(blocks, (repeats, 1)), "ternary", (repeats * DISTINCT_ROWS, INNER))
    row = random.standard_normal((1, INNER), np.float32)
    want = np.tile(row @ gg.from_blocks(blocks, "ternary", (DISTINCT_ROWS, INNER)).numpy().T, repeats)

    gauge = Gauge(options.threads)
    print(gauge.read())
    print_headings("Kernel", "Time", "GB/s", "Share of the read bandwidth (range)")
    for precision in ("default", "exact"):
        y = gg.linear(gg.input("x", row.shape), weights)
        plan = gg.compile(y, devices=["cpu"], threads=options.threads, precision=precision)
        assert np.sum((plan(x=row) - want) ** 2) < 1e-4 * np.sum(want**2)
        turns = [(timed(lambda plan=plan: plan(x=row), 0.1)(), gauge.read().read_gbs) for _ in range(7)]
        seconds, gigabytes = statistics.median(each for each, _ in turns), weights.max_bytes / 1e9
        shares = [gigabytes / each / peak for each, peak in turns]
        share = f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
        print_row(plan.steps[0].kernel, f"{seconds * 1e3:.1f} ms", f"{gigabytes / seconds:.1f}", share)


if __name__ == "__main__":
    main()
