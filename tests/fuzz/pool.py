"""Stresses the thread pool: `python -m tests.fuzz.pool [--calls N]`.

Small calls at each thread count, and then at counts that take turns, must give one thread's bits while other
processes compete for the CPUs.
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import sys
import threading
import time

import numpy as np

import ggjit as gg

THREADS = (1, 2, 3, 8)
WIDTH, ROWS = 128, (48, 61, 64)  # about the least work that is still shared among threads
SILENT_SECONDS = 600


def compete(parent):
    """Busy in bursts, so that the pool's threads lose their CPU at any point."""
    while os.getppid() == parent:
        end = time.monotonic() + random.uniform(0, 0.02)
        while time.monotonic() < end:
            pass
        time.sleep(random.uniform(0, 0.005))


def stress(calls):
    generator, chance = np.random.default_rng(0), random.Random(0)
    weight = gg.constant(generator.standard_normal((WIDTH, WIDTH)) / 8, "float32")
    y = gg.input("x", (gg.Dim("rows", max=max(ROWS)), WIDTH))
    for _ in range(4):
        y = gg.softmax(gg.tanh(gg.linear(y, weight))) * WIDTH
    plans = {threads: gg.compile(y, devices=["cpu"], threads=threads) for threads in THREADS}
    inputs = [generator.standard_normal((rows, WIDTH), np.float32) for rows in ROWS * 2]
    cases = [(x, plans[1](x=x).tobytes()) for x in inputs]
    for counts in [*([threads] for threads in THREADS), THREADS]:
        start = time.monotonic()
        for call in range(calls):
            if call % 500 == 0:
                faulthandler.dump_traceback_later(SILENT_SECONDS, exit=True)
            if chance.random() < 0.02:
                time.sleep(chance.uniform(0, 3e-4))  # about as long as a worker waits before it parks
            x, want = chance.choice(cases)
            if plans[threads := chance.choice(counts)](x=x).tobytes() != want:
                sys.exit(f"call {call} on {threads} threads gave another result")
        assert threading.active_count() >= max(counts), "the calls are too small to reach the pool"
        print(f"threads {counts}: {calls:,} identical results in {time.monotonic() - start:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.pool")
    parser.add_argument("--calls", type=int, default=100_000, help="at each thread count")
    options = parser.parse_args()
    for _ in range(len(os.sched_getaffinity(0))):
        multiprocessing.get_context("fork").Process(target=compete, args=(os.getpid(),), daemon=True).start()
    stress(options.calls)
