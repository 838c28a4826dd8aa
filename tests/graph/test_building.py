"""What happens at the line that builds an op: dtypes, and errors."""

import copy
import pickle

import gguf
import ml_dtypes
import numpy as np
import pytest

import ggjit as gg

T = gg.Dim("T", max=8)


def of(dtype="float32", *shape):
    return gg.input(dtype, shape, dtype)


def floats(*shape):
    return of("float32", *shape)


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (lambda: of("float16") + 1.5, "float16"),
        (lambda: of("float16") + of("bfloat16"), "float32"),
        (lambda: of("float16") + of("int64"), "float16"),
        (lambda: of("float32") + of("float64"), "float64"),
        (lambda: of("float32") + np.ones(3), "float32"),
        (lambda: np.ones(3) * of("float16"), "float32"),
        (lambda: np.float64(2) * of("float16"), "float16"),
        (lambda: of("int32") + 1, "int32"),
        (lambda: of("int32") * T, "int32"),
        (lambda: of("int32") + 0.5, "float32"),
        (lambda: of("int32") / of("int32"), "float32"),
        (lambda: of("int32") + of("int64"), "int64"),
        (lambda: of("bool") + 1, "int64"),
        (lambda: of("int32") < 2, "bool"),
        (lambda: gg.exp(of("int32")), "float32"),
        (lambda: gg.sum(of("bool", 3)), "int64"),
        (lambda: gg.quantize(np.ones(32), "q8_0") * of("float16"), "float32"),
        (lambda: gg.constant(np.ones(2, np.uint8)), "uint8"),
        (lambda: gg.constant(np.ones(2), np.float64), "float64"),
    ],
)
def test_promotion_table(build, dtype):
    assert build().dtype == dtype


def test_a_dtype_equals_its_name_and_numpys():
    dtype = of("bfloat16").dtype
    assert dtype == "bfloat16" == str(dtype) and dtype == ml_dtypes.bfloat16 and dtype != np.float16
    assert np.zeros(1, floats().dtype).dtype == np.float32


