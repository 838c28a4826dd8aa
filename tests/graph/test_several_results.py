"""A node with several results is built, rewritten, placed, computed and shown as one node."""

import dataclasses
import gc
import json
import weakref

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph import rewrites
from ggjit.graph.op import OPS
from ggjit.testing import SimulatedDevice, compare_devices

X = np.random.default_rng(0).normal(size=(3, 7)).astype(np.float32)
INDICES = np.argsort(-X, kind="stable")[:, :2]
VALUES = np.take_along_axis(X, INDICES, -1)


@gg.custom_op(lambda x: [((x.shape[0],), "bool"), x, ((x.shape[0], 2), "int32")], rows=True)
def survey(x, has_negatives, doubled, extremes):
    has_negatives[0] = x.min() < 0
    doubled[:] = 2 * x
    extremes[0], extremes[1] = x.argmin(), x.argmax()


def test_each_result_is_a_tensor_of_its_own_type_and_graphs_list_them_in_a_row():
    results = survey(x := gg.input("x", (3, 7)))
    assert [(each.number, each.shape, each.dtype) for each in results] == [
        (0, (3,), "bool"),
        (1, (3, 7), "float32"),
        (2, (3, 2), "int32"),
    ]
    assert all(a is b for each in results for a, b in zip(each.results, results, strict=True))
    assert [*map(id, gg.Graph(results[1]).nodes)] == [*map(id, (x, *results))]


@pytest.mark.parametrize("device", ["cpu", "reference", SimulatedDevice("gpu")], ids=str)
@pytest.mark.parametrize("wanted", [(0,), (1,), (2,), (2, 0), (0, 1, 2), (1, 1)], ids=str)
def test_one_step_writes_every_result_whichever_are_wanted(device, wanted):
    x = gg.input("x", (gg.Dim("rows", max=5), 7))
    plan = gg.compile([survey(x)[number] for number in wanted], devices=[device])
    [step] = [step for step in plan.steps if step.nodes[0].op == "survey"]
    assert [each.number for each in step.outputs] == [each.number for each in step.nodes] == [0, 1, 2]
    want = X.min(1) < 0, 2 * X, np.stack([X.argmin(1), X.argmax(1)], 1).astype(np.int32)
    for got, number in zip(plan(x=X), wanted, strict=True):
        np.testing.assert_array_equal(got, want[number], strict=True)


def test_a_node_of_constants_is_folded():
    values, indices = gg.top_k(X, 2)
    plan = gg.compile([values + gg.input("x", ()), indices])
    assert "top_k" not in {node.op for step in plan.steps for node in step.nodes}
    got = plan(x=1)
    assert np.array_equal(got[0], VALUES + 1) and np.array_equal(got[1], INDICES)


def test_results_go_their_own_ways_from_the_device_of_their_node():
    ops = {"sorter": ["top_k"], "floats": ["exp"], "integers": ["exp", "negative"]}
    sorter, floats, integers = (SimulatedDevice(name, ops[name]) for name in ops)
    values, indices = gg.top_k(gg.input("x", X.shape), 2)
    with gg.on(floats):
        raised = gg.exp(values)
    plan = gg.compile([raised, -indices], devices=[sorter, floats, integers])
    [split] = [split for split in plan.splits if split.device is sorter]
    assert [node.number for node in split.nodes] == [0, 1]
    moved = {(c.tensor.number, c.target) for each in plan.splits for c in each.copies if c.tensor.op == "top_k"}
    assert moved == {(0, "floats"), (1, "integers")}
    assert split.steps[0].estimate == sorter.estimate(values, {})
    got = plan(x=X)
    assert np.allclose(got[0], np.exp(VALUES)) and np.array_equal(got[1], -INDICES)


def test_a_reader_of_a_state_comes_before_its_write():
    state = gg.state(X.shape)
    state.set(X)
    indices = gg.top_k(state, 2)[1]
    plan = gg.compile(indices, updates=gg.set_rows(state, [0, 1, 2], -X))
    assert np.array_equal(plan(), INDICES) and np.array_equal(state.numpy(), -X)


