"""A graph gives what it spells, whatever its constants and values, although it is fused."""

from math import inf, nan

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import ggjit as gg
from tests.onnx.writing import model, normal, ops_of

LOWEST = float(np.finfo(np.float32).min)
MASKINGS = {
    "where": "s = Where(seen, qk, c)",
    "masked_fill": "hidden = Not(seen)  s = Where(hidden, c, qk)",
    "added": "bias = Where(seen, zero, c)  s = Add(qk, bias)",
}
USUAL_MASKS = [("where", LOWEST), ("where", -inf), ("added", -1e9)]


def with_constants(text, dtype=np.float32, **constants):
    proto = model(text)
    for name, value in constants.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, dtype), name))
    return proto


def attention(scores, c, weights="Identity(p)", element="float"):
    text = f"""g ({element}[2, T, 8] q, {element}[2, 5, 8] k, {element}[2, 5, 8] v, bool[T, 5] seen)
        => ({element}[2, T, 8] y) {{ kt = Transpose<perm = [0, 2, 1]>(k)  qk = MatMul(q, kt)  {scores}
        p = Softmax(s)  nan = IsNaN(p)  weights = {weights}  y = MatMul(weights, v) }}"""
    return with_constants(text, np.float32 if element == "float" else element, c=c, zero=0)


def feeds(blind_row, dtype=np.float32):
    """Each has one awkward value, in the hidden key 1 or the visible key 2. Few and many queries take other paths."""
    for tokens in (2, 40):
        seen = np.tile([True, False, True, True, False], (tokens, 1))
        seen[0] &= not blind_row
        for name, key in (("k", 1), ("k", 2), ("v", 1), ("v", 2)):
            for value in (1, nan, inf, 6e4, 1e33) if name == "k" else (nan, inf):
                feed = {"q": normal(2, tokens, 8), "k": normal(2, 5, 8), "v": normal(2, 5, 8)}
                feed[name][0, key, 3] = value
                with np.errstate(over="ignore"):
                    yield {name: array.astype(dtype) for name, array in feed.items()} | {"seen": seen}


def compare(proto, device, feeds, dims=None, tolerance=1e-4):
    graph = gg.load_onnx(proto, dims)
    plan, oracle = gg.compile(graph, devices=[device]), ReferenceEvaluator(proto)
    for feed in feeds:
        with np.errstate(all="ignore"):
            [want] = oracle.run(None, feed)
        np.testing.assert_allclose(plan(**feed)["y"], want, tolerance, tolerance)
    return ops_of(graph)


def check_masking(device, masking, c):
    proto = attention(MASKINGS[masking], c)
    has_blind_row = c != -inf and (masking != "added" or c < -1e8)  # else the row is NaN, or hangs on its roundings
    return compare(proto, device, feeds(has_blind_row), {"T": 40})


@pytest.mark.parametrize("c", [LOWEST, -inf, -1e30, -1e9, -1e4, -5, inf, nan])
@pytest.mark.parametrize("masking", MASKINGS)
def test_masked_attention_gives_what_is_spelled(masking, c):
    ops = check_masking("reference", masking, c)
    assert ("attention" in ops) == (c <= -1e4 or masking == "added")


@pytest.mark.parametrize(("masking", "c"), USUAL_MASKS)
def test_masked_attention_gives_what_is_spelled_on_the_cpu(masking, c):
    assert "attention" in check_masking("cpu", masking, c)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_weights_that_are_nan_are_zeroed_if_the_graph_says_so(device):
    proto = attention(MASKINGS["added"], -inf, weights="Where(nan, zero, p)")
    assert "attention" in compare(proto, device, feeds(blind_row=True), {"T": 40})


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_half_precision_mask_absorbs_small_scores(device):
    proto = attention(MASKINGS["added"], -65504, element="float16")
    feed = {name: normal(2, 5, 8).astype(np.float16) / 2 for name in "qkv"} | {"seen": np.tri(5, k=-1, dtype=bool)}
    assert "attention" in compare(proto, device, [feed], {"T": 5}, 5e-3)


@pytest.mark.parametrize("c", [0, -2, 1e-30, 1e30, inf, nan])
@pytest.mark.parametrize("op", ["Mul", "Div"])
def test_scores_may_have_any_scale(op, c):
    feed = {name: normal(2, 5, 8) for name in "qkv"} | {"seen": np.ones((5, 5), bool)}
    feed["q"][..., 0], feed["k"][:, 0, 0] = 1, 50  # no row of scores is all −inf
    compare(attention(f"s = {op}(qk, c)", c), "reference", [feed], {"T": 5})


@pytest.mark.parametrize("eps", [0, -0.5, -1e9, 1e-45, 1e38, inf, nan])
@pytest.mark.parametrize("centred", ["Identity(x)", "Sub(x, mean)"])
def test_a_norm_may_have_any_epsilon(centred, eps):
    text = f"""g (float[4, 4] x) => (float[4, 4] y) <int64[1] last = {{-1}}> {{
        mean = ReduceMean(x, last)  d = {centred}  squares = Mul(d, d)  variance = ReduceMean(squares, last)
        padded = Add(variance, eps)  spread = Sqrt(padded)  y = Div(d, spread) }}"""
    x = np.float32([[1, -2, 3, 4], [0, 0, 0, 0], [1, nan, 2, 3], [1, inf, 2, 3]])
    compare(with_constants(text, eps=eps), "reference", [{"x": x}])


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(
    "nodes",
    [
        "gate = Sigmoid(x)  y = Mul(x, gate)",
        "a = Div(x, root2)  e = Erf(a)  gate = Add(e, one)  m = Mul(x, gate)  y = Mul(m, half)",
    ],
)
def test_activations_keep_their_values_at_the_ends(nodes, device):
    proto = with_constants(f"g (float[6] x) => (float[6] y) {{ {nodes} }}", root2=2**0.5, one=1, half=0.5)
    assert len(compare(proto, device, [{"x": np.float32([-inf, -1e30, 0, 1e30, inf, nan])}])) == 1


@pytest.mark.parametrize(
    ("nodes", "c", "size"),
    [
        ("a = Mul(z, c)  b = Mul(a, c)  d = Div(b, c)  y = Div(d, c)", 1e-25, 1e30),
        ("a = Mul(z, c)  y = Identity(a)", 1e-44, 1e30),
        ("a = Add(z, c)  y = Sub(a, c)", 1e8, 1),
    ],
)
def test_extreme_constants_after_a_convolution_keep_their_effect(nodes, c, size):
    text = f"g (float[1, 1, 4] x) => (float[1, 1, 4] y) {{ z = Conv(x, w)  {nodes} }}"
    proto, feed = with_constants(text, c=c, w=[[[0.3]]]), {"x": np.float32([[[1, 2, 30, 400]]]) * np.float32(size)}
    got = gg.compile(gg.load_onnx(proto), devices=["reference"])(**feed)["y"]
    np.testing.assert_allclose(got, *ReferenceEvaluator(proto).run(None, feed), 1e-5)