CACHE = gg.state((2, 8, 4))
BAD_BUILDS = [
    (
        lambda: floats(3, 64) @ floats(32, 8),
        ValueError,
        r"matmul: \(3, 64\) @ \(32, 8\): the inner sizes 64 and 32 differ",
    ),
    (lambda: floats(2, 3, 4) @ floats(5, 4, 3), ValueError, r"\(2, 3, 4\) @ \(5, 4, 3\)"),
    (lambda: floats(3, 4) + floats(5), ValueError, r"add: \(3, 4\) and \(5,\)"),
    (lambda: floats(T) * floats(8), ValueError, "the sizes T and 8 differ"),
    (lambda: gg.linear(floats(3, 4), floats(5, 6)), ValueError, r"x \(3, 4\) and weight \(5, 6\)"),
    (lambda: gg.linear(floats(3, 4), floats(5, 4), floats(4)), ValueError, "bias"),
    (lambda: gg.sum(floats(3), axis=1), ValueError, r"axis 1 is out of range for shape \(3,\)"),
    (lambda: gg.sum(floats(3, 3), axis=(0, -2)), ValueError, "repeat"),
    (lambda: gg.max(floats(3, 0), axis=1), ValueError, "no elements"),
    (lambda: floats(T, 3).reshape(-1, 2), ValueError, "reshape"),
    (lambda: floats(6).reshape(4), ValueError, "the counts 6 and 4 differ"),
    (lambda: floats(6).reshape(-1, -1), ValueError, "negative"),
    (lambda: gg.permute_dims(floats(2, 3), (0,)), ValueError, "not an order"),
    (lambda: gg.concat([floats(2, 3), floats(2, 4)]), ValueError, r"\(2, 3\) and \(2, 4\)"),
    (lambda: floats(3)[3], IndexError, "index 3 is out of range"),
    (lambda: floats(T)[8], IndexError, "index 8 is out of range"),
    (lambda: floats(3)[0, 0], IndexError, "too many"),
    (lambda: floats(3)[[0, 3]], IndexError, "index 3 is out of range"),
    (lambda: floats(3)[::0], ValueError, "step"),
    (lambda: gg.concat(floats(2**33, 2)), ValueError, "a sequence of tensors, not a Tensor"),
    (lambda: gg.zeros(of("int32", 2**33)), ValueError, "a shape holds integers"),
    (lambda: gg.max_pool2d(floats(1, 4, 4), of("int32", 2**33)), ValueError, "kernel_size=<input"),
    (lambda: gg.attention(*[floats(2, 4)] * 3, scale=np.inf), ValueError, "the scale must be finite"),
    (lambda: gg.take(floats(3, 4), [1]), ValueError, "say which, with axis="),
    (lambda: gg.take(floats(3), floats(2)), TypeError, "must be integers"),
    (lambda: gg.where(floats(3), 1, 2), TypeError, "must be bool"),
    (lambda: -of("bool"), TypeError, "negative: takes int or float"),
    (lambda: of("int32") + 2**40, TypeError, "does not fit in int32"),
    (lambda: of("float16") * 1e5, TypeError, "100000.0 does not fit in float16"),
    (lambda: of("float16") / (T * 10_000), TypeError, "80000 does not fit in float16"),
    (lambda: gg.layer_norm(floats(2, 4), (4,), np.ones(4), np.ones(4)), ValueError, "takes no shape"),
    (lambda: gg.attention(*[CACHE.astype("float16")] * 3, causal=True), ValueError, "over a state needs positions"),
    (lambda: gg.concat(3), ValueError, "a sequence of tensors"),
    (lambda: gg.compile(floats(3) + 1)(np.ones(3)), ValueError, "inputs by name"),
    (lambda: gg.compile(gg.Graph(floats(3)), updates=None), ValueError, "updates must be tensors"),
    (lambda: gg.compile(floats(3), devices=3.5), RuntimeError, "no device 3.5"),
    (lambda: floats(3) + "1", TypeError, "expected numbers"),
    (lambda: floats(3).astype("float8"), TypeError, "unknown dtype 'float8'"),
    (lambda: floats(32).astype("q4_0"), TypeError, "only constants"),
    (lambda: gg.input("x", (2.5,)), ValueError, "integers and Dims"),
    (lambda: gg.input("x", (T - 1,)), ValueError, "can be negative"),
    (lambda: gg.state((T,)), ValueError, "cannot hold a Dim"),
    (lambda: gg.constant([[1], [2, 3]]), TypeError, "cannot read"),
    (lambda: gg.quantize(np.ones((2, 33)), "q4_0"), ValueError, "multiple of 32"),
    (lambda: gg.quantize(np.full(32, np.nan), "q8_0"), ValueError, "do not fit"),
    (lambda: gg.quantize(np.full(32, 1e9), "q4_0"), ValueError, "do not fit"),
    (lambda: gg.from_blocks(bytes(17), "q4_0", (32,)), ValueError, "takes 18 bytes, not 17"),
    (lambda: gg.rms_norm(floats(2, 4), floats(5)), ValueError, "weight"),
    (lambda: gg.rope(floats(2, 3, 5)), ValueError, "even"),
    (lambda: gg.rope(floats(2, 3, 4), of("int32", 5)), ValueError, "positions"),
    (lambda: gg.attention(floats(3, 1, 4), CACHE, CACHE), ValueError, "3 query heads do not divide among 2"),
    (lambda: gg.attention(floats(2, 1, 4), CACHE, CACHE, causal=True), ValueError, "needs positions"),
    (lambda: gg.attention(floats(2, 1, 4), CACHE, CACHE, mask=of("int32", 1, 8)), TypeError, "not int32"),
    (lambda: gg.attention(floats(2, 1, 4), CACHE, CACHE, window=2), ValueError, "needs causal"),
    (lambda: gg.set_rows(floats(3, 4), [0], floats(1, 4)), ValueError, "neither a state"),
    (lambda: gg.set_rows(CACHE, [0], floats(2, 2, 4)), ValueError, "cannot be broadcast"),
    (lambda: gg.assign(gg.state((2,), "int32"), floats(2)), TypeError, "cannot store float32"),
    (lambda: bool(floats() > 0), ValueError, "no value while the graph is built"),
    (lambda: gg.stack([np.ones((2, 3)), np.ones((3, 3))]), ValueError, r"stack: the shapes \(2, 3\) and \(3, 3\)"),
    (lambda: gg.sum(floats(3), dtype="q4_0"), TypeError, "sum: .*q4_0"),
    (lambda: (floats(3) + 1).numpy(), ValueError, "depends on the inputs"),
    (lambda: gg.Graph([floats(3), floats(4)]), ValueError, "two different inputs have one name"),
    (lambda: gg.Graph(np.ones(3)), ValueError, "must be tensors"),
]


