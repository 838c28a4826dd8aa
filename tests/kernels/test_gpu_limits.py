"""Every row of the tuning table gives kernels that fit the least and the most that a device may offer."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.discovery import load_package
from ggjit.kernels.gpu.target import MAX_THREADS, Target
from ggjit.kernels.gpu.tuning import TUNINGS
from ggjit.kernels.selection import Selection

ROWS = gg.Dim("rows", max=512)


def largest_tiles():
    x = gg.input("x", (ROWS, 256))
    for dtype in ("q4_1", "float32"):
        gate, up = (gg.linear(x, gg.quantize(np.ones((256, 256)), dtype)) for _ in range(2))
        yield gate * up
    for heads, dim in [(8, 128), (1, 1024)]:
        cache = gg.input("cache", (1, 4096, dim))
        yield gg.attention(gg.input("q", (heads, ROWS, dim)), cache, cache, causal=True)
    yield gg.conv2d(gg.input("image", (1, 32, 32, 32)), np.ones((256, 32, 1, 1)))


@pytest.mark.parametrize("family", TUNINGS)
@pytest.mark.parametrize("kib", [16, pytest.param(32, marks=pytest.mark.full)])
def test_kernels_fit_in_shared_memory(family, kib):
    load_package("ggjit.kernels.gpu.ops")
    target = Target(family, int8_dot=True, shared_bytes=kib << 10)
    for result in largest_tiles():
        selection = Selection(gg.Graph(result).nodes, [result], "webgpu", target)
        ((kernel, match, _),) = selection
        for launch in kernel.generate(match, selection):
            program = launch.program(target)
            assert program.shared_bytes <= target.shared_bytes and program.threads <= MAX_THREADS
