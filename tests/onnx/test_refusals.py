"""What cannot be computed rightly is refused, all in one error."""

import sys

import numpy as np
import onnx
import pytest

import ggjit as gg
from tests.onnx.writing import model, normal

BRANCHES = """yes = Constant<value = bool {1}>()  y = If(yes)
    <then_branch = t () => (float[?] a) { a = Abs(x) }, else_branch = e () => (float[?] b) { b = Abs(x) }>"""
UNDECIDED = """n = Shape<end = 1>(x)  one = Constant<value_int = 1>()  c = Equal(n, one)  y = If(c)
    <then_branch = t () => (float[?] a) { a = Flatten(x) }, else_branch = e () => (float[?] b) { b = Abs(x) }>"""


def test_ops_attributes_and_dtypes_are_listed_together():
    proto = model("""g (float[1, 1, 2, 2] x, string[2] words, float[n] v) => (float[?] y) <float[4] by = {1, 1, 2, 2}> {
        a = Multinomial(x)  b = Resize<mode = "lanczos", nearest_mode = "up">(a, , by)  c = local.Mystery(b)
        d = Relu<slope = 2>(c)  e = Cast<to = 17>(d)  f = Multinomial(e)  g = Reshape(f, e)
        y = If(g) <then_branch = t () => (float[?] p) { p = MaxRoiPool(g, g) },
                   else_branch = e () => (float[?] q) { q = ImageDecoder(g) }> }""")
    with pytest.raises(gg.FormatError) as caught:
        gg.load_onnx(proto)
    words = [
        "Multinomial ('a' and 1 more)",
        "lanczos",
        "nearest_mode",
        "local.Mystery",
        "slope",
        "string",
        "Reshape ('g'): its shape must be known before a call, but it depends on the values of the input 'x'",
        "MaxRoiPool in If",
        "ImageDecoder in If",
        "float8e4m3fn",
        "'n'",
    ]
    assert [word for word in words if word not in str(caught.value)] == []
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("nodes", "opset", "words"),
    [
        ("y = Reshape(x, shape)", 18, "depends on the values of the input 'shape'"),
        ("y = Add(x, x)", 6, "its form in opset 6"),
        ("y = Gelu(x)", 18, "opset 18 has no such op"),
        ("y = Relu(x)", 999, "opset 999"),
        ("y = Relu(x, x)", 18, "cannot take 2 inputs"),
        ("y = Relu(z)", 18, "no node makes 'z'"),
        ("y = Relu(x)  y = Neg(x)", 18, "'y' is defined twice, by a Relu node and by a Neg node"),
        ("y, y = Split<axis = 1, num_outputs = 2>(x)", 18, "'y' is defined twice"),
        ("x = Constant<value_float = 1.0>()  y = Neg(x)", 18, "'x' is defined twice"),
        ("y = local.Twice(x)", 18, "'b' is defined twice"),
        (f"a = Neg(x)  {BRANCHES}", 18, "'a' is defined twice"),
        ("y = Relu(a)  a = Neg(y)", 18, "cycle"),
        ("y = Relu(y)", 18, "cycle"),
        ("y = Softmax<axis = 1.5>(x)", 18, "wrong type"),
        ("y = Softmax<axis = 7>(x)", 18, "axis 7"),
        ("y = Concat(x, x)", 18, "malformed"),
        ("y = Cast<to = 7>(x)", 18, "declared as float32"),
        ("y = Squeeze(x)", 18, "rank would change"),
        ("p, y = SimplifiedLayerNormalization(x, x)", 18, "output 2 of SimplifiedLayerNormalization"),
        ("y = Squeeze(x)", 18, r"gg.Dim\('n', min=2"),
        (UNDECIDED, 18, r"branches differ.*n == 1 cannot be decided.*gg.Dim\('n', min=2"),
        ("y = local.Again(x)", 18, "nested calls"),
    ],
)
def test_a_fault_is_named(nodes, opset, words):
    endless = '<domain: "local", opset_import: ["local": 1]> Again (a) => (b) { b = local.Again(a) }'
    twice = '<domain: "local", opset_import: ["": 18]> Twice (a) => (b) { b = Neg(a)  b = Abs(a) }'
    proto = model(f"g (float[n, 2, 3] x, int64[2] shape) => (float[?] y) {{ {nodes} }} {endless} {twice}", opset)
    with pytest.raises(gg.FormatError, match=words):
        gg.load_onnx(proto, {"n": 4})


