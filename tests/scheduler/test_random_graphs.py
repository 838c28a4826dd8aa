import numpy as np
import pytest

from ggjit.runtime.compiler import CompileOptions, build_plan
from tests import plans
from tests.random_graphs import RandomGraph


def poison_freed_memory(plan, step):
    """Fills with NaNs every block of the arena that no later step may read."""
    slots = plans.slots(plan)
    buffers = {cell.buffer_type: slot.buffer for cell, slot in slots.items() if cell.kind == "arena"}
    for buffer_type, arena in plans.memory_plan(plan).arenas.items():
        buffer = buffers[buffer_type]
        free = np.ones(arena.size, bool)
        for block, offset in zip(arena.blocks, arena.offsets, strict=True):
            if block.first <= step < block.last:
                free[offset : offset + block.size] = False
        buffer.memory[free] = 0xFF


def check(seed, **options):
    subject = RandomGraph(seed)
    subject.check(
        build_plan(subject.graph, CompileOptions(precision="exact", after_step=poison_freed_memory, **options))
    )


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("reuse_memory", [True, False])
def test_random_graphs_match_numpy_with_fusion_and_reuse_on_and_off(seed, fuse, reuse_memory):
    check(seed, devices=["cpu"], fuse=fuse, reuse_memory=reuse_memory)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_match_numpy_on_the_reference_device(seed):
    check(seed, devices=["reference"])


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12, 72))
def test_more_random_graphs_match_numpy(seed):
    check(seed, devices=["cpu"])
