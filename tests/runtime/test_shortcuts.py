"""A short plan's repeated calls run in native code alone. They must behave as any other call does."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import ggjit as gg
from tests.runtime.test_calls import AWKWARD, CLEAN, T


def warmed(plan, **inputs):
    for _ in range(2):
        plan(**inputs)
    assert plan.shortcut(*inputs.values()) is not None
    return plan


def doubling():
    return warmed(gg.compile(gg.input("x", (T, 4)) * 2 + 1), x=CLEAN)


def test_a_repeated_call_enters_no_python_below_the_plan():
    plan, entered = doubling(), []
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        result = plan(x=CLEAN)
    finally:
        sys.setprofile(None)
    assert entered == ["__call__", "shaped_like_outputs"]
    np.testing.assert_array_equal(result, CLEAN * 2 + 1, strict=True)


@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_array_gives_the_same_result(kind):
    np.testing.assert_array_equal(doubling()(x=AWKWARD[kind]), CLEAN * 2 + 1, strict=True)


def test_wrong_inputs_are_still_refused():
    plan = doubling()
    masked = np.ma.masked_array(CLEAN, CLEAN > 3)
    for inputs in [{}, {"y": CLEAN}, {"x": CLEAN, "y": CLEAN}, {"x": CLEAN.reshape(4, 3)}, {"x": CLEAN[..., None]}]:
        with pytest.raises(gg.Error):
            plan(**inputs)
    assert [plan.shortcut(*given) for given in [(), (None,), (masked,), (CLEAN, CLEAN)]] == [None] * 4


def test_shapes_may_take_turns_and_outputs_keep_their_form():
    x = gg.input("x", (T, 4))
    graph = gg.Graph({"total": gg.sum(x), "rows": x.T}, inputs=[gg.input("unread", (), "bool")])
    plan, kept = gg.compile(graph), []
    for rows in [3, 3, 0, 0, 3, 1, 0, 1, 3, 1]:
        kept.append((rows, plan(x=CLEAN[:rows], unread=np.array(True))))
    for rows, outputs in kept:
        assert outputs["total"] == CLEAN[:rows].sum() and outputs["total"].shape == ()
        np.testing.assert_array_equal(outputs["rows"], CLEAN[:rows].T, strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_bad_index_is_refused_whether_given_or_computed(dtype):
    at, table = gg.input("at", (3,), dtype), np.arange(8, dtype=np.float32)
    plan = warmed(gg.compile(gg.take(table, at)[:1] + gg.take(table, at[:1] * 2)), at=np.array([1, 0, 0], dtype))
    for given, bad in [([1, 0, 8], 8), ([1, -9, 0], -9), ([5, 0, 0], 10)]:
        with pytest.raises(gg.BoundsError, match=f"take: index {bad} is out of range"):
            plan(at=np.array(given, dtype))
    assert plan(at=np.array([-1, 7, -8], dtype)) == 13


def test_no_reference_is_leaked_or_lost():
    at = gg.input("at", (), "int32")
    plan = warmed(gg.compile(gg.take(CLEAN, at + 1, 0)), at=(good := np.array(1, np.int32)))
    bad, watched = np.array(7, np.int32), [good, CLEAN.dtype]
    gc.collect()
    before, nones = [sys.getrefcount(each) for each in watched], sys.getrefcount(None)
    for _ in range(1000):
        result = weakref.ref(plan(at=good))
        assert result() is None and plan.shortcut(CLEAN) is None
        with pytest.raises(gg.BoundsError):
            plan(at=bad)
    gc.collect()
    assert [sys.getrefcount(each) for each in watched] == before and abs(sys.getrefcount(None) - nones) < 500


def test_a_shortcut_outlives_its_plan():
    x = gg.input("x", (3, 4))
    shortcut = warmed(gg.compile((x + 1) @ (x + 1).T), x=CLEAN).shortcut
    gc.collect()
    np.testing.assert_array_equal(shortcut(CLEAN)[0], (CLEAN + 1) @ (CLEAN + 1).T)


def test_short_calls_keep_off_the_arena_of_a_long_one_on_another_thread():
    x = gg.input("x", (gg.Dim("n", max=1 << 21),), "int32")
    plan = gg.compile(gg.cumsum(gg.cumsum(x)[::-1]), threads=1)
    long, short = np.ones(1 << 21, np.int32), np.full(64, 7, np.int32)
    shortcut, want_long, want_short = warmed(plan, x=short).shortcut, plan(x=long), plan(x=short)
    rights = []
    thread = threading.Thread(target=lambda: rights.extend(np.array_equal(plan(x=long), want_long) for _ in range(3)))
    thread.start()
    declined = 0
    while thread.is_alive():
        declined += (outputs := shortcut(short)) is None
        assert outputs is None or np.array_equal(outputs[0], want_short)
    assert rights == [True] * 3 and declined


def test_a_plan_with_state_or_long_work_has_no_shortcut():
    x, total = gg.input("x", (gg.Dim("n", max=1 << 22),)), gg.state(())
    for plan, size in [(gg.compile(x + total), 1), (gg.compile(x + 1), 1 << 22)]:
        given = np.zeros(size, np.float32)
        plan(x=given), plan(x=given)
        assert plan.shortcut(given) is None
