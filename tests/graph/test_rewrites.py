import numpy as np
import pytest

import ggjit as gg
from ggjit.graph import rewrites
from ggjit.graph.graph import ordered
from ggjit.graph.op import OPS
from ggjit.testing import conformance, oracle

X = gg.input("x", (gg.Dim("rows", max=4), 32))


def simplified(*outputs):
    return [node.op for node in ordered(rewrites.simplify(outputs)) if not node.is_leaf]


def test_constants_are_folded():
    y = X + gg.exp(gg.constant(np.zeros((32, 2)), "float32").T[0] + gg.arange(32) * 0)
    assert simplified(y) == ["add"]
    np.testing.assert_array_equal(gg.compile(y)(x=np.zeros((1, 32))), np.ones((1, 32)))


def test_a_large_constant_is_not_expanded_by_folding():
    assert simplified(gg.quantize(np.ones((1024, 32)), "q4_0").astype("float32")) == ["astype"]


def test_common_subexpressions_are_merged_but_lookalikes_are_not():
    assert simplified(gg.exp(X * 2) + gg.exp(X * 2)) == ["multiply", "exp", "add"]
    assert simplified(X * 0.0, X * -0.0, gg.sum(X, 0), gg.sum(X, 1)) == ["multiply", "multiply", "sum", "sum"]


def test_dead_nodes_are_left_out_and_the_users_graph_is_unchanged():
    square = X**2
    _unused = gg.exp(square)
    graph = gg.Graph(square + (gg.constant(1.0) + 1))
    before = [(node, node.op, node.inputs) for node in graph.nodes]
    plan = gg.compile(graph)
    assert [node.op for step in plan.steps for node in step.nodes] == ["multiply", "add"]
    assert all(node.op == op and node.inputs is inputs for node, op, inputs in before)


@pytest.mark.parametrize("trial", [t for t in conformance.trials() if OPS[t.op].decompose and not t.strided], ids=str)
def test_a_decomposition_means_the_same_as_its_op(trial):
    subject = conformance._TrialGraph(trial)
    parts = gg.Graph(rewrites.decompose(subject.graph.results, lambda node: node.op != trial.op))
    assert trial.op not in [node.op for node in parts.nodes]
    leaves = subject.leaves({"n": 5})
    (got,), (want,) = (oracle.expected(graph, leaves, {"n": 5}) for graph in (parts, subject.graph))
    assert oracle.error(got, want) <= max(subject.bound, 1e-10)


def test_a_large_gram_matrix_is_computed_from_three_of_its_quarters():
    values, x = np.random.default_rng(0).standard_normal((400, 421)), gg.input("x", (400, 421), "float64")
    for product, want in [(x.T @ x, values.T @ values), (gg.linear(x, x), values @ values.T)]:
        plan = gg.compile(product)
        np.testing.assert_allclose(plan(x=values), want, atol=1e-11)
        sizes = [node.size for step in plan.steps for node in step.nodes if node.op == "matmul"]
        assert sum(sizes) < 0.8 * want.size
    np.testing.assert_allclose(gg.compile(x[::-1] @ x.T)(x=values), values[::-1] @ values.T, atol=1e-11)
