"""Products and attention in bfloat16: on a matrix unit, and with the vector units' dot products."""

import ml_dtypes
import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.dtypes import QUANTIZED, as_dtype
from ggjit.kernels.cpu.isa import all_isas
from ggjit.testing.blocks import random_weights
from ggjit.testing.oracle import error
from tests.kernels.isas import NATIVE, device_for

ROWS = gg.Dim("rows", max=300)


def on(*names):
    return [pytest.param(name, marks=() if name in NATIVE else pytest.mark.full) for name in names]


IN_MATRICES = on(*(name for name, isa in all_isas().items() if isa.matrix_unit))
IN_BFLOAT = [*IN_MATRICES, *on(*(name for name, isa in all_isas().items() if isa.has_bfloat_dot))]


def linear(isa, weights, dtype="float32", **options):
    x = gg.input("x", (ROWS, weights.shape[1]), dtype)
    return gg.compile(gg.linear(x, weights), devices=[device_for(isa)], **options)


@pytest.mark.parametrize("isa", IN_BFLOAT)
@pytest.mark.parametrize("shape", [(211, 1283), (5, 1)])
def test_bfloat16_weights_meet_activations_that_are_rounded_to_nearest(isa, shape):
    random = np.random.default_rng(0)
    w, x = random.standard_normal(shape).astype(ml_dtypes.bfloat16), random.standard_normal((300, shape[1]), "f")
    plan, want = linear(isa, gg.constant(w)), x.astype(w.dtype).astype(float) @ w.astype(float).T
    for rows in (15, 16, 17, 32, 33, 49, 161, 300):
        assert error(plan(x=x[:rows]), want[:rows].astype("f")) < 1e-10
    assert error(plan(x=x[:7]), want[:7].astype("f")) < 1e-4


@pytest.mark.parametrize("isa", IN_BFLOAT)
def test_rounding_neither_makes_nor_loses_an_infinity_or_a_nan(isa):
    w, x = np.eye(2, 40), np.ones((20, 40), "f")
    x[0, 5], x[1, 0] = np.finfo("f").max, -np.inf
    x[2:4, 0] = np.array([0x7FFFFFFF, 0x7F800001], "u4").view("f")
    got = linear(isa, gg.constant(w, "bfloat16"))(x=x)
    np.testing.assert_array_equal(got[:5, 0], [1, -np.inf, np.nan, np.nan, 1])


@pytest.mark.parametrize("isa", IN_MATRICES)
def test_nor_does_the_rounding_of_float16_weights(isa):
    w = np.array([[0x7FFF, 0], [0x7C00, 0], [0x7BFF, 0]], "u2").view("f2")
    got = linear(isa, gg.constant(w))(x=np.ones((20, 2), "f"))
    np.testing.assert_allclose(got[0], [np.nan, np.inf, 65504], rtol=2**-8)


@pytest.mark.full
@pytest.mark.parametrize(
    ("isa", "dtype"),
    [
        (name, dtype.name)
        for name, isa in all_isas().items()
        for dtype in QUANTIZED
        if isa.matrix_unit and (name in NATIVE or dtype.name in ("q4_1", "q6_k", "iq4_xs"))  # emulation compiles slowly
    ],
)
def test_every_format_decodes_to_the_nearest_bfloat16_or_its_neighbour(isa, dtype):
    weights = random_weights((70, 256), as_dtype(dtype), np.random.default_rng(0))
    got, want = linear(isa, weights)(x=np.eye(256, dtype="f")).T, weights.numpy()
    np.testing.assert_allclose(got, want, rtol=0.65 * 2**-7)
    assert abs(np.mean(abs(got)) / np.mean(abs(want)) - 1) < 5e-4


@pytest.mark.parametrize("isa", IN_MATRICES)
def test_a_float16_result_and_exact_precision_are_not_computed_in_bfloat16(isa):
    random = np.random.default_rng(0)
    w, x = random.standard_normal((2, 40, 64)).astype("f2")
    want = x.astype(float) @ w.astype(float).T
    assert error(linear(isa, gg.constant(w), "float16")(x=x), want.astype("f2")) < 1e-8
    assert error(linear(isa, gg.constant(w), precision="exact")(x=x), want.astype("f")) < 1e-10


@pytest.mark.parametrize("isa", IN_MATRICES)
@pytest.mark.parametrize(("dtype", "dim", "value_dim"), [("float16", 64, 64), ("bfloat16", 41, 19)])
def test_attention_on_16_bit_keys_keeps_the_float32_bound_at_large_scores(isa, dtype, dim, value_dim):
    random, keys = np.random.default_rng(0), 3301
    q = 12 * random.standard_normal((3, 101, dim), "f")
    k, v = (random.standard_normal((1, keys, size)).astype(as_dtype(dtype).dtype) for size in (dim, value_dim))
    inputs = gg.input("q", (3, ROWS, dim)), gg.input("k", k.shape, dtype), gg.input("v", v.shape, dtype)
    result = gg.attention(*inputs, positions=gg.input("positions", (ROWS,), "int32"))
    plan = gg.compile(result, devices=[device_for(isa)])
    for tokens, first in ((101, 0), (5, 130), (20, 3270)):
        positions = np.arange(tokens) + first
        scores = q[:, :tokens].astype(float) @ k.astype(float).mT / dim**0.5
        scores[:, np.arange(keys) > positions[:, None]] = -np.inf
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        want = (weights @ v.astype(float) / weights.sum(-1, keepdims=True)).astype("f")
        assert error(plan(q=q[:, :tokens], k=k, v=v, positions=positions), want) < 1e-10
        spoilt_k, spoilt_v = k.copy(), v.copy()
        spoilt_k[:, positions[-1] :], spoilt_v[:, positions[-1] :] = np.nan, np.inf
        got = plan(q=q[:, :tokens], k=spoilt_k, v=spoilt_v, positions=positions)
        assert error(got[:, :-1], want[:, :-1]) < 1e-10 and np.isnan(got[:, -1]).all()
