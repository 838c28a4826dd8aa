import numpy as np
import pytest

import ggjit as gg
from ggjit.runtime.compiler import CompileOptions, build_plan

RANDOM = np.random.default_rng(0)
X = gg.input("x", (gg.Dim("rows", max=9), 64))


def weight(rows=64, dtype="q8_0"):
    return gg.constant(RANDOM.standard_normal((rows, 64)) / 8, dtype)


def steps(outputs, **options):
    plan = gg.compile(outputs, devices=["cpu"], **options)
    return [(step.kernel, *(node.op for node in step.nodes)) for step in plan.steps]


def test_a_feed_forward_block_is_two_steps():
    h = gg.rms_norm(X) * np.ones(64)
    y = X + gg.linear(gg.silu(gg.linear(h, weight())) * gg.linear(h, weight()), weight(), np.ones(64))
    assert steps(y) == [
        ("packed_int8", "rms_norm", "linear", "silu", "linear", "multiply"),
        ("packed_int8", "linear", "add", "add"),
    ]


def test_a_product_takes_any_row_wise_work_before_it_and_any_elementwise_work_after_it():
    centred = X - gg.mean(X, -1, keepdims=True)
    y = gg.linear(gg.tanh(centred) * 2, weight())
    [(kernel, *ops)] = steps(gg.where(y > 0, y, gg.exp(y) - X))
    assert (kernel, len(ops)) == ("packed_int8", 9)


def test_q_k_and_v_share_one_normalisation_and_quantisation():
    h = gg.rms_norm(X)
    plan = gg.compile([gg.linear(h, weight(rows)) for rows in (64, 32, 32)], devices=["cpu"])
    assert [len(step.work) for step in plan.steps] == [2, 1, 1]
    assert plan.steps[0].nodes[0].op == "rms_norm"


def test_the_kernel_follows_the_weights_and_the_precision():
    assert steps(gg.linear(X, weight()), precision="exact") == [("packed_float", "linear")]
    assert steps(X @ weight().T) == [("packed_int8", "matmul")]
    assert steps(X @ weight(dtype="float16")) == [("packed_float", "matmul")]
    assert steps(X @ X.T) == [("few_rows", "matmul")]
    assert steps(X.T @ X) == [("tiled", "matmul")]
    assert steps(gg.input("v", (64,)) @ X.T) == [("dot", "matmul")]


def test_explain_says_why_a_better_kernel_lost():
    text = gg.compile(gg.linear(X, weight()), devices=["cpu"], precision="exact").explain()
    assert "packed_float" in text
    assert 'precision="exact" forbids rounding' in text


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_fusion_does_not_change_a_bit(dtype):
    x = X.astype(dtype)
    graph = gg.Graph(gg.sigmoid(gg.linear(x * 3 + 1, weight(dtype=dtype)) * x) - x)
    values = RANDOM.standard_normal((9, 64))
    fused, plain = (build_plan(graph, CompileOptions(devices=["cpu"], fuse=fuse)) for fuse in (True, False))
    assert len(fused.steps) < len(plain.steps)
    np.testing.assert_array_equal(fused(x=values), plain(x=values))
