"""Weight formats and ISAs that users register."""

import gguf
import numpy as np
import pytest

import ggjit as gg
from ggjit.testing.oracle import error
from ggjit.vector import I16, I32, Isa, Lanes, find_isa, register_isa
from tests.models.tiny import TinyLlama

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.standard_normal((7, 256), np.float32)


def q2_k(block):
    codes, subs = block.fields(16, 64, bits=2, run=32), block.fields(0, 16, bits=4, run=16)
    return codes, block.half(80), block.half(82, negated=True), *subs.halves()


def nibbles(block):
    return block.fields(2, 16, bits=4, run=16), block.half(0)


LEVELS = [level + 128 for level in gguf.quants.IQ4_NL.kvalues]


@pytest.mark.parametrize(
    ("known", "options"),
    [
        ("q2_k", {"layout": q2_k}),
        ("iq4_nl", {"layout": nibbles, "zero": 128, "table": LEVELS}),
        ("q8_0", {"layout": lambda block: (block.bytes(2, 32) ^ -128, block.half(0)), "zero": 128}),
    ],
)
def test_a_layout_decodes_in_numpy_as_gguf_does(known, options):
    size, length = gguf.GGML_QUANT_SIZES[kind := gguf.GGMLQuantizationType[known.upper()]]
    raw = RANDOM.integers(0, 256, (2100, length), np.uint8)
    with gg.register_format("mine", block_size=size, block_bytes=length, **options), np.errstate(all="ignore"):
        got = gg.from_blocks(raw, "mine", (2100, size)).numpy()
        np.testing.assert_allclose(got, gguf.quants.dequantize(raw, kind), rtol=1e-6)


def test_a_format_that_is_registered_anew_gets_new_code():
    raw, results = gg.quantize(VALUES, "q4_0").source.memory, []
    for zero in (8, 3):
        with gg.register_format("mine", block_size=32, block_bytes=18, layout=nibbles, zero=zero):
            weights = gg.from_blocks(raw, "mine", VALUES.shape)
        results.append(gg.compile(gg.take(weights, gg.input("at", (1,), "int32"), axis=0), devices=["cpu"])(at=[2]))
        np.testing.assert_array_equal(results[-1][0], weights.numpy()[2])
    assert error(*results) > 0.1
    with pytest.raises(gg.DTypeError, match="unknown dtype 'mine'"):
        gg.quantize(VALUES, "mine")


def test_a_model_can_be_quantised_to_it(tmp_path):
    def encode(values):
        return gguf.quants.quantize(values, gguf.GGMLQuantizationType.Q4_0)

    path = TinyLlama().save(tmp_path, "gguf")
    with gg.register_format("mine", block_size=32, block_bytes=18, layout=nibbles, zero=8, encode=encode):
        models = [gg.models.load(path, quantize=name, devices=["reference"]) for name in ("mine", "q4_0")]
    assert "mine" in {node.dtype.name for node in models[0].plan.graph.nodes}
    np.testing.assert_array_equal(*(model.logits([1, 2]) for model in models))


