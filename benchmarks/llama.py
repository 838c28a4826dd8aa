"""Compares ggjit with llama.cpp on SmolLM2, in tokens a second.

    python -m benchmarks.llama [--sizes 135m] [--dtypes q8_0 q4_0] [--work prompt decode batches deep]

Both engines run the same file on the same tokens, in turns. It needs the `oracles` and `peers` extras.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import models
from benchmarks.accuracy import mean_kl
from benchmarks.method import compare, print_headings, print_row
from benchmarks.peer import Peer
from ggjit.backends.cpu.limits import Gauge, PeakRates
from ggjit.models import load

PROMPT, DEEP = 512, 4096
DECODED_BYTES = 10e9  # a timed run of short calls reads the weights about this much, in at most 128 calls
AGREEMENT = 0.5
"""The KL divergence between the engines above which one is plainly wrong; accuracy.py has the real bound.

llama.cpp's own rounding reaches half of this on the first tokens of a K-quant.
"""


class Work(NamedTuple):
    name: str
    calls: list[list[int]]
    goes_on: bool = False
    """Whether it adds to what the cache holds, rather than starting from an empty one."""


def works(kinds: list[str], ids: list[int], short_calls: int) -> Iterator[Work]:
    def in_calls(size: int, count: int) -> list[list[int]]:
        return [ids[start : start + size] for start in range(0, size * count, size)]

    if "prompt" in kinds:
        yield Work(f"prompt of {PROMPT}", in_calls(PROMPT, 1))
    if "decode" in kinds:
        yield Work("decode", in_calls(1, short_calls))
    if "batches" in kinds:
        for size in (2, 4, 8, 16):
            yield Work(f"batches of {size}", in_calls(size, max(2, short_calls // size)))
    if "deep" in kinds:
        yield Work(f"prompt of {DEEP}", in_calls(DEEP, 1))
        yield Work(f"decode from {DEEP}", in_calls(1, 24), goes_on=True)


class Side:
    """One engine at one piece of work. It keeps the logits of its last run, and reads the gauge after each."""

    def __init__(self, engine: Any, work: Work, gauge: Gauge | None = None) -> None:
        self.engine, self.work, self.gauge = engine, work, gauge
        self.readings: list[PeakRates] = []

    def __call__(self) -> float:
        if not self.work.goes_on:
            self.engine.reset()
        start = time.perf_counter()
        self.logits = [self.engine.logits(tokens) for tokens in self.work.calls]
        seconds = time.perf_counter() - start
        self.readings += [self.gauge.read()] if self.gauge else []
        return seconds


def report(path: Path, arguments: argparse.Namespace, gauge: Gauge) -> None:
    context = DEEP + PROMPT if "deep" in arguments.work else PROMPT
    model, peer = (load(path, context=context, threads=arguments.threads), Peer(path, context, arguments.threads))
    ids = model.tokenizer.encode(models.TEXT)
    for engine in (model, peer):  # which pages the weights in
        engine.logits(ids[:32])
    for work in works(arguments.work, ids, min(128, max(16, int(DECODED_BYTES / path.stat().st_size)))):
        sides = Side(model, work, gauge), Side(peer, work)
        result = compare(*sides, arguments.pairs, warm_up=False)
        if not (apart := mean_kl(*(np.stack(side.logits) for side in sides))) < AGREEMENT:
            raise SystemExit(f"{path.name}, {work.name}: the engines disagree, with a KL divergence of {apart:.3g}")
        tokens, piece = sum(map(len, work.calls)), min(len(work.calls[0]), PROMPT)
        machine = PeakRates.median(sides[0].readings)
        share = machine.share(model.plan.steps, {"tokens": piece, "rows": 1}, result.ours * piece / tokens)
        speeds = (f"{tokens / seconds:,.1f}" for seconds in (result.ours, result.peer))
        print_row(models.label(path), work.name, result, *speeds, share)


def main() -> None:
    parser = models.argument_parser(__doc__)
    parser.add_argument(
        "--work", nargs="+", choices=["prompt", "decode", "batches", "deep"], default=["prompt", "decode"]
    )
    parser.add_argument("--pairs", type=int, default=5, help="timed turns of each engine")
    arguments = parser.parse_args()
    paths, gauge = models.chosen(arguments), Gauge(arguments.threads)
    print(f"{gauge.read()}; {Peer.version}")
    print_headings("File", "Work", "Ratio (range)", "ggjit", "llama.cpp", "Our share")
    for path in paths:
        report(path, arguments, gauge)


if __name__ == "__main__":
    main()
