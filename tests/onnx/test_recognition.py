"""Spelled-out norms, activations and attention become fused ops, and near misses do not."""

import numpy as np
import pytest

from tests.onnx.writing import check, model, normal, ops_of

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "eps": 1e-3, "zero": 0, "lowest": -3.4028234e38}
NUMBERS |= {
    "root2": 1.4142135,
    "root_half": 0.70710678,
    "near_half": 0.50000006,
    "cubic": 0.044715,
    "scale": 0.7978845608,
}


def ops_after_loading(nodes):
    constants = ", ".join(f"float {name} = {{{float(value)}}}" for name, value in NUMBERS.items())
    inputs = "float[B, 4, 4] x, float[B, 4, 4] k, float[B, 4, 4] v, float[4] w, float[4] b, bool[4] seen"
    proto = model(f"g ({inputs}) => (float[B, 4, 4] y) <{constants}> {{ {nodes} }}", opset=13)
    feed = {name: normal(2, 4, 4) for name in "xkv"} | {name: normal(4) for name in "wb"}
    return ops_of(check(proto, feed | {"seen": np.array([True, False, True, True])}, dims={"B": 3}))


def norm(axis=-1, power="two"):
    return f"""mean = ReduceMean<axes = [{axis}]>(x)  d = Sub(x, mean)  squares = Pow(d, {power})
        variance = ReduceMean<axes = [{axis}]>(squares)  padded = Add(variance, eps)  spread = Sqrt(padded)
        normal = Div(d, spread)  scaled = Mul(w, normal)  y = Add(scaled, b)"""


def attention(scores, axis=-1, weights="Identity(p)"):
    return f"""kt = Transpose<perm = [0, 2, 1]>(k)  qk = MatMul(x, kt)  {scores}
        p = Softmax<axis = {axis}>(s)  nan = IsNaN(p)  weights = {weights}  y = MatMul(weights, v)"""


GELU = "a = Div(x, root2)  e = Erf(a)  gate = Add(e, one)  m = Mul(x, gate)  y = Mul(m, half)"


@pytest.mark.parametrize(
    ("nodes", "ops"),
    [
        (norm(), ["layer_norm"]),
        (
            "s = Mul(x, x)  m = ReduceMean<axes = [2]>(s)  p = Add(eps, m)  r = Sqrt(p)  f = Reciprocal(r)  "
            "n = Mul(x, f)  y = Mul(n, w)",
            ["rms_norm"],
        ),
        (GELU, ["gelu"]),
        ("a = Mul(root_half, x)  e = Erf(a)  gate = Add(one, e)  h = Mul(half, x)  y = Mul(gate, h)", ["gelu"]),
        (
            "c = Pow(x, three)  small = Mul(c, cubic)  sum = Add(x, small)  a = Mul(sum, scale)  t = Tanh(a)  "
            "gate = Add(t, one)  h = Mul(x, half)  y = Mul(h, gate)",
            ["gelu"],
        ),
        ("gate = Sigmoid(x)  y = Mul(x, gate)", ["silu"]),
        (attention("s = Div(qk, two)"), ["attention"]),
        (attention("a = Mul(half, qk)  s = Add(b, a)"), ["attention"]),
        (attention("q = Mul(x, half)  keys = Mul(kt, three)  s = MatMul(q, keys)"), ["attention"]),
        (attention("s = Where(seen, qk, lowest)"), ["attention"]),
        (attention("s = Where(seen, lowest, qk)"), ["bitwise_invert", "attention"]),
    ],
)
def test_a_known_spelling_is_fused(nodes, ops):
    assert ops_after_loading(nodes) == ops


@pytest.mark.parametrize(
    ("nodes", "absent"),
    [
        (norm(axis=1), "layer_norm"),
        (norm(power="zero"), "layer_norm"),
        (norm().replace("Sub(x, mean)", "Sub(k, mean)"), "layer_norm"),
        (GELU.replace("root2", "two"), "gelu"),
        (GELU.replace("Mul(x, gate)", "Mul(k, gate)"), "gelu"),
        (GELU.replace("half", "near_half"), "gelu"),
        (attention("s = Div(qk, two)", axis=1), "attention"),
        (attention("s = Where(seen, qk, one)"), "attention"),
        (attention("a = Add(qk, b)  s = Mul(a, half)"), "attention"),
        (attention("s = Identity(qk)", weights="Where(seen, zero, p)"), "attention"),
    ],
)
def test_a_near_miss_keeps_its_meaning(nodes, absent):
    assert absent not in ops_after_loading(nodes)
