"""Sizes that depend on data, within one plan. NumPy is the oracle."""

import gc
import weakref

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.op import OPS
from ggjit.graph.ops.sets import Distinct
from ggjit.runtime.compiler import build_plan
from ggjit.scheduler.options import CompileOptions
from ggjit.testing import SimulatedDevice, compare_devices

T = gg.Dim("T", max=50)
RANDOM = np.random.default_rng(0)


def draw(*shape):
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


def assert_all_equal(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def program(xp, x, y):
    """Selections side by side and of selections, with outputs from every stage."""
    positive, small = x[x > 0], y[abs(x) < 2]
    paired = positive * (y + 1)[x > 0]
    nested = paired[paired > 1]
    joined = xp.concat([nested, small])
    return [x * 2, positive, paired[::-2], nested[:, None] - small, joined, xp.sum(joined) + y, y[: nested.shape[0]]]


DEVICES = {
    "cpu": lambda: {"devices": ["cpu"]},
    "reference": lambda: {"devices": ["reference"]},
    "own memory": lambda: {"devices": [SimulatedDevice("gpu")]},
    "counts elsewhere": lambda: {"devices": [SimulatedDevice("gpu", ["sum", "greater", "add"]), "cpu"]},
    "selects elsewhere": lambda: {"devices": [SimulatedDevice("gpu", ["repeat_positions", "take"]), "cpu"]},
    "balanced": lambda: {"devices": [SimulatedDevice("a"), SimulatedDevice("b")], "balance": True},
    "callback": lambda: {"devices": ["reference"], "callback": lambda node, read: read()},
    "step by step": lambda: {"devices": ["cpu"], "after_step": lambda plan, step: None},
}


@pytest.mark.parametrize("name", DEVICES)
def test_selections_are_right_on_every_kind_of_device(name):
    graph = gg.Graph(program(gg, gg.input("x", (T,)), gg.input("y", (T,))))
    plan = build_plan(graph, CompileOptions(**DEVICES[name]()))
    calls = [{"x": x, "y": draw(len(x))} for x in (draw(50), draw(0), -abs(draw(9)), abs(draw(50)) + 1, draw(23))]
    futures = [plan.submit(inputs) for inputs in calls]
    for inputs, future in zip(calls, futures, strict=True):
        want = program(np, **inputs)
        assert_all_equal(plan(**inputs), want)
        assert_all_equal(future.result(), want)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_mask_is_right_at_every_density(threads):
    plan = gg.compile(gg.nonzero(gg.input("x", (gg.Dim("n", max=1 << 20),), "bool")), threads=threads)
    for length, density in [(1 << 20, 0.5), (300_001, 0.001), (4096, 1), (8193, 1), (4095, 0.9), (70_000, 0)]:
        mask = RANDOM.random(length) < density
        assert_all_equal(plan(x=mask), np.nonzero(mask))


def test_masks_and_indices_of_several_axes():
    x = gg.input("x", (T, 3, 5))
    outputs = [*gg.nonzero(x.mT), x[x[..., 0] > 0], x[:, x[0] > 0], x[x[0, 0, 0] > 0]]
    plan = gg.compile(outputs, strict=True)
    for x in (draw(7, 3, 5), -draw(1, 3, 5), np.full((2, 3, 5), np.nan, np.float32)):
        assert_all_equal(plan(x=x), [*np.nonzero(x.mT), x[x[..., 0] > 0], x[:, x[0] > 0], x[x[0, 0, 0] > 0]])


@pytest.mark.parametrize("dtype", ["float32", pytest.param("bool", marks=pytest.mark.full)])
def test_unique_gives_values_first_indices_inverse_and_counts(dtype):
    plan = gg.compile(gg.unique_all(gg.input("x", (T, 2), dtype)))
    for rows in (50, 0, 1):
        x = draw(rows, 2).astype(dtype)
        if dtype == "float32":
            x[x == 1], x[x == 2] = np.nan, -0.0
        assert_all_equal(plan(x=x), np.unique_all(x))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_unique_can_count_all_nans_as_one(dtype):
    x = (draw(40) + (1j * draw(40) if dtype is np.complex64 else 0)).astype(dtype)
    x[::7] = np.nan
    distinct = Distinct("unique", gg.input("x", x.shape, dtype), equal_nan=True)
    plan = gg.compile([distinct.values, distinct.counts], devices=["reference"])
    assert_all_equal(plan(x=x), np.unique(x, return_counts=True))


def test_repeating_by_a_tensor_and_its_refusals():
    x, repeats = gg.input("x", (2, T)), gg.input("repeats", (T,), "int64")
    plan = gg.compile([gg.repeat(x, repeats, 1, max_size=40), gg.repeat(x, repeats[0], 0)])
    for counts, message in [([3, -1], "negative"), ([1, 40], "more than 40; .* max_size"), ([1] + [2**62] * 4, "40")]:
        with pytest.raises(gg.Error, match=message):
            plan(x=draw(2, len(counts)), repeats=counts)
    for counts in ([2, 0, 0, 3, 1, 0], [0, 0], [0, 40]):
        x = draw(2, len(counts))
        assert_all_equal(plan(x=x, repeats=counts), [np.repeat(x, counts, 1), np.repeat(x, counts[0], 0)])


def test_the_size_of_a_selection_from_constants_is_an_int():
    x = gg.constant(np.array([3, 0, 3, -1], np.float32))
    sizes = [*gg.nonzero(x)[0].shape, *gg.unique_values(x).shape, *gg.repeat(x, [1, 2, 0, 4]).shape]
    assert sizes == [3, 3, 7] and {*map(type, sizes)} == {int}


def test_only_masks_that_are_computed_alike_share_a_size():
    x, y = gg.input("x", (9,)), gg.input("y", (9,))
    for other in (x > 1, x >= 0, y > 0, x[::-1] > 0):
        with pytest.raises(gg.ShapeError, match=r"sizes count#\d+ and count#\d+ differ"):
            x[x > 0] + x[other]


def test_what_needs_an_element_fails_clearly_on_an_empty_selection_and_assigns_nothing():
    x, calls = gg.input("x", (3,)), gg.state((), "int32")
    kept = x[x > 0]
    plan = gg.compile([gg.max(kept), kept[1], gg.take(kept, gg.input("at", (), "int32"))], gg.assign(calls, calls + 1))
    for x, at, message in [([0, 0, 0], 0, "no elements"), ([0, 1, 0], 0, "slice: index 1"), ([1, 1, 0], 2, "index 2")]:
        with pytest.raises(gg.Error, match=message):
            plan(x=x, at=at)
    assert plan(x=[5, 0, 3], at=-2) == (5, 3, 5) and calls.numpy() == 1


def test_a_size_alone_brings_its_count_into_a_graph():
    x = gg.input("x", (5,))
    size = x[x > 0].shape[0]
    del x
    plan = gg.compile([gg.arange(size), gg.ones((2, size))[1] / size])
    assert_all_equal(plan(x=[1, 0, 1, 1, 1]), [np.arange(4), np.full(4, 0.25, np.float32)])


def test_writes_through_masks_and_later_writes_to_their_operands():
    def edited(x):
        x = x * 1
        mask = x > 0
        x[mask] += x[mask] ** 2
        first = x[mask]
        mask[0] = True
        x[mask] = x[mask][::-1]
        return [first, x]

    graph, x = gg.Graph(outputs := edited(gg.input("x", (12,)))), -draw(12)
    outputs[1][1] = 99
    x[0] = -1
    assert_all_equal(gg.compile(graph)(x=x), edited(x))


def test_an_input_cannot_have_a_size_that_depends_on_data():
    [found] = gg.nonzero(gg.input("x", (3,)))
    with pytest.raises(gg.GraphError, match="known only during the call"):
        gg.compile(found + gg.input("y", found.shape))


def test_a_state_is_read_and_written_in_order_across_stages():
    table, x = gg.state((4,)), gg.input("x", (4,))
    written = gg.set_rows(table, gg.nonzero(x)[0], x[x != 0], axis=0)
    plan = gg.compile([table[written > 1], written[table > 0]])
    old = np.zeros(4, np.float32)
    for x in np.array([[1, 0, 2, 0], [0, 3, 0, 0], [5, 0, -1, 2]], np.float32):
        new = np.where(x != 0, x, old)
        assert_all_equal(plan(x=x), [old[new > 1], new[old > 0]])
        old = new


def test_a_decomposition_that_needs_the_size_does_not_compute_its_count_again():
    total, x = gg.state((5,)), gg.input("x", (5,))
    written = gg.assign(total, total + x)
    device = SimulatedDevice("gpu", [name for name in OPS if name != "sort"])
    plan = gg.compile(gg.sort(x[written > 0][:, None] * gg.arange(2, 0, -1)), devices=[device])
    assert [node.op for step in plan.steps for node in step.nodes].count("assign") == 1
    assert plan(x=[1, -1, 0, 3, 0]).tolist() == [[1, 2], [3, 6]]


def test_the_turns_of_a_loop_share_their_code():
    def shrunk(xp, x, turns):
        for turn in range(turns):
            x = x - xp.max(x[x > -turn]) * 0.5
        return x

    def kernels(plan):
        return {launch.key(step.device.isa) for step in plan.steps for launch in step.work}

    short, long = (gg.compile(shrunk(gg, gg.input("x", (9,)), turns), devices=["cpu"]) for turns in (4, 30))
    assert kernels(short) == kernels(long)
    x = np.arange(9, dtype=np.float32)
    np.testing.assert_allclose(long(x=x), shrunk(np, x, 30), rtol=1e-6)


def test_the_values_of_a_selection_are_computed_only_where_they_are_selected():
    x = gg.input("x", (T,))
    plan = gg.compile((x * 3)[x > 0], devices=["cpu"])
    assert {"multiply", "take"} <= {node.op for node in plan.steps[-1].nodes}


def test_a_dropped_graph_is_freed_though_its_loops_are_remembered():
    weights = gg.constant(draw(40))
    gg.compile(weights[gg.input("x", (40,)) > weights] + 1)
    weights = weakref.ref(weights.source)
    gc.collect()
    assert weights() is None


def test_a_plan_with_such_sizes_can_be_explained_profiled_drawn_and_compared():
    x = gg.input("x", (T,))
    plan, inputs = gg.compile({"kept": x[x > 0] + 1}), {"x": draw(20)}
    assert "repeat_positions" in plan.explain() and "repeat_positions" in str(plan.profile(inputs))
    assert plan.variant({"T": 2}).estimate < plan.variant({}).estimate
    assert len(gg.to_networkx(plan)) and len(gg.to_networkx(plan.graph))
    assert compare_devices(plan.graph, inputs, "cpu") is None
