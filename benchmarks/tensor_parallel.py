"""Measures one call of a wide MLP with balance="tensor", against the same on one device.

python -m benchmarks.tensor_parallel

The simulated devices are slow enough for NumPy to keep their pace, so the figure does not depend on the cores.
"""

from __future__ import annotations

import numpy as np

import ggjit as gg
from benchmarks.method import compare, print_headings, print_row, timed
from ggjit.backends.cpu.machine import processor_name
from ggjit.testing import SimulatedDevice
from ggjit.testing.oracle import error

TOKENS, WIDTH, HIDDEN, LAYERS = 16, 512, 4096, 4


def wide_mlp() -> tuple[gg.Tensor, int]:
    """The output, and the bytes of the weights."""
    random, size = np.random.default_rng(0), 0
    y = gg.input("x", (TOKENS, WIDTH))
    for layer in range(LAYERS):
        up = random.standard_normal((HIDDEN, WIDTH), np.float32) / WIDTH**0.5
        down = random.standard_normal((WIDTH, HIDDEN), np.float32) / HIDDEN**0.5
        size += up.nbytes + down.nbytes
        with gg.scope(f"layer.{layer}"):
            y = y + gg.linear(gg.silu(gg.linear(gg.rms_norm(y), up)), down)
    return y, size


def slow_device(name: str) -> SimulatedDevice:
    """It has a hundredth of the nominal CPU's speed, and a link like gigabit Ethernet."""
    return SimulatedDevice(name, speed=0.01, bandwidth=125e6, latency=100e-6)


def main() -> None:
    y, size = wide_mlp()
    x = np.random.default_rng(1).standard_normal((TOKENS, WIDTH), np.float32)
    alone = gg.compile(y, devices=[slow_device("alone")])
    print(processor_name())
    print_headings("Balance", "Times as fast as one device (range)", "Predicted", "Call, ms", "Memory over the weights")
    for balance in (True, "tensor"):
        devices = [slow_device("a"), slow_device("b")]
        plan = gg.compile(y, devices=devices, balance=balance)
        if not error(plan(x=x), alone(x=x)) < 1e-10:
            raise SystemExit(f"balance={balance!r} gave another result than one device")
        result = compare(timed(lambda plan=plan: plan(x=x)), timed(lambda: alone(x=x)), pairs=5, warm_up=False)
        held = " and ".join(f"{device.peak_memory / size:.1%}" for device in devices)
        print_row(repr(balance), result, f"{alone.makespan / plan.makespan:.2f}×", f"{result.ours * 1e3:.0f}", held)


if __name__ == "__main__":
    main()
