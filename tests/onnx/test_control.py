"""Control flow, recurrent layers and sizes that depend on data, against ONNX Runtime."""

import numpy as np
import pytest

import ggjit as gg
from tests.onnx.writing import check_with_runtime, model, normal, ops_of, with_weights

pytestmark = pytest.mark.full

NUMBERS = """<int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64[1] first = {0}, int64[1] two = {2},
    int64[1] back = {-1}, float limit = {50.0}, bool yes = {1}>"""
FEEDS = [{"x": 1 + abs(normal(size, 3)), "n": np.array(n)} for size, n in [(4, 2), (6, 0), (3, 1)]]


def graph(nodes):
    return model(f"g (float[T, 3] x, int64 n) => (y) {NUMBERS} {{ {nodes} }}")


def loop(given, outputs, nodes):
    return f"Loop({given}) <body = b (int64 i, bool go, float[?, ?] old) => ({outputs}) {{ {nodes} }}>"


DOUBLING = "new = Add(old, old)  total = ReduceSum<keepdims = 0>(new)  more = Less(total, limit)"
STACKING = "bool more, float[?, ?] new, float total"


@pytest.mark.parametrize(
    ("nodes", "op"),
    [
        (
            "c = Greater(n, zero)  y = If(c) <then_branch = a () => (float[?, ?] p) { p = Exp(x) }, "
            "else_branch = b () => (float[?, ?] q) { q = Neg(x) }>",
            "cond",
        ),
        ("y = " + loop("n, yes, x", "bool more, float[?, ?] new", DOUBLING), "while_loop"),
        ("t = Size(x)  z, y = " + loop("t, yes, x", STACKING, DOUBLING), "while_loop"),
        (
            "t = Size(x)  z, y = "
            + loop(
                "t, yes, x", STACKING, "more = Identity(go)  new = Add(old, x)  total = ReduceMax<keepdims = 0>(new)"
            ),
            "scan",
        ),
        (
            "y = "
            + loop(
                "three, yes, x", "bool more, float[?, ?] new", "more = Identity(go)  new = Concat<axis = 0>(old, x)"
            ),
            "concat",
        ),
        (
            "s = ReduceSum<keepdims = 0>(x, first)  z, y = Scan<num_scan_inputs = 1, scan_input_directions = [1], "
            "scan_output_axes = [1], body = b (float[3] old, float[3] row) => (float[3] new, float[3] out) "
            "{ new = Sub(old, row)  out = Tanh(new) }>(s, x)",
            "scan",
        ),
        ("a = Unsqueeze(n, first)  b = Add(a, two)  y = Slice(x, a, b, first)", "take"),
        ("a = Unsqueeze(n, first)  y = Slice(x, back, a, first, back)", "take"),
        ("m = Neg(n)  a = Unsqueeze(m, first)  y = Slice(x, first, a, first, two)", "take"),
        ("m = Add(n, three)  y = Range(n, m, one)", "add"),
        (
            "parts = SplitToSequence<axis = 1, keepdims = 0>(x)  p = SequenceAt(parts, n)  "
            "rest = SequenceErase(parts)  "
            "all = SequenceInsert(rest, p, one)  y = ConcatFromSequence<axis = 0, new_axis = 1>(all)",
            "concat",
        ),
    ],
)
def test_one_plan_follows_the_data(nodes, op):
    assert op in ops_of(check_with_runtime(graph(nodes), *FEEDS, dims={"T": 6}).graph)


@pytest.mark.parametrize(
    "nodes",
    [
        "r = Range(zero, n, one)  a = Unsqueeze(n, first)  s = Concat<axis = 0>(a, back)  y = Expand(r, a)",
        "a = Unsqueeze(n, first)  s = Concat<axis = 0>(a, two)  y = ConstantOfShape<value = float[1] {3}>(s)",
        "a = Unsqueeze(n, first)  y, i = TopK(x, a)",
        "z, y = "
        + loop("n, yes, x", STACKING, "more = Identity(go)  new = Neg(old)  total = ReduceMax<keepdims = 0>(new)"),
    ],
)
def test_a_size_that_is_computed_from_values_needs_a_bound_and_keeps_to_it(nodes):
    with pytest.raises(gg.FormatError, match=r"needs a bound, as in dims=\{'computed'"):
        gg.load_onnx(graph(nodes), {"T": 6})
    plan = check_with_runtime(graph(nodes), FEEDS[0], FEEDS[2], dims={"T": 6, "computed": 2})
    with pytest.raises(gg.ShapeError, match=r"computed a size of 3, but dims\['computed'\] allows 0 to 2"):
        plan(x=FEEDS[0]["x"], n=3)


@pytest.mark.parametrize(
    ("op", "gates", "inputs", "attributes"),
    [
        ("RNN", 1, "", 'activations = ["LeakyRelu", "Softsign"], activation_alpha = [0.3]'),
        ("GRU", 3, ", b, lengths, h", "linear_before_reset = 1"),
        ("GRU", 3, ", b", "clip = 0.7"),
        ("LSTM", 4, ", b, lengths, h, h, p", "clip = 2.0"),
        ("LSTM", 4, ", b", "input_forget = 1"),
    ],
)
def test_a_recurrent_layer_in_both_directions(op, gates, inputs, attributes):
    proto = model(f"""g (float[T, 2, 3] x, int32[2] lengths) => (y, last) {{
        y, last = {op}<hidden_size = 5, direction = "bidirectional", {attributes}>(x, w, r{inputs}) }}""")
    shapes = {"w": (5 * gates, 3), "r": (5 * gates, 5), "b": (10 * gates,), "h": (2, 5), "p": (15,)}
    with_weights(proto, **{name: normal(2, *shape) / 2 for name, shape in shapes.items()})
    feeds = [{"x": normal(size, 2, 3), "lengths": np.array([size, 1], np.int32)} for size in (1, 6)]
    check_with_runtime(proto, *feeds, dims={"T": 6}, devices=["cpu" if "p" in inputs else "reference"], bound=1e-9)


def test_each_call_draws_new_numbers_and_a_seed_repeats_them():
    def draws(attributes):
        proto = model(f"g (float[4000] x) => (y) {{ y = RandomNormalLike<mean = 3.0, scale = 2.0{attributes}>(x) }}")
        plan = gg.compile(gg.load_onnx(proto), devices=["reference"])
        return np.array([plan(x=np.zeros(4000))["y"] for _ in range(2)])

    seeded = draws(", seed = 1.0")
    np.testing.assert_allclose([seeded.mean(), seeded.std(), np.corrcoef(seeded)[0, 1]], [3, 2, 0], atol=0.08)
    assert (seeded == draws(", seed = 1.0")).all()
    assert (draws("") != draws("")).mean() > 0.99
