"""Times the tutorial's kernels on one row, against this machine's read bandwidth.

python -m benchmarks.ternary
"""

from __future__ import annotations

import argparse
import functools
import timeit

import numpy as np

import ggjit as gg
from benchmarks.method import print_headings, print_row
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
    print_headings("Kernel", "GB/s", "The machine's GB/s", "Share (quartiles)")
    for precision, count in (("default", 61), ("exact", 7)):
        y = gg.linear(gg.input("x", row.shape), weights)
        plan = gg.compile(y, devices=["cpu"], threads=options.threads, precision=precision)
        assert np.sum((plan(x=row) - want) ** 2) < 1e-4 * np.sum(want**2)
        call = functools.partial(plan, x=row)
        turns = np.array([(timeit.timeit(call, number=1), *gauge.read_once()) for _ in range(count)])
        ours, peaks = weights.max_bytes / 1e9 / turns[:, 0], max(turns.T[1:], key=np.median)
        low, share, high = np.percentile(ours / peaks, [25, 50, 75])
        rates = (f"{np.median(each):.1f}" for each in (ours, peaks))
        print_row(plan.steps[0].kernel, *rates, f"{share:.0%} ({low:.0%} to {high:.0%})")


if __name__ == "__main__":
    main()
