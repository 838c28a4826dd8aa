"""What ONNX Runtime's quantiser and optimisers write gives what ONNX Runtime computes from it."""

import numpy as np
import onnx
import pytest

import ggjit as gg
from benchmarks import onnx_models, onnx_zoo
from tests.onnx.writing import check_with_runtime, model, normal, random, with_weights

pytestmark = pytest.mark.full


def network():
    proto = model("""g (float[B, 4, 6, 6] x) => (float[B, 8] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, filters, bias)  r = Relu(a)
        d = Conv<group = 8, strides = [2, 2]>(r, depthwise)
        s = Sigmoid(d)  m = Mul(d, s)  c = Concat<axis = 1>(m, d)  p = GlobalAveragePool(c)  f = Flatten(p)
        h = MatMul(f, first)  l = LeakyRelu(h)  e = Gemm<transB = 1>(l, second, bias)  t = Tanh(e)  y = Add(t, e) }""")
    shapes = {"filters": (8, 4, 3, 3), "bias": (8,), "depthwise": (8, 1, 3, 3), "first": (16, 40), "second": (8, 40)}
    return with_weights(proto, **{name: normal(*shape) / 4 for name, shape in shapes.items()})


def optimised(path, level="ORT_ENABLE_EXTENDED"):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(path.with_name("optimised.onnx")), 3
    onnxruntime.InferenceSession(path, options)
    return path.with_name("optimised.onnx")


def op_types(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize(
    ("form", "signed", "per_channel", "fused"),
    [
        ("dynamic", False, False, {"ConvInteger", "DynamicQuantizeMatMul"}),
        ("QDQ", True, True, {"DequantizeLinear"}),
        ("QDQ", False, False, {"QLinearConv", "QLinearMatMul"}),
        ("QOperator", False, True, {"QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearConcat"}),
    ],
)
def test_an_8_bit_model_multiplies_bytes(form, signed, per_channel, fused, tmp_path):
    from onnxruntime import quantization as q

    source, path, feeds = tmp_path / "float.onnx", tmp_path / "bytes.onnx", [{"x": normal(n, 4, 6, 6)} for n in (1, 9)]
    proto = network()
    del proto.opset_import[1:]
    onnx.save(proto, source)
    dtype = q.QuantType.QInt8 if signed else q.QuantType.QUInt8
    options = {"weight_type": dtype, "per_channel": per_channel, "reduce_range": signed or per_channel}
    if form == "dynamic":
        q.quantize_dynamic(source, path, **options)
    else:
        reader = type("Reader", (), {"get_next": lambda _, left=iter(feeds): next(left, None)})()  # noqa: B008
        q.quantize_static(source, path, reader, q.QuantFormat[form], activation_type=dtype, **options)
    assert fused <= op_types(path) | op_types(optimised(path))
    for each in (path, optimised(path)):
        graph = check_with_runtime(each, *feeds, dims={"B": 9}, bound=1e-4).graph  # a code may round the other way
        kernels = [step.kernel for step in gg.schedule(graph, devices=["cpu"]).steps]
        assert kernels.count("packed_bytes") >= 2


def test_fused_convolutions_load_and_those_for_one_machine_say_what_to_do(tmp_path):
    onnx.save(network(), path := tmp_path / "model.onnx")
    assert {"FusedConv", "QuickGelu"} <= op_types(optimised(path))
    check_with_runtime(optimised(path), {"x": normal(2, 4, 6, 6)}, dims={"B": 2})
    proto = model("g (float[1, 8, 2, 2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    with pytest.raises(gg.FormatError, match="ORT_ENABLE_EXTENDED"):
        gg.load_onnx(proto)


def test_minilm_from_the_optimiser_for_transformers(tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(onnx_models.minilm()), "bert", 12, 384, opt_level=0).save_model_to_file(
        path := str(tmp_path / "m.onnx")
    )
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= op_types(path)
    feed = onnx_zoo.ZOO["minilm-int8"].calls["1 × 16 tokens"] | {"attention_mask": 1 * (np.arange(16) < 11)[None]}
    check_with_runtime(path, feed, dims=onnx_models.SENTENCE_DIMS, bound=1e-9)


@pytest.mark.parametrize(
    "node",
    [
        "y = com.microsoft.FastGelu(x, row)",
        "y = com.microsoft.FusedMatMul<transA = 1, alpha = 0.5>(x, x)",
        "t = Transpose<perm = [1, 0, 2]>(x)  y = com.microsoft.FusedMatMul<transB = 1, transBatchA = 1>(t, x)",
        'y = com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2, transB = 1>(w, w, row)',
        "y = SimplifiedLayerNormalization<epsilon = 0.1>(x, row)",
        "n, , , y = com.microsoft.SkipLayerNormalization(x, x, row, row, row)",
        "y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, x, row)",
        "y, lengths2 = com.microsoft.EmbedLayerNormalization(mask, mask, table, table, table, row, row, mask)",
        "y = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, bias, mask)",
        "y = com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [6, 6, 12], scale = 0.2>(x, w, bias, lengths)",
        "y, present = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, bias, , past)",
        "y = com.microsoft.MultiHeadAttention<num_heads = 4>(x, x, x, bias, mask)",
        "q, s, z = DynamicQuantizeLinear(x)  "
        "y = com.microsoft.QAttention<num_heads = 2>(q, codes, bias, s, s, mask, z)",
    ],
)
def test_a_fused_op(node):
    proto = model(f"g (float[2, 5, 8] x, int32[2, 5] mask, int32[2] lengths) => (float[?] y) {{ {node} }}")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    arrays = {
        "row": normal(8),
        "w": normal(8, 24),
        "bias": normal(24),
        "table": normal(5, 8),
        "past": normal(2, 2, 2, 3, 4),
    }
    with_weights(proto, **arrays, codes=random.integers(-60, 60, (8, 24), np.int8))
    lengths = np.array([5, 2], np.int32)
    check_with_runtime(
        proto,
        {"x": normal(2, 5, 8), "mask": (np.arange(5) < lengths[:, None]).astype("i"), "lengths": lengths},
        bound=1e-9,
    )
