"""What the conformance cases do not reach of products, attention and convolution: fusions, tunings and edges."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph import dtypes
from ggjit.testing.blocks import random_weights
from ggjit.testing.oracle import error, expected
from tests import any_gpu
from tests.kernels import test_attention as on_any_device
from tests.onnx import test_rewritten_results as spelled

pytestmark = pytest.mark.full

ROWS = gg.Dim("rows", max=150)


def weights(dtype, *shape):
    return random_weights(shape, dtypes.as_dtype(dtype), np.random.default_rng(shape))


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def check(plan, outputs, bound, **inputs):
    graph = gg.Graph(outputs)
    leaves = {graph.inputs[name]: array for name, array in inputs.items()}
    sizes = {
        n.name: size for x, array in leaves.items() for n, size in zip(x.shape, array.shape, strict=True) if n is ROWS
    }
    for got, want in zip(plan(**inputs), expected(graph, leaves, sizes), strict=True):
        assert error(got, want) <= bound


def ops_by_step(plan):
    return [[node.op for node in step.nodes] for step in plan.steps]


def test_a_norm_and_products_of_three_formats_take_two_dispatches(gpu):
    x = gg.input("x", (ROWS, 256))
    h = gg.rms_norm(x, normal(256))
    outputs = [gg.linear(h, weights(of, n, 256), normal(n)) for of, n in [("q5_0", 70), ("q2_k", 33), ("q6_k", 48)]]
    plan = gg.compile(outputs, devices=[gpu])
    assert [step.kernel for step in plan.steps] == ["product_int8"]
    for rows in (1, 8, 9):
        before = gpu.connection.counts["dispatches"]
        check(plan, outputs, 1e-4, x=normal(rows, 256))
        assert gpu.connection.counts["dispatches"] - before == 2


def test_a_product_waits_for_a_siblings_result_and_a_norm_that_others_read_is_kept(gpu):
    x = gg.input("x", (2, 32))
    h = gg.rms_norm(x)
    first = gg.linear(h, weights("q4_0", 32, 32))
    outputs = [h, first, gg.linear(h, weights("q8_0", 32, 32)) + gg.softmax(first)]
    plan = gg.compile(outputs, devices=[gpu])
    assert ops_by_step(plan) == [["rms_norm"], ["linear"], ["softmax"], ["linear", "add"]]
    check(plan, outputs, 1e-10, x=normal(2, 32))


def test_a_gate_and_a_residual_on_a_real_gpus_tiles(gpu_with):
    x = gg.input("x", (ROWS, 128))
    gate, up = gg.linear(x, weights("q4_1", 72, 128)), gg.linear(x, weights("q4_1", 144, 128)[::2])
    outputs = [x + gg.linear(gg.silu(gate) * up, normal(128, 72, dtype="float16"))]
    plan = gg.compile(outputs, devices=[gpu_with(family="nvidia")])
    assert [sorted(ops) for ops in ops_by_step(plan)] == [["linear", "linear", "multiply", "silu"], ["add", "linear"]]
    for rows in (2, 150):
        check(plan, outputs, 1e-4, x=normal(rows, 128))


def test_a_tiled_sum_of_many_equal_terms_keeps_the_bound(gpu):
    outputs = [gg.input("a", (9, 200_000)) @ gg.input("b", (5, 200_000)).T]
    a, b = (np.full((rows, 200_000), 0.3, "float32") for rows in (9, 5))
    check(gg.compile(outputs, devices=[gpu]), outputs, 1e-10, a=a, b=b)


def test_subnormal_scales_and_computed_indices_of_a_table(gpu):
    table, at = gg.quantize(normal(5, 64) * 1e-4, "q8_0"), gg.input("at", (3,), "int32")
    outputs = [gg.take(table, at + 1, axis=0)]
    plan = gg.compile(outputs, devices=[gpu])
    with pytest.raises(gg.BoundsError, match="take: index 5"):
        plan(at=[0, 4, 1])
    check(plan, outputs, 0, at=np.array([-6, 3, 1], "int32"))
    assert plan(at=[0, 1, 2])[0].any(axis=1).all()


def test_a_new_format_needs_only_its_description(gpu):
    """TQ2_0, 256 weights in 66 bytes:  | codes 64 | scale 2 |"""
    described = {"layout": lambda block: (block.fields(0, 64, bits=2, run=32), block.half(64)), "zero": 1}
    with gg.register_format("tq2_0", block_size=256, block_bytes=66, **described):
        table = random_weights((7, 512), dtype := dtypes.as_dtype("tq2_0"), np.random.default_rng(0))
    outputs = [gg.linear(gg.input("x", (1, 512)), table)]
    plan = gg.compile(outputs, devices=[gpu])
    assert ops_by_step(plan) == [["linear"]] and table.dtype is dtype
    check(plan, outputs, 1e-10, x=normal(1, 512))


def test_a_convolution_in_groups_takes_its_bias_residual_and_activation(gpu_with):
    x = gg.input("x", (2, 40, 9, 7))
    outputs = [gg.relu(gg.conv2d(x, normal(40, 20, 3, 3), normal(40), padding=1, groups=2) + x)]
    plan = gg.compile(outputs, devices=[gpu_with(family="apple")])
    assert [step.kernel for step in plan.steps] == ["tiled_convolution"]
    check(plan, outputs, 1e-10, x=normal(2, 40, 9, 7))


def test_masked_keys_have_no_effect_even_if_they_are_nan(gpu):
    on_any_device.test_masked_keys_have_no_effect_and_fully_masked_rows_and_tiles_give_zeros(gpu, "float32")


@pytest.mark.parametrize(("masking", "c"), spelled.USUAL_MASKS)
def test_attention_from_onnx_gives_what_is_spelled(gpu, masking, c):
    assert "attention" in spelled.check_masking(gpu, masking, c)


def test_a_half_precision_mask_from_onnx_absorbs_small_scores(gpu):
    spelled.test_a_half_precision_mask_absorbs_small_scores(gpu)


def test_attention_over_a_long_cache_is_split_and_writes_merged_heads(gpu_with):
    q, positions = gg.input("q", (4, ROWS, 72)), gg.input("positions", (ROWS,), "int32")
    k, v = (gg.input(name, (2, 1000, 72), "float16") for name in "kv")
    heads = gg.attention(q, k, v, positions=positions + 1, window=700)
    outputs = [gg.permute_dims(heads, (1, 0, 2)).reshape((ROWS, -1))]
    plan = gg.compile(outputs, devices=[gpu_with(family="apple")])
    assert ["attention", "copy"] in ops_by_step(plan)
    for rows, first in [(1, -1), (3, 400), (8, 991), (70, 800)]:
        keys, values = normal(2, 1000, 72, dtype="float16"), normal(2, 1000, 72, dtype="float16")[::-1].copy()
        keys[:, first + rows + 1 :], values[:, first + rows :] = np.nan, np.nan
        if rows == 1:
            values[:, 0] = 1
        at = np.arange(first, first + rows, dtype="int32")
        check(plan, outputs, 1e-10, q=normal(4, rows, 72), k=keys, v=values, positions=at)
    for rows in (1, 70):
        with pytest.raises(gg.BoundsError, match="attention: index 1000"):
            plan(q=normal(4, rows, 72), k=keys, v=values, positions=np.full(rows, 999))


def test_attention_over_many_alike_keys_keeps_the_bound(gpu):
    any_gpu.check_attention_over_many_alike_keys(gpu, 131_072, "flash_f16")


def test_attention_that_something_else_reads_reaches_memory(gpu):
    x = gg.input("x", (2, 3, 4))
    heads = gg.attention(x, x, x)
    outputs = [gg.copy(gg.permute_dims(heads, (1, 0, 2))), heads[1] + 1]
    check(gg.compile(outputs, devices=[gpu]), outputs, 1e-10, x=normal(2, 3, 4))
