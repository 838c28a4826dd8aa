"""Ops that are defined by a lowering alone, with their meanings in NumPy, for the tests of every device."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.lowering import apply, reduce

N = gg.Dim("n", min=1, max=70)


@gg.custom_op(lambda x: x, lowering=True)
def mish(out, x, *, slope=1.0):
    value = x(*out.index)
    return slope * value * apply("tanh", apply("log1p", apply("exp", value)))


@gg.custom_op(lambda x: x, lowering=True)
def blur(out, x):
    row, i = out.index
    return (i > 0).branch(x(row, i - 1), 0) + x(row, i) + (i >= x.shape[1] - 1).branch(0, x(row, i + 1))


@gg.custom_op(lambda x: x, lowering=True)
def log_normalize(out, x):
    row, i = out.index
    peak = reduce("max", x.shape[1], lambda j: x(row, j))
    return x(row, i) - peak - apply("log", reduce("sum", x.shape[1], lambda j: apply("exp", x(row, j) - peak)))


@gg.custom_op(lambda x: (x.shape[:1], x.dtype), lowering=True)
def nearest(out, x):
    """Two nested reductions of one size, whose axes must stay apart."""
    (row,) = out.index
    return reduce("min", x.shape[1], lambda i: reduce("sum", x.shape[1], lambda j: abs(x(row, i) - x(row, j))))


@gg.custom_op(lambda x: (x.shape, "int32"), lowering=True)
def rank(out, x):
    row, i = out.index
    return reduce("sum", x.shape[1], lambda j: x(row, j) < x(row, i))


@gg.custom_op(lambda x: x, lowering=True)
def window_sum(out, x):
    row, i = out.index
    return reduce("sum", 3, lambda j: (i - j >= 0).branch(x(row, i - j), 0))


@gg.custom_op(lambda x, at: (at.shape, x.dtype), lowering=True)
def entries(out, x, at):
    return x(at(*out.index))


def _shifted(x, by):
    return np.pad(x, ((0, 0), (2, 2)))[:, 2 - by : 2 - by + x.shape[1]]


def _mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


MEANINGS = {
    mish: _mish,
    blur: lambda x: _shifted(x, 1) + x + _shifted(x, -1),
    log_normalize: lambda x: x - np.log(np.exp(x).sum(1, keepdims=True)),
    nearest: lambda x: np.abs(x[:, :, None] - x[:, None]).sum(2).min(1),
    rank: lambda x: x.argsort(1).argsort(1),
    window_sum: lambda x: x + _shifted(x, 1) + _shifted(x, 2),
}
each_op = pytest.mark.parametrize("op", MEANINGS, ids=lambda op: op.__name__)


def check_between_other_nodes(op, device):
    """Returns the steps."""
    plan = gg.compile(op(gg.input("x", (5, N)) * 2) + 1, devices=[device])
    for size in (70, 1, 11):
        values = np.random.default_rng(size).standard_normal((5, size), np.float32)
        np.testing.assert_allclose(plan(x=values), MEANINGS[op](2.0 * values.astype(float)) + 1, rtol=1e-4, atol=1e-4)
    return plan.steps


def check_as_an_epilogue(device):
    values, weights = np.random.default_rng(0).standard_normal((2, 24, 32), np.float32)
    plan = gg.compile(mish(gg.linear(gg.input("x", (24, 32)), weights), slope=3), devices=[device], precision="exact")
    assert [[node.op for node in step.nodes] for step in plan.steps] == [["linear", "mish"]]
    np.testing.assert_allclose(plan(x=values), 3 * _mish(values.astype(float) @ weights.T), atol=1e-3)


def check_a_bad_index(device):
    plan = gg.compile(-entries(gg.input("x", (3,)), gg.input("at", (2,), "int32")), devices=[device])
    with pytest.raises(gg.BoundsError, match="entries: index 3"):
        plan(x=[5, 6, 7], at=[0, 3])
    assert plan(x=[5, 6, 7], at=[2, 0]).tolist() == [-7, -5]


def check_on_a_gpu(device):
    for op in MEANINGS:
        check_between_other_nodes(op, device)
    assert len(check_between_other_nodes(log_normalize, device)) == 1
    check_as_an_epilogue(device)
    check_a_bad_index(device)
