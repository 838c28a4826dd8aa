import numpy as np
import pytest

import ggjit as gg
from ggjit.buffers.arena import ArenaBlock, plan_arena


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("longest", [4, 400], ids=["short-lived", "crowded"])
def test_blocks_that_live_together_never_overlap(seed, longest):
    random = np.random.default_rng(seed)
    firsts, sizes = random.integers(0, 300, 400), random.integers(0, 12, 400) * 50
    lasts = firsts + random.integers(0, longest, 400)
    offsets, total = plan_arena([ArenaBlock(*map(int, row)) for row in zip(sizes, firsts, lasts, strict=True)], 64)
    starts = np.array(offsets)
    together = (firsts[:, None] <= lasts) & (firsts <= lasts[:, None])
    overlap = np.maximum(starts[:, None], starts) < np.minimum((starts + sizes)[:, None], starts + sizes)
    assert not np.triu(together & overlap, 1).any()
    assert not (starts % 64).any() and (starts + sizes).max() <= total < (-(-sizes // 64) * 64).sum()


def arena_bytes(output):
    return sum(gg.compile(output, devices=["cpu"]).memory.values()) - output.max_bytes


def test_a_chain_works_in_place():
    y = gg.input("x", (64, 64))
    for turn in range(6):  # which cannot share a loop, as their rows cross
        y = gg.softmax(y, turn % 2)
    assert arena_bytes(y) == 64 * 64 * 4


def test_a_tensor_that_is_read_through_a_view_is_not_overwritten_in_place():
    x = gg.input("x", (64, 64))
    y = gg.softmax(x)
    result = gg.fwht(y + y.T)
    assert arena_bytes(result) == 2 * 64 * 64 * 4
    values = np.random.default_rng(0).standard_normal((64, 64))
    cpu, reference = (gg.compile(result, devices=[name])(x=values) for name in ("cpu", "reference"))
    np.testing.assert_allclose(cpu, reference, atol=1e-7)


@pytest.mark.parametrize("longest", [4, 400], ids=["short-lived", "crowded"])
def test_no_block_lies_across_two_buffers(longest):
    blocks = [ArenaBlock(64 * (1 + number % 7), number, number + longest) for number in range(400)]
    offsets, _ = plan_arena(blocks, 64, piece=512)
    assert all(offset % 512 + block.size <= 512 for offset, block in zip(offsets, blocks, strict=True))