def test_results_of_an_image_whose_channels_lie_last():
    image = np.random.default_rng(1).normal(size=(1, 3, 4, 7)).astype(np.float32)
    weights = np.eye(3, dtype=np.float32)[::-1, :, None, None]
    values, indices = gg.top_k(gg.conv2d(gg.input("x", image.shape), weights), 2)
    got = gg.compile([values * 2, indices + 1], devices=["cpu"])(x=image)
    assert np.array_equal(got[0], 2 * np.sort(image[:, ::-1])[..., :-3:-1])
    assert np.array_equal(got[1], 1 + np.argsort(-image[:, ::-1])[..., :2])


def test_a_users_kernel_may_end_a_chain_at_the_node_but_not_swallow_it():
    def smallest(x, values, indices):
        indices[0] = x.argmin()
        values[0] = -x.min()

    def never(x, out):
        out[:] = np.nan

    values, indices = gg.top_k(-gg.input("x", X.shape), 1)
    with (
        gg.register_kernel(("negative", "top_k"), smallest, rows=True, attrs="k"),
        gg.register_kernel(("top_k", "relu"), never, rows=True, attrs="k"),
    ):
        plan = gg.compile([gg.relu(values), indices], devices=["cpu"])
    assert plan.steps[0].kernel == "smallest" and len(plan.steps) == 2
    got = plan(x=X)
    assert np.array_equal(got[0][:, 0], np.maximum(-X.min(1), 0)) and np.array_equal(got[1][:, 0], X.argmin(1))


def test_a_decomposition_may_give_several_results(monkeypatch):
    def by_sorting(x, k, largest):
        return gg.max(x, -1, keepdims=True), gg.argsort(x, descending=largest)[:, :k]

    monkeypatch.setitem(OPS, "top_k", dataclasses.replace(OPS["top_k"], decompose=by_sorting))
    graph = gg.Graph(rewrites.decompose(gg.top_k(gg.input("x", X.shape), 1), lambda node: node.op != "top_k"))
    assert "top_k" not in {node.op for node in graph.nodes}
    got = gg.compile(graph, devices=["reference"])(x=X)
    assert np.array_equal(got[0], VALUES[:, :1]) and np.array_equal(got[1], INDICES[:, :1])


def test_a_callback_gets_each_of_the_users_tensors():
    x, same_name = gg.input("x", X.shape), gg.input("x", X.shape)  # merging them makes a copy of the node
    values, indices = gg.top_k(same_name, 2)
    seen = {}
    gg.compile([-x, values], callback=lambda node, read: seen.update({node: read()}))(x=X)
    assert np.array_equal(seen[values], VALUES) and np.array_equal(seen[indices], INDICES)
    assert compare_devices(values, {"x": X}, "cpu") is None


def test_driven_by_hand_an_unused_result_gets_memory():
    x = gg.input("x", X.shape)
    graph = gg.Graph(values := gg.top_k(x, 2)[0])
    bindings = gg.alloc_tensors([x, values], gg.device("cpu").buffer_type)
    bindings.set(x, X)
    with gg.device("cpu").init_backend() as backend:
        backend.graph_compute(graph, bindings)
    assert np.array_equal(bindings.get(values.results[1]), INDICES)


def test_tables_and_pictures_show_each_result_and_count_the_work_once():
    values, indices = gg.top_k(gg.input("x", X.shape), 2)
    plan = gg.compile([values, indices.named("best")], devices=["cpu"])
    assert "top_k[0], top_k[1] 'best'  (3, 2) float32, (3, 2) int64" in plan.explain()
    assert [node["result"] for node in json.loads(plan.explain("json"))["steps"][0]["nodes"]] == [0, 1]
    assert "top_k_0, best = top_k(x)" in plan.steps[0].code("loops")
    assert sorted(gg.to_networkx(plan).edges) == [(0, 1), (0, 2)]
    [timed] = plan.profile({"x": X}).steps
    assert (timed.flops, timed.bytes) == (16 * X.size, X.nbytes + VALUES.nbytes + INDICES.nbytes)
    for shown in (plan, plan.graph):
        svg = gg.draw(shown)._repr_svg_()
        assert svg.count("top_k[0]") == svg.count("top_k[1]") == 1


def test_a_dropped_graph_frees_its_constants_with_no_collection():
    gc.disable()
    try:
        weights = gg.constant(X)
        reference = weakref.ref(weights.source)
        graph = gg.Graph(gg.top_k(gg.exp(weights.T) + gg.input("x", ()), 2)[1] + 1)
        roots = rewrites.simplify(graph.results)
        del weights, graph, roots
        assert reference() is None
    finally:
        gc.enable()
