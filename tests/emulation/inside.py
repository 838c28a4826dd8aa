"""What runs on the emulated machine: `inside.py ISA TRIAL...` checks detection, those trials, and the pool."""

import os
import sys
import tempfile
import threading
import traceback

import numpy as np

import ggjit as gg
from ggjit.kernels.cpu.isa import select_isa
from ggjit.testing import conformance


def passes(trial):
    try:
        return conformance.run(trial, gg.device("cpu"), threads=2) is not None
    except Exception:
        traceback.print_exc()
        return False


def check_pool():
    """Each step reads what other threads wrote in the one before."""
    start = np.random.default_rng(0).integers(0, 100, (256, 256)).astype(np.float32)
    got, want = gg.input("x", start.shape), start
    for _ in range(12):
        got, want = (got + got.T)[::-1], (want + want.T)[::-1]
    plan = gg.compile(got, threads=4)
    for turn in range(20):
        np.testing.assert_array_equal(plan(x=start * 2**turn), want * 2**turn)
    assert "ggjit-3" in {thread.name for thread in threading.enumerate()}, "the pool was not used"


def main(isa, *numbers):
    assert select_isa().name == isa, f"{select_isa()} was detected, not {isa}"
    every = list(conformance.trials())
    trials = [every[int(number)] for number in numbers]
    failed = [trial for trial in trials if not passes(trial)]
    with tempfile.TemporaryDirectory() as empty:  # so that this machine compiles some kernels for itself
        os.environ["GGJIT_CACHE_DIR"] = empty
        check_pool()
    passed = len(trials) - len(failed)
    print(f"{isa}: {passed} cases and the pool passed, {len(failed)} failed")
    for trial in failed:
        print(f"  FAILED {trial}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
