"""Run by every rank of a job. Rank 0 goes on to run the tests in `on_rank_0.py`, in a folder that all share.

Ranks 1 and 2 serve their CPUs. Rank 3 serves a simulated device, which has memory and queues of its own.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

import ggjit as gg
from ggjit.backends.cpu.backend import CpuBackend
from ggjit.backends.reference import ReferenceBackend
from ggjit.testing import SimulatedDevice

RANK = MPI.COMM_WORLD.Get_rank()
PROCESSES = MPI.COMM_WORLD.allgather(os.getpid())
FOLDER = Path(sys.argv[1])
SIMULATED_MEMORY = 1 << 20


@gg.custom_op(lambda x: [x, x])
def halves(x, low, high, *, at=0.0):
    low[:], high[:] = np.minimum(x, at), np.maximum(x, at)


@gg.custom_op(lambda x: x, name="negative")
def own_negative(x, out):
    out[:] = x + 200


class Peeking(SimulatedDevice):
    """Like a plug-in that looks into constants, and replaces one with a copy that it has made itself."""

    def supports_op(self, node):
        if node.op == "pow":
            return node.inputs[1].numpy() == 5
        return super().supports_op(node)

    def init_backend(self, **params):
        backend = super().init_backend(**params)
        backend.graph_optimize = self._optimize
        return backend

    def _optimize(self, split):
        ReferenceBackend(self).graph_optimize(split)
        for step in split.steps:
            if step.nodes[0].op == "pow":
                table = gg.constant(np.arange(step.inputs[1].numpy() * 100), "float32")
                step.kernel, step.inputs = f"table of {table.shape[0]}", (*step.inputs, table)


def meet_when_asked(compute):
    """While there is a file "meet", rank 1's second split and rank 2's first wait for each other."""
    done = 0

    def meeting(backend, plan):
        nonlocal done
        done = done + 1 if (FOLDER / "meet").exists() else 0
        if done and done + RANK == 3:
            (FOLDER / f"{RANK} is computing").touch()
            deadline = time.monotonic() + 60
            while not (FOLDER / f"{3 - RANK} is computing").exists():
                assert time.monotonic() < deadline, "the ranks did not compute at the same time"
                time.sleep(0.01)
        compute(backend, plan)

    return meeting


def main():
    if RANK in (1, 2):
        CpuBackend.graph_plan_compute = meet_when_asked(CpuBackend.graph_plan_compute)
    if RANK == 3:
        device = Peeking("npu", ops=["add", "linear", "tanh", "pow", "halves"], memory=SIMULATED_MEMORY)
        gg.register_backend("npu", lambda: [device])
    gg.start_mpi()

    import pytest

    tests = Path(__file__).with_name("on_rank_0.py")
    sys.exit(pytest.main([str(tests), "-q", "-p", "no:cacheprovider", f"--basetemp={FOLDER}/files", *sys.argv[2:]]))
