"""What a token costs the host on a WebGPU device, and how fast the device runs some kernels.

    python -m benchmarks.webgpu [MODEL] [--device webgpu:0] [--width 4096]

MODEL is anything that `ggjit run` takes; a checkpoint's matrices become Q4_0. The counts hold on any adapter. The
speeds of a software adapter say nothing about a GPU.
"""

import argparse
import statistics
import time

import numpy as np

import ggjit as gg
from benchmarks.method import print_headings, print_row
from ggjit.graph.dtypes import as_dtype
from ggjit.models import load
from ggjit.testing.blocks import random_weights

TOKENS, REPEATS, BATCH, HEAD = 16, 7, 512, 128
RANDOM = np.random.default_rng(0)


def tokens(device: gg.Device, name: str) -> None:
    """Host time is the processor time of the calling thread, which does all the work of ours and of wgpu's."""
    model = load(name, context=256, quantize=None if name.endswith(".gguf") else "q4_0", devices=[device])
    layers = sum(node.op == "attention" for split in model.plan.splits for node in split.nodes)
    connection, ahead = device.connection, []
    do_chores = connection.do_chores

    def timed_chores() -> None:
        start = time.thread_time()
        do_chores()
        ahead[-1] += time.thread_time() - start

    connection.do_chores = timed_chores
    times = []
    for token in range(3 + TOKENS):
        ahead.append(0.0)
        before, start, host_start = connection.counts.copy(), time.perf_counter(), time.thread_time()
        model.logits([token])
        times.append((time.perf_counter() - start, time.thread_time() - host_start, ahead[-1]))
    del connection.do_chores
    counts = connection.counts - before
    whole, host, hidden = (statistics.median(column) for column in zip(*times[3:], strict=True))
    print_headings("For each token", name.rpartition("/")[2])
    print_row("Dispatches", f"{counts['dispatches']}, or {counts['dispatches'] / layers:.1f} a layer")
    print_row("Submissions", counts["submissions"])
    print_row("Tensors that cross", ", ".join(copy.tensor.name or "logits" for copy in model.plan.splits[0].copies))
    print_row("Bytes to the device", f"{counts['uploaded']:,}")
    print_row("Bytes from it", f"{counts['downloaded']:,}")
    print_row("Host time", f"{host * 1e3:.1f} ms, of which {hidden * 1e3:.1f} while the device computes")
    print_row("Whole time", f"{whole * 1e3:.1f} ms")


def kernel_cases(width: int) -> dict[str, gg.Tensor]:
    def weights(dtype: str) -> gg.Tensor:
        if as_dtype(dtype).is_quantized:
            return random_weights((4 * width, width), as_dtype(dtype), RANDOM)
        return gg.constant(RANDOM.standard_normal((4 * width, width), np.float32), dtype)

    def attention(queries: int) -> gg.Tensor:
        keys, values = (gg.input(name, (width // HEAD, width, HEAD), "float16") for name in "kv")
        return gg.attention(gg.input("q", (width // HEAD, queries, HEAD)), keys, values)

    row, batch, square = (gg.input("x", (rows, width)) for rows in (1, BATCH, width))
    dtypes = "float16", "q8_0", "q4_0", "q4_k", "q6_k"
    return {
        "Add": square + gg.input("y", (width, width)),
        "Transpose": square.T + 1,
        "RMS norm": gg.rms_norm(square),
        "Softmax": gg.softmax(square),
        **{f"1 row by {dtype}": gg.linear(row, weights(dtype)) for dtype in dtypes},
        **{f"{BATCH} rows by {dtype}": gg.linear(batch, weights(dtype)) for dtype in ("float32", "q8_0", "q4_k")},
        "Attention, 1 query": attention(1),
        f"Attention, {BATCH} queries": attention(BATCH),
    }


def kernels(device: gg.Device, width: int) -> None:
    """By the device's own timestamps, so without the copies. The matrices are 4 · width × width."""
    print_headings("Work", "Kernel", "Time", "GB/s", "GFLOP/s")
    for title, result in kernel_cases(width).items():
        plan = gg.compile(result, devices=[device])
        leaves = (node for node in gg.Graph(result).nodes if node.op == "input")
        inputs = {leaf.name: RANDOM.standard_normal(leaf.shape, np.float32) for leaf in leaves}
        runs = [plan.profile(inputs).steps for _ in range(1 + REPEATS)][1:]
        seconds = statistics.median(sum(step.seconds for step in steps) for steps in runs)
        moved, flops = (sum(getattr(step, name) for step in runs[0]) / seconds / 1e9 for name in ("bytes", "flops"))
        print_row(title, runs[0][-1].step.kernel, f"{seconds * 1e3:.3f} ms", f"{moved:.1f}", f"{flops:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", metavar="MODEL")
    parser.add_argument("--device", default="webgpu:0")
    parser.add_argument("--width", type=int, help="a multiple of 256; by default 4096, or 256 on a software adapter")
    arguments = parser.parse_args()
    device = gg.device(arguments.device)
    print(f"{device.name}: {device.description}")
    is_software = device.connection.adapter.kind == "software"
    if is_software:
        print("This adapter is software: its speeds are no figures for a GPU.")
    tokens(device, arguments.model)
    kernels(device, arguments.width or (256 if is_software else 4096))


if __name__ == "__main__":
    main()
