"""Runs the node cases that come with ONNX. `python -m tests.onnx.node_cases [DEVICE]` prints what became of each."""

import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper

import ggjit as gg

SHAPES_AND_AXES = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Dropout": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "MaxUnpool": [2],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "STFT": [1, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unpack": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


def collect():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    plain = {case.name: case.model.graph for case in cases}
    for case in cases:  # an expanded case has the inputs of the plain one
        graph = plain.get(case.name.partition("_expanded")[0], case.model.graph)
        case.shapes_and_axes = {
            node.input[position]
            for node in graph.node
            for position in ([1] if node.op_type.startswith("Reduce") else SHAPES_AND_AXES.get(node.op_type, []))
            if position < len(node.input)
        }
    return cases


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_constant_shapes(case):
    """The case's model, with its shape and axis inputs as initializers, and the values of its other inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feed = {value.name: as_array(data) for value, data in zip(model.graph.input, case.data_sets[0][0], strict=True)}
    for name in case.shapes_and_axes.intersection(feed):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(feed.pop(name)), name))
    return model, feed


def refusal(case, device):
    """Why the case is refused, or None if it passes. It raises if a result is wrong, or a call fails."""
    model, feed = with_constant_shapes(case)
    try:
        with warnings.catch_warnings(action="ignore", category=gg.GgjitWarning):  # few cases need the bound
            graph = gg.load_onnx(model, {"computed": 64})
        plan = gg.compile(graph, devices=[device, "blas"] if "dft" in case.name or "det_" in case.name else [device])
    except (gg.FormatError, gg.DeviceError) as error:
        assert "malformed" not in str(error), f"{case.name}: {error}"
        return str(error)
    for (name, got), want in zip(plan(**feed).items(), map(as_array, case.data_sets[0][1]), strict=True):
        what = f"{case.name}: {name}"
        assert (got.dtype, got.shape) == (want.dtype, want.shape), what
        if "bernoulli" in case.name:  # its expected values are one draw from NumPy's generator
            assert set(got.flat) <= {0, 1}, what
        elif got.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want, what)
        else:
            rtol = 2**-6 if got.dtype.name == "bfloat16" else case.rtol  # as in ONNX's own runner
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, case.atol, err_msg=what)
    return None


if __name__ == "__main__":
    outcomes = Counter()
    for each in collect():
        reason = refusal(each, sys.argv[1] if sys.argv[1:] else "cpu")
        outcomes["refused" if reason else "passed"] += 1
        print(each.name, reason or "passed")
    print(dict(outcomes))
