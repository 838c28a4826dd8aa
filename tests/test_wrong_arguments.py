"""Whatever is passed to a public function, it answers with a result or with one of our errors."""

import inspect

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice

X, IMAGE, STATE = gg.input("x", (2, 4, 4)), gg.input("image", (1, 2, 4, 4)), gg.state((2, 4, 4))
PLAN = gg.compile(X + 1, devices=["reference"])
WRONG = [None, "a", b"a", True, 3, -1, 2.5, 1j, 2**70, [None], (1, "a"), [[1], [1, 2]], {"a": 1}, object()]
WRONG += [X, gg.Dim("T", max=4)]

RIGHT = {
    "array": np.ones((2, 32)),
    "arrays": [X],
    "axes": (0, 1, 2),
    "axis": 0,
    "buffer_type": gg.device("reference").buffer_type,
    "condition": X > 0,
    "device": "reference",
    "dtype": "float32",
    "fill_value": 1,
    "graph_or_plan": PLAN,
    "indices": gg.input("indices", (4,), "int32"),
    "inputs": {"x": np.ones((2, 4, 4))},
    "kernel_size": 2,
    "max": 3,
    "name": "name",
    "output_size": 2,
    "shape": (2, 4, 4),
    "sizes": {},
    "start": 3,
    "state": STATE,
    "tensors": [X],
    "weight": gg.input("weight", (4, 4)),
}
"""By the name of a parameter that has no default; any other gets `X`."""
RIGHT_FOR = {
    "conv1d": {"weight": gg.input("weight", (3, 4, 2))},
    "conv2d": {"x": IMAGE, "weight": gg.input("weight", (3, 2, 2, 2))},
    "from_blocks": {"raw": bytes(34), "dtype": "q8_0", "shape": (32,)},
    "quantize": {"dtype": "q8_0"},
    "top_k": {"k": 2},
}

LASTING = {"custom_op", "register_backend", "register_kernel"}  # a call that succeeds would outlive the test
FUNCTIONS = [getattr(gg, name) for name in gg.__all__ if name not in LASTING]
FUNCTIONS = [function for function in FUNCTIONS if inspect.isfunction(function)]
FUNCTIONS += [gg.Dim, gg.Graph, SimulatedDevice, PLAN.variant, PLAN.explain, PLAN.profile, STATE.set, X.__getitem__]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_wrong_argument_raises_no_builtin_error(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signature, right = inspect.signature(function), RIGHT | RIGHT_FOR.get(function.__name__, {})
    named = [each for each in signature.parameters.values() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    usual = {each.name: right.get(each.name, X) if each.default is each.empty else each.default for each in named}
    escaped = []
    for name in usual:
        for wrong in WRONG:
            call = inspect.BoundArguments(signature, usual | {name: wrong})
            try:
                function(*call.args, **call.kwargs)
            except gg.Error:
                pass
            except Exception as error:
                escaped.append(f"{name}={wrong!r}: {error!r}")
    assert not escaped