def test_functions_and_decided_branches_are_expanded():
    proto = model("""g (float[n] x, float[1] unused) => (float[n] y, float[n] x) {
        size = Size(x)  none = Constant<value_int = 0>()  has_some = Greater(size, none)
        y = If(has_some) <then_branch = a () => (float[n] leaky) { leaky = local.Leak<slope = 0.5>(x) },
                          else_branch = b () => (float[n] never) { never = Neg(x) }> }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")
    results = gg.compile(gg.load_onnx(proto, {"n": 5}), devices=["reference"])(x=[-2, 3], unused=[0])
    assert {name: array.tolist() for name, array in results.items()} == {"y": [-1, 3], "x": [-2, 3]}


def test_softmax_flattens_before_opset_13():
    x = normal(2, 3, 4)
    graph = gg.load_onnx(model("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }", opset=11))
    got = gg.compile(graph, devices=["reference"])(x=x)["y"]
    np.testing.assert_allclose(got, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True), 1e-5)


def test_integer_division_truncates_even_at_the_ends_of_the_range():
    graph = gg.load_onnx(model("g (int32[6] a, int32[6] b) => (int32[6] y) { y = Div(a, b) }"))
    a, b = [7, -7, 7, -(2**31), 2**31 - 1, 0], [2, 2, -2, 3, -(2**31), -5]
    assert gg.compile(graph, devices=["cpu"])(a=a, b=b)["y"].tolist() == [3, -3, -3, -715827882, 0, 0]


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(("element", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_large_odd_power_keeps_the_sign(element, dtype, device):
    base = [-1, -1, -1, -1, -1, -1, -0.0, -0.0, -2, -0.5, -np.inf, np.nan, 0, -3]
    exponent = [2**24 + 1, 2**24 + 2, 2049, 2**53 + 1, 2**63 - 1, -(2**63), *[2**24 + 1, -(2**24) - 1] * 2, 3, 0, 0, 3]
    want = np.array([-1, 1, -1, -1, -1, 1, -0.0, -np.inf, -np.inf, -np.inf, -np.inf, 1, 1, -27], dtype)
    head, fixed = f"g ({element}[14] x", f"<int64[14] n = {{{', '.join(map(str, exponent))}}}>"
    for text, feed in [
        (f"{head}, int64[14] n) => ({element}[14] y)", {"n": exponent}),
        (f"{head}) => ({element}[14] y) {fixed}", {}),
    ]:
        plan = gg.compile(gg.load_onnx(model(text + " { y = Pow(x, n) }")), devices=[device])
        assert plan(x=np.array(base, dtype), **feed)["y"].tobytes() == want.tobytes()


def test_an_index_past_its_own_axis_does_not_reach_the_next_row():
    proto = model("g (float[2, 3] x, int64[1, 1] i) => (float[1, 1] y) { y = GatherElements<axis = 1>(x, i) }")
    with pytest.raises(gg.BoundsError, match="index 3"):
        gg.compile(gg.load_onnx(proto), devices=["reference"])(x=normal(2, 3), i=[[3]])


def test_damage_anywhere_gives_a_graph_or_a_clear_error():
    whole = model("""g (float[n, 1, 4] x) => (float[?, ?] y) <float[2, 1, 2] w = {1, 2, 3, 4}, int64[2] s = {0, -1}> {
        c = Conv<pads = [1, 0], strides = [2]>(x, w)  r = Reshape(c, s)  y = Elu<alpha = 0.5>(r) }""")
    data, refused = whole.SerializeToString(), 0
    for position in range(len(data)):
        for byte in (0, 3, 0xFF):
            try:
                proto = onnx.ModelProto.FromString(data[:position] + bytes([byte]) + data[position + 1 :])
            except Exception:
                continue
            try:
                gg.load_onnx(proto, {"n": 2})
            except (gg.Error, gg.GgjitWarning):
                refused += 1
    assert refused > 100


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(gg.NotFoundError, match='pip install "onnx'):
        gg.load_onnx("model.onnx")
