"""How work is cut into submissions, and how windows are joined into ranges. These need no driver."""

import random

import pytest

from ggjit.backends.webgpu.ranges import Extent, placements
from ggjit.backends.webgpu.submissions import MOST_SECONDS, cut
from ggjit.kernels.gpu.launch import fold


@pytest.mark.parametrize("seed", range(20))
def test_submissions_are_short_and_run_each_workgroup_once_in_order(seed):
    chance = random.Random(seed)
    dispatches = [(int(10 ** chance.uniform(2, 7)), 10 ** chance.uniform(-4, 1)) for _ in range(30)]
    done = [0] * len(dispatches)
    for submission in cut(dispatches):
        assert sum(dispatches[number][1] * groups / dispatches[number][0] for number, _, groups in submission) <= (
            MOST_SECONDS * 1.000001
        )
        for position, (number, first, groups) in enumerate(submission):
            assert first == done[number] and done[:number] == [each for each, _ in dispatches[:number]]
            assert groups == dispatches[number][0] or (position == 0 and fold(groups) == (groups, 1))
            done[number] += groups
    assert done == [groups for groups, _ in dispatches]


def test_short_work_is_one_submission():
    assert [len(each) for each in cut([(100, MOST_SECONDS / 400)] * 305)] == [305]


@pytest.mark.parametrize("seed", range(20))
def test_ranges_cover_the_windows_bytes_once_each(seed):
    chance = random.Random(seed)
    windows = [Extent(chance.choice("ab"), chance.randrange(40), chance.randrange(1, 12)) for _ in range(8)]
    places = placements(windows)
    for window, (first, offset, size) in zip(windows, places, strict=True):
        assert (window.buffer, window.start) == (windows[first].buffer, windows[first].start + offset)
        assert offset + window.size <= size
    ranges = {windows[first]._replace(size=size) for first, _, size in places}
    bound = [(buffer, at) for buffer, start, size in ranges for at in range(start, start + size)]
    assert sorted(bound) == sorted(
        {(buffer, at) for buffer, start, size in windows for at in range(start, start + size)}
    )
