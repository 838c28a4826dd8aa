"""Ops in the forms that they have in opsets 7 to 10, against ONNX Runtime."""

import numpy as np
import pytest

import ggjit as gg
from tests.onnx.writing import model, normal

pytestmark = pytest.mark.full
ALL = (7, 8, 9, 10)


def floats(name, *values, shape=None):
    return f"{name} = Constant<value = float[{shape or len(values)}] {{{', '.join(map(str, values))}}}>()"


def ints(name, *values):
    return f"{name} = Constant<value = int64[{len(values)}] {{{', '.join(map(str, values))}}}>()"


CHANNELS, PIXELS = floats("c", 1, 2, 3, 4), floats("c", *range(1, 121), shape="4, 5, 6")
WEIGHT = floats("w", *range(16), shape="1, 4, 2, 2")
CASES = [
    (ALL, "y = Clip<min = -0.5, max = 0.7>(x)"),
    (ALL, "y = Clip<max = 0.1>(x)"),
    (ALL, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, -1], value = 1.5>(x)"),
    (ALL, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect">(x)'),
    (ALL, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "edge">(x)'),
    (ALL, "h = Cast<to = 10>(x)  p = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1]>(h)  s = Floor(p)  y = Cast<to = 1>(s)"),
    (ALL, "y, mask = Dropout<ratio = 0.3>(x)"),
    (ALL, "y = Softmax<axis = 2>(x)"),
    (ALL, "y = LogSoftmax(x)"),
    (ALL, "y = ReduceMean<axes = [2, 3], keepdims = 0>(x)"),
    (ALL, "y = ReduceSum<axes = [1]>(x)"),
    (ALL, "i = ArgMax<axis = 1>(x)  y = Cast<to = 1>(i)"),
    (ALL, "u = Unsqueeze<axes = [0, 3]>(x)  y = Squeeze<axes = [0]>(u)"),
    (ALL, "a, y = Split<axis = 1, split = [1, 3]>(x)"),
    (ALL, "f = Flatten(x)  " + floats("c", 2) + "  y = Gemm<transB = 1, beta = 0.5>(f, f, c)"),
    (ALL, "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 1, 1]>(x)"),
    (ALL, "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)"),
    (ALL, f'{WEIGHT}  y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)'),
    (ALL, f"{CHANNELS}  y = BatchNormalization(x, c, c, c, c)"),
    (ALL, f"{CHANNELS}  y = InstanceNormalization(x, c, c)"),
    (ALL, floats("c", 1, 2, 3, 4, shape="4, 1, 1") + "  y = PRelu(x, c)"),
    (ALL, "y = DepthToSpace<blocksize = 2>(x)"),
    (ALL, "a = Elu(x)  b = Selu(a)  c = Softsign(b)  d = HardSigmoid(c)  e = Softplus(d)  y = Sum(a, b, c, d, e)"),
    ((7, 8), f"{PIXELS}  y = BatchNormalization<spatial = 0>(x, c, c, c, c)"),
    ((7, 8), f"{CHANNELS}  y = BatchNormalization<spatial = 1>(x, c, c, c, c)"),
    ((7, 8), "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
    ((7, 8), 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)'),
    ((7, 8, 9), "y = Slice<starts = [1, -4], ends = [1000, -1], axes = [1, 3]>(x)"),
    ((7, 8, 9), "y, i = TopK<k = 2, axis = 2>(x)"),
    ((9,), floats("s", 1, 1, 3, 2.5) + "  y = Upsample(x, s)"),
    ((9,), floats("s", 1, 1, 3, 2.5) + '  y = Upsample<mode = "linear">(x, s)'),
    ((9, 10), "y = Shrink<lambd = 0.3, bias = 0.1>(x)"),
    ((9, 10), "y = MeanVarianceNormalization(x)"),
    ((10,), "y = ThresholdedRelu(x)"),
    ((10,), floats("s", 1, 1, 1.5, 0.75) + "  y = Resize(x, s)"),
    ((10,), floats("s", 1, 1, 0.5, 0.6) + "  y = Resize(x, s)"),
    ((10,), floats("s", 1, 1, 1.5, 0.75) + '  y = Resize<mode = "linear">(x, s)'),
    ((10,), ints("k", 3) + "  y, i = TopK(x, k)"),
    ((10,), f"{ints('a', 1, -1)}  {ints('b', 2, -9)}  {ints('s', 1, -2)}  y = Slice(x, a, b, , s)"),
]


@pytest.mark.parametrize(("opset", "nodes"), [(opset, nodes) for opsets, nodes in CASES for opset in opsets])
def test_an_early_form_gives_what_onnx_runtime_does(opset, nodes):
    import onnxruntime

    proto, feed = model(f"g (float[B, 4, 5, 6] x) => (y) {{ {nodes} }}", opset), {"x": normal(2, 4, 5, 6)}
    [want] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feed)
    got = gg.compile(gg.load_onnx(proto, {"B": 3}), devices=["reference"])(**feed)["y"]
    np.testing.assert_allclose(got, want, 1e-4, 1e-4, strict=True)
