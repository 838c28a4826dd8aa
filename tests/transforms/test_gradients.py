"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`, against derivatives worked out by hand and against PyTorch."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import ggjit as gg

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(3, 4))
T = gg.Dim("T", max=64)


def close(got, want, tolerance=1e-9):
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def on_reference(f):
    return gg.jit(f, devices=["reference"])


def test_it_is_the_same_on_arrays_under_jit_and_on_tensors():
    def loss(w, x):
        return np.sum(np.tanh(x @ w))

    want = X.T @ (1 - np.tanh(X @ W) ** 2)
    direct = gg.grad(loss)(W, X)
    assert type(direct) is np.ndarray
    close(direct, want)
    close(on_reference(gg.grad(loss))(W, X), want)
    close(on_reference(lambda w, x: w - gg.grad(gg.jit(loss))(w, x))(W, X), W - want)
    w, x = gg.input("w", W.shape, "float64"), gg.input("x", (T, 3), "float64")
    plan = gg.compile(gg.grad(lambda w: gg.sum(gg.tanh(x @ w)))(w), devices=["reference"])
    for rows in (X, X[:1], X[:0]):
        close(plan(w=W, x=rows), rows.T @ (1 - np.tanh(rows @ W) ** 2))


def test_a_function_of_arrays_that_captures_an_input_joins_its_graph():
    x = gg.input("x", (T, 3), "float64")
    plan = gg.compile(gg.grad(lambda w: gg.mean(x @ w))(W), devices=["reference"])
    close(plan(x=X), X.T @ np.ones((5, 4)) / 20)


def test_gradients_nest_as_the_arguments_do():
    Pair = namedtuple("Pair", "a b")

    @dataclass
    class Layer:
        weight: np.ndarray
        bias: None

    def loss(parameters, scale, *, power):
        pair, (layer,) = parameters["pair"], parameters["layers"]
        return scale * (np.sum(pair.a * layer.weight) + pair.b**power), {"seen": pair.a + 1}

    parameters = {"pair": Pair(X, np.float64(3)), "layers": [Layer(2 * X, None)], "unused": W}
    (value, aux), (found, of_scale) = on_reference(gg.value_and_grad(loss, (0, -1), True))(parameters, 2.0, power=2)
    close(value, 2 * (2 * np.sum(X * X) + 9))
    close(aux["seen"], X + 1)
    close(of_scale, value / 2)
    close(found["pair"].a, 4 * X)
    close(found["pair"].b, 12)
    close(found["layers"][0].weight, 2 * X)
    assert found["layers"][0].bias is None
    assert np.array_equal(found["unused"], np.zeros_like(W))


def test_the_same_array_in_two_places_has_a_gradient_for_each():
    first, second = on_reference(lambda x: gg.grad(lambda a, b: np.sum(a * b * b * x), (0, 1))(x, x))(X)
    close(first, X**3)
    close(second, 2 * X**3)


def test_gradients_of_gradients():
    close(on_reference(gg.grad(gg.grad(gg.grad(np.sin))))(0.5), -np.cos(0.5))
    # The inner derivative is by y alone, though y has the value of x.
    close(on_reference(gg.grad(lambda x: x * gg.grad(lambda y: x + y)(x)))(2.0), 1)


def test_the_hessian_of_log_softmax_is_right_where_the_largest_values_tie():
    def hessian(x):
        return gg.vmap(gg.grad(lambda x, row: np.sum(gg.grad(lambda x: gg.log_softmax(x)[0])(x) * row)), (None, 0))(
            x, np.eye(4)
        )

    close(on_reference(hessian)(np.zeros(4)), 1 / 16 - np.eye(4) / 4)


def test_vjp_on_arrays_keeps_the_primals_as_they_were():
    x = X.copy()
    value, pull_back, aux = gg.vjp(lambda x: ({"y": x * x}, x[0]), x, has_aux=True)
    x[:] = 0
    close(value["y"], X * X)
    close(aux, X[0])
    close(pull_back({"y": X})[0], 2 * X * X)
    with pytest.raises(gg.ShapeError, match=r"cotangent of shape \(3, 4\) was given for a value of \(5, 3\)"):
        pull_back({"y": W})
    with pytest.raises(gg.ArgumentError, match="must nest alike"):
        pull_back(X)


def test_stop_gradient_keeps_the_value():
    value, found = on_reference(gg.value_and_grad(lambda x: np.sum(x * gg.stop_gradient({"a": x})["a"])))(X)
    close(value, np.sum(X * X))
    close(found, X)
    assert gg.stop_gradient(X) is X


