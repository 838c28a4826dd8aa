"""Compares the estimates of some plans with the time that a call takes on this machine.

    python -m benchmarks.estimates [--defaults] [--threads N] [KIND ...]

It calibrates first, unless it is to judge the ISA's defaults, and leaves the stored calibration as it was.
None of these graphs is one that calibration times.
"""

from __future__ import annotations

import argparse
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator

import numpy as np

import ggjit as gg
from benchmarks.method import print_headings, print_row, timed
from ggjit.graph.dtypes import as_dtype

RANDOM = np.random.default_rng(0)
Case = tuple[str, gg.Tensor]


def given(*shape: int, dtype: str = "float32", name: str = "x") -> gg.Tensor:
    return gg.input(name, shape, dtype)


def weights(rows: int, columns: int, dtype: str = "float32") -> gg.Tensor:
    """The byte 0x21 spells a small, normal number in every dtype."""
    raw = np.full(as_dtype(dtype).nbytes(rows * columns), 0x21, np.uint8)
    return gg.from_blocks(raw, dtype, (rows, columns))


def products() -> Iterator[Case]:
    for dtype, rows, inner, columns in [
        ("float32", 1, 512, 512),
        ("float32", 1, 4096, 4096),
        ("float32", 8, 1024, 2048),
        ("float32", 256, 768, 3072),
        ("float64", 128, 1024, 1024),
        ("float16", 1, 2048, 2048),
        ("float16", 128, 1024, 2048),
        ("bfloat16", 4, 2048, 4096),
        ("bfloat16", 512, 1024, 2048),
        ("q8_0", 1, 2048, 2048),
        ("q8_0", 32, 2048, 2048),
        ("q4_0", 8, 4096, 4096),
        ("q4_k", 1, 4096, 11008),
        ("q4_k", 256, 2048, 2048),
        ("q6_k", 4, 1024, 1024),
    ]:
        x = given(rows, inner, dtype="float64" if dtype == "float64" else "float32")
        yield f"{rows} × {inner} by {columns} {dtype} weights", gg.linear(x, weights(columns, inner, dtype))
    for size in (128, 1024):
        yield f"two inputs of {size}²", given(size, size) @ given(size, size, name="y")
    yield "a batch of 64 × 96²", given(64, 96, 96) @ given(64, 96, 96, name="y")
    yield "an input of 2048² by a vector", given(2048, 2048) @ given(2048, name="y")
    yield "int32 of 256²", given(256, 256, dtype="int32") @ given(256, 256, dtype="int32", name="y")
    x = given(64, 1024)
    gate = gg.silu(gg.linear(x, weights(2816, 1024, "q4_0"))) * gg.linear(x, weights(2816, 1024, "q4_0"))
    yield "a gated q4_0 MLP of 64 rows", gg.linear(gate, weights(1024, 2816, "q4_0"))
    x = given(1, 512)
    for _ in range(96):
        x = gg.tanh(gg.linear(x, weights(512, 512)))
    yield "96 layers of 512² for one row", x
    for taps, channels in ((3, 64), (1, 256)):
        filters = RANDOM.standard_normal((channels, channels, taps, taps), np.float32)
        yield f"{taps} × {taps} convolution", gg.conv2d(given(1, channels, 56, 56), filters, padding=taps // 2)


def reductions() -> Iterator[Case]:
    yield "sum of 2¹⁷", gg.sum(given(1 << 17))
    yield "sum of 2²⁴", gg.sum(given(1 << 24))
    yield "float64 sum of 2²¹", gg.sum(given(1 << 21, dtype="float64"))
    yield "int8 sum of 2²²", gg.sum(given(1 << 22, dtype="int8"))
    yield "sums of rows of 2048²", gg.sum(given(2048, 2048), 1)
    yield "sums of columns of 2048²", gg.sum(given(2048, 2048), 0)
    yield "sums of 65,536 rows of 24", gg.sum(given(65536, 24), 1)
    yield "maxima of rows of 512 × 1024", gg.max(given(512, 1024), 1)
    yield "argmax of 64 × 32,000", gg.argmax(given(64, 32000), 1)
    yield "variance of 1024 × 768", gg.var(given(1024, 768), 1)
    yield "softmax of 2048 × 1000", gg.softmax(given(2048, 1000))
    yield "softmax of 8192 × 64", gg.softmax(given(8192, 64))
    yield "layer norm of 512 × 768", gg.layer_norm(given(512, 768))
    yield "RMS norm of 2048 × 4096", gg.rms_norm(given(2048, 4096))
    yield "cumsum of 2²⁰", gg.cumsum(given(1 << 20))
    yield "cumsum down 1024²", gg.cumsum(given(1024, 1024), 0)


def sorts() -> Iterator[Case]:
    yield "argsort of 100,000", gg.argsort(given(100_000))
    yield "argsort of 600,000", gg.argsort(given(600_000))
    yield "argsort of 256 × 500", gg.argsort(given(256, 500))
    yield "argsort of 20,000 × 16", gg.argsort(given(20_000, 16))
    yield "sort of 32 × 4096", gg.sort(given(32, 4096))
    yield "sort of 50,000 × 7", gg.sort(given(50_000, 7))
    yield "top 40 of 8 × 50,000", gg.top_k(given(8, 50_000), 40)[1]
    yield "top 4 of 4096 × 64", gg.top_k(given(4096, 64), 4)[1]


def attention() -> Iterator[Case]:
    for heads, shared, tokens, keys, dim, dtype, causal in [
        (12, 12, 128, 128, 64, "float32", False),
        (8, 8, 1024, 1024, 64, "float32", True),
        (16, 4, 512, 512, 128, "float16", True),
        (8, 8, 256, 2048, 64, "bfloat16", False),
        (32, 8, 1, 4096, 128, "float16", False),
        (12, 12, 1, 1024, 64, "float32", False),
        (64, 64, 49, 49, 32, "float32", False),
    ]:
        k, v = (given(shared, keys, dim, dtype=dtype, name=name) for name in "kv")
        label = f"{heads} heads of {dim}, {tokens} × {keys} {dtype}{', causal' * causal}"
        yield label, gg.attention(given(heads, tokens, dim), k, v, causal=causal)


def loops() -> Iterator[Case]:
    for bits in (17, 21, 24):
        yield f"a · b + a of 2^{bits}", (x := given(1 << bits)) * given(1 << bits, name="y") + x
    x, wide, half = (given(1024, 1024, dtype=dtype) for dtype in ("float32", "float64", "float16"))
    yield "exp", gg.exp(x)
    yield "GELU", gg.gelu(x)
    yield "x · sigmoid(x) + tanh(x)", x * gg.sigmoid(x) + gg.tanh(x)
    yield "sin(x) · cos(x) + log(|x|)", gg.sin(x) * gg.cos(x) + gg.log(abs(x))
    yield "x / sqrt(x² + 1)", x / gg.sqrt(x * x + 1)
    y = x
    for term in range(30):
        y = y * x + 1 / (term + 2)
    yield "a polynomial of degree 31", y
    yield "float64 exp(x) · sin(x)", gg.exp(wide) * gg.sin(wide)
    yield "float16 relu(x) · 2 + x", gg.relu(half) * 2 + half
    yield "a stencil of five points", x[1:-1, 1:-1] + x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]
    yield "x + xᵀ", x + x.T
    yield "an outer product", given(2048, 1) * given(1, 2048, name="y")
    yield "distances of 2048 × 256 points in 32", gg.sum((given(2048, 1, 32) - given(256, 32, name="y")) ** 2, -1)
    yield "4096 rows of a table", gg.take(given(8192, 512), gg.constant(RANDOM.integers(8192, size=4096)), axis=0)
    yield "2²⁰ elements of a table", gg.take(given(50_000), gg.constant(RANDOM.integers(50_000, size=1 << 20)))


