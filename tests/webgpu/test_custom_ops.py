"""Ops that users define by a lowering alone."""

import pytest

from tests.loops import custom_ops as ops

pytestmark = pytest.mark.full


def test_they_run_and_fuse(gpu):
    ops.check_on_a_gpu(gpu)
