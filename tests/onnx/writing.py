"""Small ONNX models, written in ONNX's text form, and ONNX's own evaluator as their oracle."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import ggjit as gg

random = np.random.default_rng(0)


def model(text, opset=18):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]> {text}'
    )


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def ops_of(graph):
    return [node.op for node in graph.nodes if not (node.is_leaf or node.is_view)]


def check(proto, *feeds, dims=None):
    """Compares one plan with the oracle on each feed, and returns the graph."""
    graph = gg.load_onnx(proto, dims)
    plan = gg.compile(graph, devices=["reference"])
    for feed in feeds:
        wanted = ReferenceEvaluator(proto).run(None, feed)
        for (name, got), want in zip(plan(**feed).items(), wanted, strict=True):
            np.testing.assert_allclose(got, want, 1e-5, 1e-6, err_msg=name, strict=True)
    return graph


def check_with_runtime(proto, *feeds, dims=None, devices=("reference",), bound=1e-10):
    """Compares one plan with ONNX Runtime on each feed, and returns the plan."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = proto.SerializeToString() if isinstance(proto, onnx.ModelProto) else proto
    session = onnxruntime.InferenceSession(source, options)
    plan = gg.compile(gg.load_onnx(proto, dims), devices=devices)
    for feed in feeds:
        for (name, got), want in zip(plan(**feed).items(), session.run(None, feed), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype), name
            assert np.sum((got.astype(float) - want) ** 2) <= bound * np.sum(want.astype(float) ** 2), name
    return plan


def with_weights(proto, **arrays):
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items())
    return proto
