"""Which nodes share a step on `cpu`. Every plan is also compared with NumPy."""

import numpy as np
import pytest

import ggjit as gg
from tests.loops.programs import Oracle

RANDOM = np.random.default_rng(0)
INPUTS = {"x": RANDOM.standard_normal((7, 40), np.float32), "at": np.array([3, -1, 0], np.int32)}
X, AT = gg.input("x", (gg.Dim("rows", min=4, max=9), 40)), gg.input("at", (3,), "int32")


def steps(function):
    """The ops of each step of `function(xp, x, at)`, once its values have been checked."""
    outputs = function(gg, X, AT)
    plan = gg.compile(gg.Graph(outputs, inputs=[X, AT]), devices=["cpu"])
    for got, want in zip(plan(**INPUTS), function(Oracle(), INPUTS["x"].astype(float), INPUTS["at"]), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    return [[node.op for node in step.nodes] for step in plan.steps]


def softmax(xp, x, axis=-1):
    weights = xp.exp(x - xp.max(x, axis, keepdims=True))
    return weights / xp.sum(weights, axis, keepdims=True)


def layer_norm(xp, x):
    centred = x - xp.mean(x, -1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, -1, keepdims=True) + 1e-5)


ONE_STEP = {
    "softmax": lambda xp, x, at: [xp.tanh(softmax(xp, x * 2 + 1)) * 3],
    "softmax down columns": lambda xp, x, at: [softmax(xp, x * 2, 0) + x],
    "layer norm": lambda xp, x, at: [xp.relu(layer_norm(xp, x + xp.sin(x)) * 2 + 1)],
    "built-in norm": lambda xp, x, at: [xp.rms_norm(x + 1) * x],
    "transpose": lambda xp, x, at: [xp.exp(x).T + 1],
    "slices": lambda xp, x, at: [xp.exp(x)[1:, ::-2] * 2],
    "neighbours": lambda xp, x, at: [(x * 2)[:, 1:] - (x + 1)[:, :-1]],
    "take": lambda xp, x, at: [xp.sum(xp.take(x + 1, at, 0) * 2)],
    "concat": lambda xp, x, at: [xp.concat([x + 1, xp.tanh(x)], 1) * 2],
    "pad": lambda xp, x, at: [xp.pad(x * 2, [(1, 0), (2, 3)], "constant") + 1],
    "two results": lambda xp, x, at: [xp.sin(x), xp.cos(x)],
    "a result and its reader": lambda xp, x, at: [y := xp.exp(x), y + 1],
    "two reductions": lambda xp, x, at: [xp.sum(x, 1), xp.max(x, 1)],
    "two whole reductions": lambda xp, x, at: [xp.sum(x * x), xp.min(x)],
}


@pytest.mark.parametrize("name", ONE_STEP)
def test_it_is_one_step(name):
    assert len(steps(ONE_STEP[name])) == 1


def test_log_softmax_is_one_step():
    assert len(gg.compile(gg.log_softmax(X), devices=["cpu"]).steps) == 1


def test_a_chain_of_hundreds_of_nodes_is_one_step_unless_a_cut_would_stay_in_the_cache():
    def chain(xp, x, at):
        for _ in range(150):
            x = x * 0.99 + 0.01
        return [x]

    assert [len(step) for step in steps(chain)] == [44, 256]
    assert len(gg.compile(chain(gg, gg.input("x", (2**16,)), None), devices=["cpu"]).steps) == 1


@pytest.mark.parametrize(
    "readers",
    [
        lambda xp, y: [y[:, :-2] + y[:, 1:-1] + y[:, 2:]],
        lambda xp, y: [y[:, :, None] * y[:, None, :]],
        lambda xp, y: [xp.sum(y, 0), xp.sum(y, 1)],
    ],
    ids=["stencil", "outer product", "reductions along two axes"],
)
def test_an_expensive_producer_is_computed_once_for_each_element(readers):
    def function(xp, x, at):
        return readers(xp, xp.tanh(xp.exp(x)))

    steps(function)
    plan = gg.compile(function(gg, X, AT), devices=["cpu"])
    assert "".join(step.code("loops") for step in plan.steps).count("tanh(") == 1


def test_a_cheap_producer_is_computed_where_it_is_read():
    assert len(steps(lambda xp, x, at: [(y := -x)[:, 1:] + y[:, :-1]])) == 1


def test_a_users_kernel_wins_in_the_middle_of_a_loop():
    def tanh(x, out):
        out[:] = np.tanh(x)

    with gg.register_kernel("tanh", tanh, backend="cpu", priority=1):
        assert steps(lambda xp, x, at: [xp.tanh(x * 2 + 1) * 3 + x]) == [
            ["multiply", "add"],
            ["tanh"],
            ["multiply", "add"],
        ]


def test_a_bad_index_is_an_error_even_if_fusion_needs_none_of_its_row():
    plan = gg.compile(gg.take(X + 1, AT + 0, 0)[:1] * 2, devices=["cpu"])
    with pytest.raises(gg.BoundsError, match="take: index 7"):
        plan(x=INPUTS["x"], at=[0, 1, 7])
