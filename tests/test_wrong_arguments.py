"""Whatever is passed to a public function, it answers with a result or with one of our errors."""

import inspect

import numpy as np
import pytest
from onnx import parser

import ggjit as gg
from ggjit.testing import SimulatedDevice, check_device, compare_devices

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
    "f": lambda *given: X.sum(),
    "fill_value": 1,
    "graph_or_plan": PLAN,
    "indices": gg.input("indices", (4,), "int32"),
    "from_": "int32",
    "inputs": {"x": np.ones((2, 4, 4))},
    "kernel_size": 2,
    "kind": "numeric",
    "max": 3,
    "n_rows": 2,
    "name": "name",
    "num": 3,
    "output_size": 2,
    "repeats": 2,
    "repetitions": (2, 1),
    "shape": (2, 4, 4),
    "shift": 1,
    "sizes": {},
    "start": 3,
    "state": STATE,
    "tensors": [X],
    "to": "int64",
    "values": 1,
    "weight": gg.input("weight", (4, 4)),
}
"""By the name of a parameter that has no default; any other gets `X`."""
RIGHT_FOR = {
    "cond": {"pred": True, "true_fun": lambda: X, "false_fun": lambda: X},
    "conv1d": {"weight": gg.input("weight", (3, 4, 2))},
    "conv2d": {"x": IMAGE, "weight": gg.input("weight", (3, 2, 2, 2))},
    "conv3d": {"x": IMAGE[None], "weight": gg.input("weight", (3, 1, 2, 2, 2))},
    "conv_transpose1d": {"weight": gg.input("weight", (4, 3, 2))},
    "conv_transpose2d": {"x": IMAGE, "weight": gg.input("weight", (2, 3, 2, 2))},
    "cumulative_prod": {"x": X[0, 0]},
    "cumulative_sum": {"x": X[0, 0]},
    "expert_linear": {"weight": gg.input("weight", (3, 5, 4)), "experts": gg.input("experts", (4,), "int32")},
    "from_blocks": {"raw": bytes(34), "dtype": "q8_0", "shape": (32,)},
    "linspace": {"stop": 4},
    "moveaxis": {"source": 0, "destination": 1},
    "quantize": {"dtype": "q8_0"},
    "save": {"path": "graph.ggjit"},
    "scan": {"f": lambda carry, x: (carry, x)},
    "searchsorted": {"x1": X[0, 0]},
    "take_along_axis": {"indices": X.astype("int32")},
    "top_k": {"k": 2},
    "while_loop": {"cond_fun": lambda x: False, "body_fun": lambda x: x},
}

LASTING = {"custom_op", "register_backend", "register_format", "register_kernel"}  # they would outlive the test
FUNCTIONS = [getattr(gg, name) for name in gg.__all__ if name not in LASTING]
FUNCTIONS = [function for function in FUNCTIONS if inspect.isfunction(function)]
FUNCTIONS += [gg.Dim, gg.Graph, SimulatedDevice, PLAN.variant, PLAN.explain, PLAN.profile, STATE.set, X.__getitem__]
FUNCTIONS += [gg.copy(X).__setitem__]


def usual_arguments(function):
    right = RIGHT | RIGHT_FOR.get(function.__name__, {})
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    return {each.name: right.get(each.name, X) if each.default is each.empty else each.default for each in named}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_wrong_argument_raises_no_builtin_error(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signature, usual = inspect.signature(function), usual_arguments(function)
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


IDENTITY = parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) {y = Identity(x)}'
)
FREE_TEXT = {"attrs", "backend", "name", "path", "revision", "title"}
PINS = {"arange", "asarray", "astype", "empty", "eye", "from_dlpack", "full", "linspace", "ones", "zeros"}
"""Their `device` is a name that is looked up among a plan's devices."""
NEEDS = {
    "check_device": {"ops": ["fwht"]},
    "custom_op": {"shape": lambda x: x, "function": lambda x, out: None},
    "interpolate": {"size": 2, "x": IMAGE},
    "load_onnx": {"path_or_proto": IDENTITY},
    "register_kernel": {"ops": gg.exp, "function": lambda x, out: None},
}
WITH_OPTIONS = [*FUNCTIONS, gg.custom_op, gg.register_kernel, check_device, compare_devices]
WITH_OPTIONS += [SimulatedDevice("gpu").fail, RIGHT["buffer_type"].alloc_buffer(4).get]
OPTIONS = [
    (function, name)
    for function in WITH_OPTIONS
    for name, parameter in inspect.signature(function).parameters.items()
    if parameter.default is not parameter.empty and name not in FREE_TEXT
    if not (name == "device" and function.__name__.removesuffix("_like") in PINS)
]


@pytest.mark.parametrize(("function", "option"), OPTIONS, ids=lambda value: getattr(value, "__name__", value))
def test_an_option_refuses_a_word_that_it_does_not_know(function, option):
    signature, usual = inspect.signature(function), usual_arguments(function)
    call = inspect.BoundArguments(signature, usual | NEEDS.get(function.__name__, {}) | {option: "banana"})
    with pytest.raises((gg.Error, gg.GgjitWarning), match=r"banana|expected numbers|not str|'b'"):
        function(*call.args, **call.kwargs)


def test_an_op_or_a_kernel_refuses_a_name_that_is_no_text():
    with pytest.raises(gg.ArgumentError, match="name must be a string, not 3"):
        gg.custom_op(lambda x: x, name=3)
    for option in ("name", "attrs"):
        with pytest.raises(gg.ArgumentError, match=f"{option} must be .*, not 3"):
            gg.register_kernel(gg.exp, **{option: 3})