def test_a_format_with_no_layout_runs_on_reference_or_on_its_own_kernel():
    def widen(k, w, out):
        for row, b in k.parallel(w.shape[0], w.shape[1] // 4):
            out[row, Lanes(4 * b, 4)] = w.block(row, b).cast("float16", 1)[Lanes(0, 4)]

    codec = {
        "decode": lambda blocks: blocks[:, 1:].copy().view("<f2"),
        "encode": lambda values: np.pad(values.astype("<f2").view(np.uint8), ((0, 0), (1, 0))),
    }
    with gg.register_format("padded", block_size=4, block_bytes=9, **codec):
        weights = gg.quantize(VALUES, "padded")
    y, want = gg.linear(gg.input("x", (256, 256)), weights), VALUES.astype("f2").astype("f4")
    with pytest.warns(gg.GgjitWarning, match="no weight format describes padded"):
        np.testing.assert_array_equal(gg.compile(y)(x=np.eye(256)), want.T)
    with gg.register_kernel("astype", widen, isa="all", attrs=["dtype"]):
        np.testing.assert_array_equal(gg.compile(weights.astype("float32"), devices=["cpu"])(), want)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("q4_0", {}, "already a dtype"),
        ("My format", {}, "one word"),
        ("tq2_0", {}, "256 weights in 66 bytes"),
        ("mine", {"layout": None}, "needs a layout"),
        ("mine", {"block_bytes": 17}, "reads outside"),
        ("mine", {"block_size": 64}, "must give 64 unsigned codes"),
        ("mine", {"layout": lambda block: nibbles(block)[::-1]}, "must give 32"),
        ("mine", {"layout": lambda block: (nibbles(block)[0], 1.0)}, "from `half`"),
        ("mine", {"layout": lambda block: (block.bytes(2, 16) * 3, 0)}, r"test_custom_formats.py:\d+: TypeError"),
        ("mine", {"table": range(16)}, "must be a list"),
        ("mine", {"table": LEVELS}, "zero is 128"),
        ("mine", {"decode": lambda blocks: np.ones((len(blocks), 32))}, "give different weights"),
        ("mine", {"decode": lambda blocks: blocks}, r"must give \(16, 32\) float32"),
    ],
)
def test_a_bad_format_is_refused(name, options, message):
    with pytest.raises(gg.Error, match=message):
        gg.register_format(name, **{"block_size": 32, "block_bytes": 18, "layout": nibbles} | options)


def isa_with(**members):
    return type("Mine", (Isa,), {"name": "mine", "rank": 1000, "lanes": 8, "float_tile": (3, 2)} | members)


def test_an_isa_becomes_the_default_and_an_edit_to_it_is_seen(monkeypatch):
    monkeypatch.delenv("GGJIT_ISA", raising=False)
    helpers = {}
    mine = isa_with(half_to_float=lambda isa, bits: Isa.half_to_float(isa, bits) * helpers["gain"])
    for helpers["gain"] in (1, 2):
        with register_isa(mine):
            assert gg.device("cpu").description.endswith("mine") and find_isa("mine") is mine
            got = gg.compile(gg.input("x", (9,), "float16").astype("float32"))(x=np.arange(9))
        assert got.tolist() == [helpers["gain"] * each for each in range(9)]
    assert not gg.device("cpu").description.endswith("mine")


def test_products_use_the_primitive_that_an_isa_names(monkeypatch):
    monkeypatch.setenv("GGJIT_ISA", "mine")

    def twice(isa, total, unsigned, signed):
        return Isa.byte_quads(isa, Isa.byte_quads(isa, total, unsigned, signed), unsigned, signed)

    y = gg.linear(gg.input("x", (1, 32)), gg.quantize(VALUES[:, :32], "q4_1"))
    for members, passes in (({}, True), ({"byte_quads": twice}, False)):
        with register_isa(isa_with(rank=-1, lanes=4, integer_dot="byte_quads", **members)):
            got = gg.compile(y)(x=VALUES[:1, :32])
        assert (error(got, VALUES[:1, :32] @ y.inputs[1].numpy().T) < 1e-4) == passes


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"name": "avx2"}, "is taken"),
        ({"lanes": 5}, "lanes must be"),
        ({"features": "avx2"}, "a tuple of strings"),
        ({"int_tile": (9, 2)}, "1 to 8 rows"),
        ({"integer_dot": "magic"}, "integer_dot must be"),
        ({"word_pairs": lambda isa, a, b: a.bitcast(I16)}, "must give <8 × i32>"),
        ({"word_pairs": lambda isa, a, b: a.to(I32).nothing}, r"test_custom_formats.py:\d+: AttributeError"),
    ],
)
def test_a_bad_isa_is_refused(members, message):
    with pytest.raises(gg.Error, match=message):
        register_isa(isa_with(**members))
