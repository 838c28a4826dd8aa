"""A large result may take the memory of a dropped one, and never that of one which can still be seen."""

import gc
import tracemalloc

import numpy as np
import pytest

import ggjit as gg
from ggjit.buffers import results

X = np.zeros(1 << 20, np.float32)


@pytest.fixture(scope="module")
def plan():
    return gg.compile(gg.input("x", (gg.Dim("n", max=len(X)),)) + gg.input("by", ()))


def test_a_dropped_results_memory_is_used_again_also_at_a_near_size(plan):
    gc.collect()  # the end of any plan frees what waits
    first = plan(x=X, by=1).ctypes.data
    decoy = np.ones(X.shape, X.dtype)
    again = plan(x=X[:-1000], by=2)
    assert again.ctypes.data == first != decoy.ctypes.data and (again == 2).all() and again.flags.carray


@pytest.mark.parametrize(
    "hold", [lambda x: x, lambda x: x[5:9].reshape(2, 2).T, memoryview, np.from_dlpack, lambda x: x.view(np.recarray)]
)
def test_whatever_can_see_a_result_keeps_its_memory(plan, hold):
    held = hold(plan(x=X, by=1))
    for by in (2, 3):
        assert plan(x=X, by=by)[7] == by
    assert (np.asarray(held) == 1).all()


def test_the_memory_that_waits_is_bounded_and_goes_with_a_plan(monkeypatch):
    monkeypatch.setattr(results, "_most_bytes", lambda: 3 * X.nbytes)
    plan = gg.compile(gg.input("x", (gg.Dim("n", max=len(X)),)) + gg.input("by", ()))
    results.forget_results()
    tracemalloc.start()
    try:
        kept = [plan(x=X, by=by) for by in range(8)]
        assert [each[-1] for each in kept] == list(range(8))
        del kept
        assert tracemalloc.get_traced_memory()[0] < 4 * X.nbytes
        del plan
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < X.nbytes
    finally:
        tracemalloc.stop()
