"""Precision is dropped only where the user asks for that, and a mask never is."""

import numpy as np
import pytest

import ggjit as gg

BIG = np.array([[1.7e9 + 1, 0.1]])
FILTER = np.full((1, 1, 2), 1 / 3)
OPS = {
    "add": lambda x: x + BIG,
    "reflected": lambda x: BIG - x,
    "list": lambda x: x * BIG.tolist(),
    "where": lambda x: gg.where(x > 1, x, BIG),
    "clip": lambda x: gg.clip(x, 0.1, BIG),
    "concat": lambda x: gg.concat([x, BIG]),
    "matmul": lambda x: x @ BIG.T,
    "linear": lambda x: gg.linear(x, BIG, [0.1]),
    "rms_norm": lambda x: gg.rms_norm(x, BIG[0]),
    "layer_norm": lambda x: gg.layer_norm(x, bias=BIG[0]),
    "attention": lambda x: gg.attention(x, BIG, BIG, mask=np.zeros((1, 1))),
    "conv1d": lambda x: gg.conv1d(x, FILTER, [0.1]),
}


def computed(tensor, **inputs):
    return gg.compile(tensor, devices=["reference"])(**inputs)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_bare_array_takes_the_float_type_of_the_tensor_beside_it(op, dtype):
    nodes = gg.Graph(OPS[op](gg.input("x", (1, 2), dtype))).nodes
    assert {node.dtype.name for node in nodes if node.dtype.kind == "float"} == {dtype}


@pytest.mark.parametrize(
    ("build", "want"),
    [
        (lambda: gg.constant(BIG), BIG),
        (lambda: gg.constant([BIG[0]]), BIG),
        (lambda: gg.constant(BIG[0, 0]), BIG[0, 0]),
        (lambda: gg.full((1,), BIG[0, 0]), BIG[0, :1]),
        (lambda: gg.astype(BIG, "float64"), BIG),
        (lambda: gg.astype(BIG.tolist(), "float64"), BIG),
        (lambda: gg.astype(BIG.tolist(), "int64"), BIG.astype(np.int64)),
        (lambda: gg.sum(BIG.tolist(), dtype="float64"), BIG.sum()),
        (lambda: gg.cumsum(BIG[0].tolist(), dtype="float64"), BIG.cumsum()),
        (lambda: gg.zeros((1, 2), dtype="float64") + BIG, BIG),
        (lambda: gg.ones((1, 2), dtype="int32") * BIG, BIG),
        (lambda: gg.subtract(BIG, [0.1]), BIG - 0.1),
        (lambda: gg.sqrt(BIG), np.sqrt(BIG)),
        (lambda: gg.take(BIG, [0], axis=0), BIG),
    ],
)
def test_float64_values_keep_every_bit(build, want):
    got = computed(build())
    assert got.dtype == want.dtype and got.tolist() == want.tolist()


def test_pythons_floats_and_a_dtype_of_none_give_the_default_float():
    made = [gg.constant(0.5), gg.constant([[0.5]]), gg.full((1,), 0.5, dtype=None), gg.arange(0.5, dtype=None)]
    made += [gg.zeros(3, dtype=None), gg.ones(3, dtype=None), gg.input("x", (), None), gg.state((), None)]
    assert {tensor.dtype.name for tensor in made} == {"float32"}


X = gg.input("x", (2,))
MASKED = np.ma.array([1, 2], np.float32, mask=[False, True])


@pytest.mark.parametrize(
    "use",
    [
        gg.constant,
        gg.exp,
        gg.jit(gg.exp),
        gg.state((2,)).set,
        lambda masked: gg.constant([[masked]]),
        lambda masked: gg.constant([1.0, masked[1]]),
        lambda masked: gg.jit(lambda pair: pair["a"])({"a": masked}),
        lambda masked: gg.jit(lambda x: x + masked)(np.ones(2)),
        lambda masked: X + masked,
        lambda masked: masked * X,
        lambda masked: gg.astype(masked, "int32"),
        lambda masked: gg.take(X, masked.astype(int)),
        lambda masked: gg.assign(gg.state((2,)), masked),
        lambda masked: gg.quantize(masked.repeat(16), "q8_0"),
        lambda masked: gg.from_blocks(masked, "float32", (2,)),
        lambda masked: computed(X + 1, x=masked),
    ],
)
def test_a_masked_array_is_refused(use):
    with pytest.raises(gg.DTypeError, match=r"masked array.*filled"):
        use(MASKED)


@pytest.mark.filterwarnings("error")
def test_asking_for_a_float64_value_draws_no_warning():
    assert (gg.arange(1.7e9, 1.7e9 + 2, dtype="float64") - 1.7e9).numpy().tolist() == [0, 1]
