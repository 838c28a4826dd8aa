"""What looking costs: a profiled call against a plain one, and the time to draw a model in each format."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import ggjit as gg
from ggjit.models import load


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def profiling(plan: gg.Plan, tokens: int, pairs: int) -> None:
    """Single calls in turns, as the difference is far smaller than the drift of a shared machine."""
    counting = np.arange(tokens, dtype=np.int32)
    inputs = {"tokens": counting, "positions": counting, "rows": counting[-1:]}
    sides = partial(plan, **inputs), partial(plan.profile, inputs)
    times = [[seconds(side) for side in sides] for _ in range(1 + pairs)][1:]
    low, middle, high = statistics.quantiles(profiled / plain - 1 for plain, profiled in times)
    call = statistics.median(plain for plain, _ in times)
    print(f"{tokens:3} tokens, {call * 1e3:.1f} ms: profiling adds {middle:.1%} (quartiles {low:.1%} and {high:.1%})")


def drawing(name: str, drawable: gg.Plan | gg.Tensor, fold: bool | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"plan.{suffix}") for suffix in ("dot", "svg", "png", "html")]
        times = [f"{path.suffix} {seconds(partial(gg.draw, drawable, path, fold=fold)):.2f} s" for path in paths]
    print(f"{name}: {', '.join(times)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    plan = load(parser.parse_args().model, quantize="q4_0").plan
    print(gg.device("cpu").description)
    profiling(plan, tokens=1, pairs=500)
    profiling(plan, tokens=512, pairs=15)
    drawing("the model", plan)
    drawing("the model, unfolded", plan, fold=False)
    x, shared = gg.input("x", (4,)), gg.input("shared", (4,))
    for _ in range(1000):
        x = x * shared
    drawing("1,000 nodes that share an input", x)


if __name__ == "__main__":
    main()
