"""Every block format against the gguf package. Products with them are among the conformance cases."""

import gguf
import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.dtypes import QUANTIZED, stored_dtype
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.products.code_panels import CodePanels
from ggjit.kernels.quant.formats import format_of
from ggjit.testing.blocks import random_weights
from ggjit.testing.oracle import error

KINDS = {kind.name.lower(): kind for kind in gguf.GGMLQuantizationType}
OTHERS = [name for name in KINDS if hasattr(gguf.quants, name.upper()) and name not in (*QUANTIZED, "bf16")]
VALUES = np.random.default_rng(0).standard_normal((3, 256), np.float32)


@pytest.mark.parametrize("dtype", QUANTIZED, ids=str)
def test_block_sizes_are_ggufs(dtype):
    assert (dtype.block_size, dtype.block_bytes) == gguf.GGML_QUANT_SIZES[KINDS[dtype.name]]


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "tq1_0", "tq2_0", "mxfp4"])
def test_quantize_offers_what_gguf_can_encode(name):
    want = gguf.quants.dequantize(gguf.quants.quantize(VALUES, KINDS[name]), KINDS[name])
    np.testing.assert_array_equal(gg.quantize(VALUES, name).numpy(), want)


@pytest.mark.parametrize("name", ["q4_k", "iq2_xs"])
def test_quantize_refuses_the_rest(name):
    with pytest.raises(gg.DTypeError, match=f"no encoder for {name}"):
        gg.quantize(VALUES, name)


@pytest.mark.parametrize("name", OTHERS)
def test_a_format_with_no_kernels_becomes_float32_and_runs(name):
    dtype = stored_dtype(name)
    raw = np.random.default_rng(0).integers(0, 60, (3, dtype.nbytes(256)), np.uint8)  # so that scales are finite
    weights, want = gg.from_blocks(raw, name, (3, 256)), gguf.quants.dequantize(raw, KINDS[name])
    assert weights.dtype == "float32"
    plan = gg.compile(gg.linear(gg.input("x", (256, 256)), weights), devices=["cpu"])
    np.testing.assert_array_equal(plan(x=np.eye(256)), want.T)


@pytest.mark.parametrize("dtype", QUANTIZED, ids=str)
def test_packed_weights_take_little_more_room_than_their_file(dtype):
    weights = random_weights((96, 256), dtype, np.random.default_rng(0))
    panels = CodePanels(Isa(), 2, format_of(dtype))
    assert panels.size(weights) <= weights.max_bytes * (1.2 if dtype == "q2_k" else 1.04)


def test_a_long_block_with_one_scale_needs_only_its_description():
    """TQ2_0, 256 weights in 66 bytes:  | codes 64 | scale 2 |"""

    def layout(block):
        return block.fields(0, 64, bits=2, run=32), block.half(64)

    raw = gguf.quants.quantize(VALUES, KINDS["tq2_0"])
    with gg.register_format("tq2_0", block_size=256, block_bytes=66, layout=layout, zero=1):
        weights = gg.from_blocks(raw, "tq2_0", VALUES.shape)
    plan = gg.compile(gg.linear(gg.input("x", (1, 256)), weights), devices=["cpu"])
    assert (weights.dtype.name, plan.steps[0].kernel) == ("tq2_0", "packed_int8")
    assert error(plan(x=VALUES[:1]), VALUES[:1] @ gguf.quants.dequantize(raw, KINDS["tq2_0"]).T) < 1e-4


@pytest.mark.parametrize(("size", "dtype"), [(1, "mxfp4"), (1e-7, "float32"), (1e7, "float32")])
def test_mxfp4_stays_packed_unless_its_scales_pass_those_of_float16(size, dtype):
    random = np.random.default_rng(0)
    w = gg.quantize(size * random.normal(size=(19, 64)) * 2.0 ** -np.arange(19)[:, None], "mxfp4")
    x, rows = random.normal(size=(3, 64)), gg.input("x", (3, 64))
    assert w.dtype == dtype
    for precision, bound in (("exact", 1e-5), ("default", 0.03)):
        got, want = gg.compile(gg.linear(rows, w), devices=["cpu"], precision=precision)(x=x), x @ w.numpy().T
        assert (abs(got - want) <= bound * np.linalg.norm(w.numpy(), axis=1)).all()
