"""`vmap` against Python loops. `test_rules.py` has each op's rule."""

import numpy as np
import pytest

import ggjit as gg
from tests.transforms.test_gradients import RANDOM, T, W, X, close, on_reference


def test_it_is_the_same_on_arrays_under_jit_and_on_tensors():
    def f(row, w):
        return np.sort(row @ w)[::-1] - row.max()

    want = np.stack([f(row, W) for row in X])
    close(gg.vmap(f, (0, None))(X, W), want)
    close(on_reference(gg.vmap(gg.jit(f), (1, None), 1))(X.T, W), want.T)
    plan = gg.compile(
        gg.vmap(lambda row: gg.sort(row @ W)[::-1] - row.max())(gg.input("x", (T, 3), "float64")), devices=["reference"]
    )
    for count in (5, 1, 0):
        close(plan(x=X[:count]), want[:count])


def test_axes_nest_as_the_arguments_and_the_results_do():
    def f(given, *, shift):
        return {"sum": given["a"] + given["b"][0] + shift, "shared": given["b"][1] * 2, "constant": 1.0}

    out_axes = {"sum": -1, "shared": None, "constant": 0}
    found = on_reference(gg.vmap(f, ({"a": 0, "b": [1, None]},), out_axes))({"a": X, "b": [X.T, W]}, shift=X[:, 0])
    close(found["sum"], (2 * X + X[:, :1]).T)
    close(found["shared"], 2 * W)
    close(found["constant"], np.ones(5))


def test_an_inner_vmap_may_capture_the_outer_example():
    distances = gg.vmap(lambda a: gg.vmap(lambda b: np.linalg.norm(a - b))(W.T))
    close(on_reference(distances)(X), np.linalg.norm(X[:, None] - W.T, axis=-1))


def test_it_composes_with_grad():
    def loss(w, x):
        return np.sum(np.sin(x @ w))

    each = np.stack([np.outer(x, np.cos(x @ W)) for x in X])
    close(on_reference(gg.vmap(gg.grad(loss), (None, 0)))(W, X), each)
    close(on_reference(gg.grad(lambda w, x: gg.vmap(loss, (None, 0))(w, x).sum()))(W, X), each.sum(0))


def test_a_product_with_shared_weights_is_one_product():
    weight = gg.quantize(RANDOM.normal(size=(8, 32)), "q8_0")
    graph = gg.Graph(gg.vmap(lambda x: gg.linear(x, weight))(gg.input("x", (T, 32))))
    assert [node.op for node in graph.nodes if node.op in ("linear", "scan")] == ["linear"]


def test_an_example_cannot_index_into_its_neighbour():
    pick = on_reference(gg.vmap(lambda row, index: row[index]))
    close(pick(X, np.array([0, -1, 2, -3, 1])), X[range(5), [0, -1, 2, -3, 1]])
    with pytest.raises(gg.BoundsError):
        pick(X, np.array([0, 3, 0, 0, 0]))


def test_a_custom_op_sees_one_example_at_a_time():
    @gg.custom_op(lambda x: x)
    def centred(x, out):
        out[...] = x - x.mean()

    close(on_reference(gg.vmap(centred))(X), X - X.mean(1, keepdims=True))


def test_a_write_to_an_example_leaves_the_callers_array():
    def f(row):
        row[0] = row[1]
        return row

    x = X.copy()
    close(on_reference(gg.vmap(f))(x), X[:, [1, 1, 2]])
    assert np.array_equal(x, X)


def write_outside(x):
    total = x[0] * 0
    return gg.vmap(lambda row: total.__iadd__(row))(x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gg.vmap(np.add)(X, W), gg.ShapeError, "mapped axes"),
        (lambda: gg.vmap(np.sin, 2)(X), gg.ShapeError, "axis 2"),
        (lambda: gg.vmap(np.sin, None)(X), gg.ArgumentError, "gives no array an axis"),
        (lambda: gg.vmap(np.sin, (0, 0))(X), gg.ArgumentError, "in_axes must be"),
        (lambda: gg.vmap(np.sin, 0, None)(X), gg.ArgumentError, "differs from example to example"),
        (lambda: gg.vmap(lambda x: x[x > 0])(X), gg.GraphError, "a size that depends on data"),
        (lambda: gg.vmap(lambda x: gg.assign(gg.state(3, "float64"), x))(X), gg.GraphError, "the function writes to"),
        (lambda: gg.jit(write_outside)(X), gg.GraphError, "writes to an array from outside"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