KINDS: dict[str, tuple[Callable[[], Iterator[Case]], list[str]]] = {
    "products": (products, ["cpu"]),
    "reductions": (reductions, ["cpu"]),
    "sorts": (sorts, ["cpu"]),
    "attention": (attention, ["cpu"]),
    "loops": (loops, ["cpu"]),
    "blas-sorts": (sorts, ["cpu", "blas"]),
}


def measured(plan: gg.Plan) -> float:
    inputs = {
        name: RANDOM.random(x.shape, np.float32).astype(x.dtype.dtype, copy=False)
        for name, x in plan.graph.inputs.items()
    }
    plan(**inputs)
    return timed(lambda: plan(**inputs), seconds=0.03)()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)}; by default all")
    parser.add_argument("--defaults", action="store_true", help="judge the ISA's default rates")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GGJIT_CACHE_DIR"] = folder
        if not options.defaults:
            start, rates = time.perf_counter(), gg.calibrate()
            print(f"Calibrated in {time.perf_counter() - start:.1f} s:", {k: f"{v:.3g}" for k, v in rates.items()})
        print_headings("Kind", "Graph", "Measured, ms", "Estimate over measured")
        for kind in options.kinds or KINDS:
            cases, devices = KINDS[kind]
            for name, output in cases():
                plan = gg.compile(output, devices=devices, threads=options.threads)
                seconds = measured(plan)
                errors.append(abs(math.log(ratio := plan.makespan / seconds)))
                print_row(kind, name, f"{seconds * 1e3:.3g}", f"{ratio:.2f}")
    within = sum(error <= math.log(2) for error in errors)
    median, worst = math.exp(statistics.median(errors)), math.exp(max(errors))
    print(
        f"\n{within} of {len(errors)} are within 2×. The median is off by {median:.2f}×, and the worst by {worst:.2f}×."
    )


if __name__ == "__main__":
    main()
