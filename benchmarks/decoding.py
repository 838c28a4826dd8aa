"""The share of the machine's read bandwidth that decoding reaches, counting the weights and the cache.

python -m benchmarks.decoding [--sizes 135m] [--dtypes q8_0 q4_0]
"""

from pathlib import Path

import numpy as np

from benchmarks import models
from benchmarks.method import compare, print_headings, print_row, timed
from ggjit.backends.cpu.limits import Gauge
from ggjit.models import load

DEEP = 4096


def report(path: Path, threads: int, gauge: Gauge) -> None:
    plan = load(path, context=DEEP + 1, threads=threads).plan
    caches = [node for node in plan.graph.nodes if node.op == "state"]
    weights = sum(node.inputs[1].max_bytes for node in plan.graph.nodes if node.op == "linear")
    filling = np.random.default_rng(0).standard_normal(caches[0].shape).astype(np.float16)
    for cache in caches:  # quicker than a prompt
        cache.set(filling)
    for depth in (0, DEEP):
        size = weights + sum(cache.max_bytes for cache in caches) * (depth + 1) / (DEEP + 1)
        token = timed(lambda depth=depth: plan(tokens=[1000], positions=[depth], rows=[0]), seconds=0.2)
        result = compare(token, lambda size=size: size / 1e9 / gauge.read().read_gbs, pairs=5)
        share = f"{result.ratio:.0%} ({result.low:.0%} to {result.high:.0%})"
        print_row(models.label(path), f"{depth:,}", share, f"{1 / result.ours:.1f}", f"{size / 1e9 / result.peer:.0f}")


def main() -> None:
    arguments = models.argument_parser(__doc__).parse_args()
    paths, gauge = models.chosen(arguments), Gauge(arguments.threads)
    print_headings("File", "Depth", "Share of the bandwidth (range)", "Tokens a second", "Bandwidth, GB/s")
    for path in paths:
        report(path, arguments.threads, gauge)


if __name__ == "__main__":
    main()
