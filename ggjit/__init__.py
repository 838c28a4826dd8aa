"""ggjit builds tensor graphs in Python, and runs them on kernels that it generates for the device.

    x = gg.input("x", (gg.Dim("batch", max=64), 16))
    plan = gg.compile(gg.relu(gg.linear(x, np.ones((4, 16)))))
    y = plan(x=np.ones((3, 16)))

The names in `__all__` here, in `ggjit.models` and in `ggjit.testing` are the public interface. All other
modules are private.
"""

import importlib
from types import ModuleType

from ggjit.backends.backend import Backend
from ggjit.backends.device import Device
from ggjit.backends.event import Event
from ggjit.backends.lookup import find_kernels
from ggjit.backends.mpi import start_mpi
from ggjit.backends.registry import device, devices, register_backend
from ggjit.buffers.bindings import alloc_tensors
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.errors import (
    ArgumentError,
    BoundsError,
    DeviceError,
    DTypeError,
    Error,
    FormatError,
    GgjitWarning,
    GraphError,
    NotFoundError,
    OutOfMemoryError,
    ShapeError,
)
from ggjit.formats import load_onnx, load_weights
from ggjit.frontends.jit import jit
from ggjit.graph.dims import Dim
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import constant, from_blocks, input, quantize
from ggjit.graph.ops.arithmetic import (
    add,
    clip,
    divide,
    floor_divide,
    maximum,
    minimum,
    multiply,
    pow,
    remainder,
    subtract,
)
from ggjit.graph.ops.attention import attention
from ggjit.graph.ops.convolution import conv1d, conv2d, im2col
from ggjit.graph.ops.creation import arange, full, ones, zeros
from ggjit.graph.ops.hadamard import fwht
from ggjit.graph.ops.indexing import concat, stack, take
from ggjit.graph.ops.logarithms import log_softmax
from ggjit.graph.ops.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_or,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    where,
)
from ggjit.graph.ops.matmul import linear, matmul
from ggjit.graph.ops.normalization import layer_norm, rms_norm, softmax
from ggjit.graph.ops.padding import pad
from ggjit.graph.ops.pooling import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, max_pool2d
from ggjit.graph.ops.reductions import all, any, argmax, argmin, max, mean, min, prod, sum
from ggjit.graph.ops.resizing import interpolate
from ggjit.graph.ops.rope import rope
from ggjit.graph.ops.sorting import argsort, cumsum, top_k
from ggjit.graph.ops.unary import (
    abs,
    astype,
    ceil,
    cos,
    erf,
    exp,
    floor,
    gelu,
    log,
    negative,
    relu,
    round,
    rsqrt,
    sigmoid,
    silu,
    sin,
    sqrt,
    tanh,
)
from ggjit.graph.ops.views import broadcast_to, copy, expand_dims, permute_dims, reshape, squeeze
from ggjit.graph.ops.writes import assign, set_rows
from ggjit.graph.scopes import on, scope
from ggjit.graph.state import state
from ggjit.graph.tensor import Tensor
from ggjit.guesses import ADVICE as _ADVICE
from ggjit.kernels.custom import custom_op
from ggjit.kernels.extension import register_kernel
from ggjit.runtime.compiler import compile
from ggjit.runtime.plan import Plan
from ggjit.viz import draw, to_networkx

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Backend",
    "BoundsError",
    "Buffer",
    "BufferType",
    "DTypeError",
    "Device",
    "DeviceError",
    "Dim",
    "Error",
    "Event",
    "FormatError",
    "GgjitWarning",
    "Graph",
    "GraphError",
    "NotFoundError",
    "OutOfMemoryError",
    "Plan",
    "ShapeError",
    "Tensor",
    "abs",
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "add",
    "all",
    "alloc_tensors",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "assign",
    "astype",
    "attention",
    "avg_pool2d",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_or",
    "bitwise_xor",
    "broadcast_to",
    "ceil",
    "clip",
    "compile",
    "concat",
    "constant",
    "conv1d",
    "conv2d",
    "copy",
    "cos",
    "cumsum",
    "custom_op",
    "device",
    "devices",
    "divide",
    "draw",
    "equal",
    "erf",
    "exp",
    "expand_dims",
    "find_kernels",
    "floor",
    "floor_divide",
    "from_blocks",
    "full",
    "fwht",
    "gelu",
    "greater",
    "greater_equal",
    "im2col",
    "input",
    "interpolate",
    "jit",
    "layer_norm",
    "less",
    "less_equal",
    "linear",
    "load_onnx",
    "load_weights",
    "log",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "negative",
    "not_equal",
    "on",
    "ones",
    "pad",
    "permute_dims",
    "pow",
    "prod",
    "quantize",
    "register_backend",
    "register_kernel",
    "relu",
    "remainder",
    "reshape",
    "rms_norm",
    "rope",
    "round",
    "rsqrt",
    "scope",
    "set_rows",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "sqrt",
    "squeeze",
    "stack",
    "start_mpi",
    "state",
    "subtract",
    "sum",
    "take",
    "tanh",
    "to_networkx",
    "top_k",
    "where",
    "zeros",
]


def __getattr__(name: str) -> ModuleType:
    """`gg.models` and `gg.testing` are imported when they are first used."""
    if name in ("models", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    advice = f"; {_ADVICE[name]}" if name in _ADVICE else ""
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")


def __dir__() -> list[str]:
    """Completion offers no private module."""
    return [*__all__, "__version__", "models", "testing"]
