"""Small ONNX models, written in ONNX's text form, and ONNX's own evaluator as their oracle."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import ggjit as gg

random = np.random.default_rng(0)


def model(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')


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
