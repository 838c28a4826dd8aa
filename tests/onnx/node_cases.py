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
    "ConstantOfShape": [0],
    "CumSum": [1],
    "Dropout": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


def collect():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_constant_shapes(case):
    """The case's model, with its shape and axis inputs as initializers, and the values of its other inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feed = {value.name: as_array(data) for value, data in zip(model.graph.input, case.data_sets[0][0], strict=True)}
    for node in model.graph.node:
        positions = [1] if node.op_type.startswith("Reduce") else SHAPES_AND_AXES.get(node.op_type, [])
        for name in (name for position, name in enumerate(node.input) if position in positions and name in feed):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(feed.pop(name)), name))
    return model, feed


def refusal(case, device):
    """Why the case is refused, or None if it passes. It raises if a result is wrong, or a call fails."""
    model, feed = with_constant_shapes(case)
    try:
        plan = gg.compile(gg.load_onnx(model), devices=[device])
    except (gg.FormatError, gg.DeviceError) as error:
        assert "malformed" not in str(error), f"{case.name}: {error}"
        return str(error)
    for (name, got), want in zip(plan(**feed).items(), map(as_array, case.data_sets[0][1]), strict=True):
        what = f"{case.name}: {name}"
        assert (got.dtype, got.shape) == (want.dtype, want.shape), what
        if got.dtype.kind in "iub":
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
