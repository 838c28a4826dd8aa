"""Compares a model on two other ranks with the same model in one process, with one thread in each.

    python -m benchmarks.mpi [--model FILE] [--work decode prompt] [--pairs 5] [--shared-memory]

The ranks talk over TCP on this machine's loopback interface. It needs Linux and the `dev` extra; and, to make the
default model, SmolLM2-1.7B in Q4_0, the `oracles` and `peers` extras.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ggjit as gg
from benchmarks.method import compare, print_headings, print_row
from ggjit.backends.cpu.machine import processor_name
from tests.mpi import launching

RANKS, PROMPT = 3, 2048
WORK = {"decode": [1] * 16, "prompt": [PROMPT]}
"""The tokens in each call."""


def traffic_table(folder: Path, mode: str = "r+") -> np.ndarray:
    """For each rank, in a file that they share: its process, and the messages and bytes that it has sent."""
    return np.memmap(folder / "traffic", np.int64, mode, shape=(RANKS, 3))


def count_traffic(folder: Path) -> None:
    from mpi4py import MPI

    from ggjit.backends.mpi import messages

    row, encode = traffic_table(folder)[MPI.COMM_WORLD.Get_rank()], messages.encode
    row[0] = os.getpid()

    def counting(items: list[messages.Item]) -> tuple[bytes, list[np.ndarray]]:
        message, payloads = encode(items)
        row[1:] += 1 + len(payloads), len(message) + sum(payload.size for payload in payloads)
        return message, payloads

    messages.encode = counting


def serve(path: str, folder: str | None = None) -> None:
    """One side of the comparison. Each line of stdin gives the sizes of some calls; the answer has their time."""
    if folder:
        count_traffic(Path(folder))
    devices = gg.start_mpi() if folder else ["cpu"]
    model = gg.models.load(path, context=PROMPT, devices=devices, threads=1, balance=bool(folder))
    tokens = np.random.default_rng(0).integers(model.vocabulary, size=model.context).tolist()
    for line in sys.stdin:
        model.reset()
        start = time.perf_counter()
        logits = [model.logits(tokens[model.position :][:size]) for size in json.loads(line)]
        print(json.dumps([time.perf_counter() - start, logits[-1][:1000].tolist()]), flush=True)


class Side:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def run(self, sizes: list[int]) -> float:
        print(json.dumps(sizes), file=self.process.stdin, flush=True)
        seconds, self.logits = json.loads(self.process.stdout.readline() or sys.exit("a side has failed"))
        return seconds


def peak_memory(process: int) -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024


def report(spread: Side, alone: Side, traffic: np.ndarray, work: list[str], pairs: int) -> None:
    for side in (spread, alone):
        side.run([16, 1])
    print_headings("Work", "Times as fast (range)", "Two ranks", "One process", "Messages a token", "Bytes a token")
    for name in work:
        sizes, before = WORK[name], traffic.sum(0)
        result = compare(lambda s=sizes: spread.run(s), lambda s=sizes: alone.run(s), pairs, warm_up=False)
        if not np.allclose(spread.logits, alone.logits, atol=1e-3):
            sys.exit(f"{name}: the logits differ by {np.abs(np.subtract(spread.logits, alone.logits)).max():.3g}")
        _, messages, size = (traffic.sum(0) - before) / (pairs * sum(sizes))
        speeds = (f"{sum(sizes) / seconds:.1f} tokens/s" for seconds in (result.ours, result.peer))
        print_row(name, result, *speeds, f"{messages:.2f}", f"{size:,.0f}")
    whole = peak_memory(alone.process.pid)
    print_headings("Process", "Peak memory", "Share")
    peaks = {f"Rank {rank}": peak_memory(process) for rank, process in enumerate(traffic[:, 0])}
    for name, peak in {"Alone": whole, **peaks}.items():
        print_row(name, f"{peak / 1e6:,.0f} MB", f"{peak / whole:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, help="a GGUF file")
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--pairs", type=int, default=5, help="timed turns of each side")
    parser.add_argument("--shared-memory", action="store_true", help="in place of TCP")
    arguments = parser.parse_args()
    if not (path := arguments.model):
        from benchmarks.models import prepare

        path = prepare("1.7b", "q4_0")
    print(f"{processor_name()}; {path.name}")
    program = ["-c", "import sys; from benchmarks.mpi import serve; serve(*sys.argv[1:])", path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": None}
    with TemporaryDirectory() as folder:
        traffic = traffic_table(Path(folder), "w+")
        with (
            launching.start(RANKS, *program, folder, tcp=not arguments.shared_memory, **pipes) as job,
            subprocess.Popen([sys.executable, *program], text=True, **pipes) as single,
        ):
            report(Side(job), Side(single), traffic, arguments.work, arguments.pairs)


if __name__ == "__main__":
    main()