def test_writes_masks_and_repeated_indices():
    def loss(x):
        y = x * 2
        y[0] = x[1] ** 2
        y[1:, 0] += x[[0, 0, 0, 4], 1]
        return np.sum(y) + np.sum(x[x > 0] ** 2)

    want = 2 + 2 * X * (X > 0)
    want[0] -= 2
    want[1] += 2 * X[1]
    want[[0, 4], 1] += 3, 1
    close(on_reference(gg.grad(loss))(X), want)


def test_a_write_to_the_argument_leaves_the_callers_array():
    def loss(x):
        x *= x
        return x.sum()

    x = X.copy()
    close(on_reference(gg.grad(loss))(x), 2 * X)
    assert np.array_equal(x, X)


@pytest.mark.parametrize(
    ("f", "x", "want"),
    [
        (gg.max, [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: gg.sum(gg.maximum(x, 1)), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: gg.sum(gg.relu(x)), [-1, 0, 1], [0, 0, 1]),
        (gg.prod, [2, 0, 3], [0, 6, 0]),
        (gg.prod, [0, 0, 3], [0, 0, 0]),
        (lambda x: gg.sum(gg.cumulative_prod(x)), [2, 0, 3, 0], [1, 8, 0, 0]),
        (lambda x: gg.sum(x**2 + x**0), [0, -1], [0, -2]),
        (lambda x: gg.sum(gg.floor(x) + (x > 0) + gg.argmax(x)), [1.5, 2], [0, 0]),
        (lambda x: gg.sum(gg.sigmoid(x) + gg.tanh(x) + gg.logaddexp(x, 0)), [-1e4, 1e4], [0, 1]),
        (lambda x: gg.log_softmax(x)[0], [0, 0, -np.inf], [0.5, -0.5, 0]),
        (lambda x: gg.sum(gg.silu(x) + gg.gelu(x, approximate="tanh")), [-1e200, 1e20, 1e200], [0, 2, 2]),
    ],
)
def test_at_corners(f, x, want):
    close(on_reference(gg.grad(f))(np.array(x, float)), want)


@pytest.mark.parametrize("index", [np.s_[:, 3], np.s_[0, 3], np.s_[2, 3], np.s_[0, -4]])
def test_an_index_is_checked_even_if_the_gradient_does_not_need_its_value(index):
    plan = gg.compile(gg.grad(lambda x: x[index].sum())(gg.input("x", (3, T))), devices=["reference"])
    assert plan(x=np.zeros((3, 4)))[index].all()
    with pytest.raises(gg.BoundsError, match=r"slice: index .* is out of range for axis 1"):
        plan(x=np.zeros((3, 3)))


@pytest.mark.parametrize(
    ("pool", "want"),
    [
        (gg.max_pool2d, [[0, 0, 0], [0, 1, 0], [0, 0, 0]]),
        (gg.avg_pool2d, [[0.25, 0.25, 0], [0.25, 0.25, 0], [0, 0, 0]]),
    ],
)
def test_a_pool_over_a_dim_that_may_be_too_small_for_its_window(pool, want):
    gradient = gg.grad(lambda x: pool(x, 2).sum())(gg.input("x", (1, T, T)))
    close(gg.compile(gradient, devices=["reference"])(x=np.arange(9).reshape(1, 3, 3))[0], want)


@pytest.mark.parametrize("dtype", ["q8_0", "q4_0"])
def test_the_input_of_a_product_with_quantised_weights(dtype):
    weight, x = gg.quantize(RANDOM.normal(size=(48, 64)), dtype), RANDOM.normal(size=(3, 64)).astype(np.float32)
    dense = weight.numpy()
    found = gg.jit(gg.grad(lambda x: np.sum(gg.linear(x, weight) ** 2)), precision="exact")(x)
    close(found, 2 * x @ dense.T @ dense, 1e-3)


def test_a_gradient_has_the_dtype_of_its_argument():
    found = on_reference(gg.grad(lambda x: np.sum(x.astype(np.float64) ** 2)))(np.ones(3, np.float16))
    assert (found.dtype, found.tolist()) == (np.float16, [2, 2, 2])


def test_a_key_that_no_query_sees_has_no_effect_even_if_it_is_nan():
    q, k, v = RANDOM.normal(size=(3, 2, 4, 8))
    gradient = on_reference(gg.grad(lambda q, k, v: gg.attention(q, k, v, positions=np.arange(4)).sum(), (0, 1, 2)))
    longer = [np.concatenate([x, np.full((2, 1, 8), np.nan)], 1) for x in (k, v)]
    for got, want in zip(gradient(q, *longer), gradient(q, k, v), strict=True):
        close(got[:, :4], want)
        assert not got[:, 4:].any()


def test_the_gradient_of_attention_keeps_no_scores_from_layer_to_layer():
    tokens = 1024

    def memory(layers):
        def loss(x):
            for _ in range(layers):
                x = x + gg.attention(x, x * 2, x * 3, causal=True)
            return gg.sum(x * x)

        return sum(gg.schedule(gg.grad(loss)(gg.input("x", (2, tokens, 8))), devices=["cpu"]).memory.values())

    assert memory(8) - memory(2) < tokens * tokens * 4


def test_a_custom_op_may_give_its_gradient():
    def cube(x, out, *, by=1.0):
        out[...] = by * x**3

    with_rule = gg.custom_op(lambda x: x, cube, gradient=lambda g, y, x, by: 3 * by * g * x**2)
    close(on_reference(gg.grad(gg.grad(lambda x: with_rule(x, by=2.0))))(1.5), 12 * 1.5)
    wrong = gg.custom_op(lambda x: x, cube, gradient=lambda g, y, x, by: gg.sum(g))
    with pytest.raises(gg.ShapeError, match=r"cube: its gradient gave the shape \(\) for an input of shape \(5, 3\)"):
        gg.grad(lambda x: wrong(x).sum())(X)
    without = gg.custom_op(lambda x: x, cube)
    with pytest.raises(gg.GraphError, match="the op cube has no gradient"):
        gg.grad(lambda x: without(x).sum())(X)
    close(on_reference(gg.grad(lambda x: (x * without(gg.stop_gradient(x))).sum()))(X), X**3)


@pytest.mark.parametrize("leave", [float, np.asarray, lambda x: x.item()])
def test_a_value_that_would_leave_without_its_gradient_is_refused(leave):
    with pytest.raises(gg.GraphError, match="is being differentiated"):
        gg.grad(lambda x: x * leave(x))(gg.constant(np.float32(2)))
    assert gg.grad(lambda x: x * leave(gg.stop_gradient(x)))(gg.constant(np.float32(2))).item() == 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gg.grad(lambda x: x)(X), gg.ShapeError, r"must return one number, not shape \(5, 3\)"),
        (lambda: gg.grad(lambda x: (x.sum(), x))(X), gg.ShapeError, "not a tuple; sum it, or use vjp or has_aux"),
        (lambda: gg.grad(np.sum)(np.arange(3)), gg.DTypeError, "an argument holds int64"),
        (lambda: gg.grad(np.argmax)(X), gg.DTypeError, "must return a real float"),
        (lambda: gg.grad(np.sum)("text"), gg.DTypeError, "not str"),
        (lambda: gg.grad(np.sum, 1)(X), gg.ArgumentError, "argnums=1"),
        (lambda: gg.grad(np.sum, (0, 0))(X), gg.ArgumentError, "different ones"),
        (lambda: gg.grad(np.sum, has_aux=True)(X), gg.ArgumentError, "must return a pair"),
        (lambda: gg.grad(gg.sum)(gg.quantize(np.ones(32), "q8_0")), gg.DTypeError, "holds q8_0"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.full
def test_a_network_on_the_cpu_agrees_with_pytorch():
    import torch
    import torch.nn.functional as F

    shapes = {"filters": (8, 3, 3, 3), "scale": (8,), "table": (10, 8), "qkv": (24, 8)}
    parameters = {name: RANDOM.normal(size=shape).astype(np.float32) / 3 for name, shape in shapes.items()}
    images, ids = RANDOM.normal(size=(2, 3, 8, 8)).astype(np.float32), RANDOM.integers(0, 10, (2, 16))

    def loss(p, images, ids, nn, attention):
        x = nn.max_pool2d(nn.relu(nn.conv2d(images, p["filters"], padding=1)), 2).reshape(2, 8, 16).mT + p["table"][ids]
        x = (gg.layer_norm(x, p["scale"]) if nn is gg else F.layer_norm(x, (8,), p["scale"])) + x
        q, k, v = (nn.linear(x, p["qkv"]).reshape(2, 16, 3, 2, 4)[:, :, n].swapaxes(1, 2) for n in range(3))
        x = nn.gelu(attention(q, k, v)).swapaxes(1, 2).reshape(32, 8)
        return -nn.log_softmax(nn.linear(x, p["table"]), -1)[np.arange(32), ids.reshape(32)].mean()

    found = gg.grad(loss)(parameters, images, ids, gg, lambda *qkv: gg.attention(*qkv, causal=True))
    theirs = {name: torch.tensor(x, dtype=torch.float64, requires_grad=True) for name, x in parameters.items()}
    given = theirs, torch.tensor(images).double(), torch.tensor(ids)
    loss(*given, F, lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)).backward()
    for name, x in theirs.items():
        close(found[name], x.grad.numpy(), 1e-5)