@pytest.mark.parametrize(("build", "builtin", "message"), BAD_BUILDS, ids=[row[2] for row in BAD_BUILDS])
def test_a_bad_build_raises_a_clear_error_at_once(build, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        build()
    assert isinstance(caught.value, gg.Error)


def test_a_constant_is_a_snapshot():
    array = np.ones(3, np.float32)
    tensor = gg.constant(array)
    array[:] = 7
    tensor.numpy()[:] = 8
    assert tensor.numpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", ["q8_0", "q4_0"])
def test_quantised_constants_hold_ggufs_blocks(dtype):
    kind = gguf.GGMLQuantizationType[dtype.upper()]
    values = np.random.default_rng(0).standard_normal((3, 64), np.float32)
    values[0], values[1, :32] = 0, 1e-20
    blocks = gguf.quants.quantize(values, kind)
    want = gguf.quants.dequantize(blocks, kind)
    np.testing.assert_array_equal(gg.quantize(values, dtype).numpy(), want)
    np.testing.assert_array_equal(gg.from_blocks(blocks, dtype, (3, 64)).numpy(), want)


@pytest.mark.parametrize("dtype", ["bfloat16", "q4_0"])
def test_a_constant_survives_pickling(dtype):
    weights = gg.constant(np.arange(64.0).reshape(2, 32), dtype).named("w")
    for copied in (pickle.loads(pickle.dumps(weights)), copy.deepcopy(weights)):
        assert repr(copied) == repr(weights) and np.array_equal(copied.numpy(), weights.numpy())


def test_pickling_any_other_tensor_is_a_clear_error():
    x = gg.input("x", (2,))
    for value in (x, x + 1, gg.state((2,)), gg.Graph(x)):
        with pytest.raises(gg.ArgumentError, match="is not a constant, so it cannot be pickled"):
            pickle.dumps(value)


def test_a_layout_and_a_size_have_values_at_live_sizes():
    rows = gg.Dim("rows", max=9)
    view = gg.input("x", (3, rows))[1:, ::-1]
    assert view.layout.at({"rows": 4}) == ((2, 4), (4, -1), 7) and (2 * rows + 1).at({"rows": 4}) == 9
    with pytest.raises(gg.ShapeError, match="no size is given for Dim 'rows'"):
        view.layout.at({})


@pytest.mark.parametrize("shape", [(None, 2), (-1, 2), ("batch", 2)])
def test_another_librarys_spelling_of_a_changing_size_points_to_dim(shape):
    with pytest.raises(gg.ShapeError, match=r'Dim\("batch", max=64\)'):
        gg.input("x", shape)


@pytest.mark.full
def test_pytorchs_parameters_bfloat16_and_dtypes_are_taken():
    import torch

    for dtype in (torch.float32, torch.bfloat16):
        weights = gg.constant(torch.nn.Parameter(torch.tensor([1.5, -3], dtype=dtype)))
        assert weights.dtype == dtype and weights.numpy().tolist() == [1.5, -3]


def test_every_public_function_can_be_sent_to_another_process():
    values = [value for name in gg.__all__ if callable(value := getattr(gg, name))]
    assert all(pickle.loads(pickle.dumps(value)) is value for value in values)
