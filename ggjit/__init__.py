"""ggjit builds tensor graphs in Python, and runs them on kernels that it generates for the device.

    x = gg.input("x", (gg.Dim("batch", max=64), 16))
    plan = gg.compile(gg.relu(gg.linear(x, np.ones((4, 16)))))
    y = plan(x=np.ones((3, 16)))

It is a namespace of the Python Array API standard. The names in `__all__` here, and in `linalg`, `fft`, `random`,
`lowering`, `vector`, `models` and `testing`, are the public interface. All other modules are private.
"""

import importlib
from math import e, inf, nan, pi
from types import ModuleType

from ggjit import fft, linalg, random
from ggjit.backends.backend import Backend
from ggjit.backends.device import Device
from ggjit.backends.event import Event
from ggjit.backends.lookup import find_kernels
from ggjit.backends.mpi import start_mpi
from ggjit.backends.registry import device, devices, register_backend
from ggjit.buffers.bindings import alloc_tensors
from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.calibration import calibrate
from ggjit.errors import (
    ArgumentError,
    BoundsError,
    DeviceError,
    DTypeError,
    Error,
    FormatError,
    GgjitWarning,
    GraphError,
    LinAlgError,
    NotFoundError,
    OutOfMemoryError,
    ShapeError,
)
from ggjit.formats import load, load_onnx, load_weights, save
from ggjit.frontends.control import cond, scan, while_loop
from ggjit.frontends.jit import jit
from ggjit.frontends.transforms import grad, stop_gradient, value_and_grad, vjp, vmap
from ggjit.graph import dtypes as _dtypes
from ggjit.graph.dims import Dim
from ggjit.graph.dispatch import dispatch_functions
from ggjit.graph.dtype_info import can_cast, finfo, iinfo, isdtype, result_type
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import constant, from_blocks, input, placeholder, quantize
from ggjit.graph.methods import API_VERSIONS
from ggjit.graph.ops.arithmetic import (
    add,
    atan2,
    clip,
    copysign,
    divide,
    floor_divide,
    hypot,
    logaddexp,
    maximum,
    minimum,
    multiply,
    nextafter,
    pow,
    remainder,
    subtract,
)
from ggjit.graph.ops.arranging import (
    broadcast_arrays,
    flip,
    matrix_transpose,
    meshgrid,
    moveaxis,
    repeat,
    roll,
    tile,
    tril,
    triu,
    unstack,
)
from ggjit.graph.ops.attention import attention
from ggjit.graph.ops.complexes import conj, imag, real
from ggjit.graph.ops.contractions import einsum, tensordot, vecdot
from ggjit.graph.ops.conversion import asarray, astype, from_dlpack, never_a_view, positive
from ggjit.graph.ops.convolution import conv1d, conv2d, conv3d, im2col
from ggjit.graph.ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from ggjit.graph.ops.experts import expert_linear
from ggjit.graph.ops.hadamard import fwht
from ggjit.graph.ops.indexing import concat, stack, take
from ggjit.graph.ops.items import scatter, scatter_add, take_along_axis
from ggjit.graph.ops.logarithms import log_softmax
from ggjit.graph.ops.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    signbit,
    where,
)
from ggjit.graph.ops.matmul import linear, matmul
from ggjit.graph.ops.normalization import layer_norm, rms_norm, softmax
from ggjit.graph.ops.padding import pad
from ggjit.graph.ops.pooling import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, max_pool2d
from ggjit.graph.ops.reductions import all, any, argmax, argmin, max, mean, min, prod, sum
from ggjit.graph.ops.resizing import interpolate
from ggjit.graph.ops.rope import rope
from ggjit.graph.ops.searching import searchsorted
from ggjit.graph.ops.selection import nonzero
from ggjit.graph.ops.sets import unique_all, unique_counts, unique_inverse, unique_values
from ggjit.graph.ops.sorting import argsort, cumsum, sort, top_k
from ggjit.graph.ops.statistics import count_nonzero, cumulative_prod, cumulative_sum, diff, std, var
from ggjit.graph.ops.transposed import conv_transpose1d, conv_transpose2d
from ggjit.graph.ops.unary import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    floor,
    gelu,
    log,
    log1p,
    log2,
    log10,
    negative,
    reciprocal,
    relu,
    round,
    rsqrt,
    sigmoid,
    sign,
    silu,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
    trunc,
)
from ggjit.graph.ops.views import broadcast_to, copy, expand_dims, permute_dims, reshape, squeeze
from ggjit.graph.ops.writes import assign, set_rows
from ggjit.graph.scopes import on, scope
from ggjit.graph.state import state
from ggjit.graph.tensor import Tensor
from ggjit.graph.values import set_evaluator
from ggjit.inspection import __array_namespace_info__ as __array_namespace_info__
from ggjit.kernels.custom import custom_op
from ggjit.kernels.extension import register_kernel
from ggjit.kernels.quant.custom import register_format
from ggjit.runtime.compiler import compile, schedule
from ggjit.runtime.on_demand import OnDemand
from ggjit.runtime.plan import Plan
from ggjit.viz import compare_plans, draw, to_networkx

__version__ = "0.1.0"
__array_api_version__ = API_VERSIONS[-1]

bool = _dtypes.BOOL
int8, int16, int32, int64 = _dtypes.SIGNED
uint8, uint16, uint32, uint64 = _dtypes.UNSIGNED
float16, bfloat16, float32, float64 = _dtypes.FLOAT16, _dtypes.BFLOAT16, _dtypes.FLOAT32, _dtypes.FLOAT64
complex64, complex128 = _dtypes.COMPLEX64, _dtypes.COMPLEX128
newaxis = None

clip, conj, pad = never_a_view(clip), never_a_view(conj), never_a_view(pad)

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
    "LinAlgError",
    "NotFoundError",
    "OutOfMemoryError",
    "Plan",
    "ShapeError",
    "Tensor",
    "abs",
    "acos",
    "acosh",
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
    "asarray",
    "asin",
    "asinh",
    "assign",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "attention",
    "avg_pool2d",
    "bfloat16",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_arrays",
    "broadcast_to",
    "calibrate",
    "can_cast",
    "ceil",
    "clip",
    "compare_plans",
    "compile",
    "complex64",
    "complex128",
    "concat",
    "cond",
    "conj",
    "constant",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "copy",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "custom_op",
    "device",
    "devices",
    "diff",
    "divide",
    "draw",
    "e",
    "einsum",
    "empty",
    "empty_like",
    "equal",
    "erf",
    "exp",
    "expand_dims",
    "expert_linear",
    "expm1",
    "eye",
    "fft",
    "find_kernels",
    "finfo",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "from_blocks",
    "from_dlpack",
    "full",
    "full_like",
    "fwht",
    "gelu",
    "grad",
    "greater",
    "greater_equal",
    "hypot",
    "iinfo",
    "im2col",
    "imag",
    "inf",
    "input",
    "int8",
    "int16",
    "int32",
    "int64",
    "interpolate",
    "isdtype",
    "isfinite",
    "isinf",
    "isnan",
    "jit",
    "layer_norm",
    "less",
    "less_equal",
    "linalg",
    "linear",
    "linspace",
    "load",
    "load_onnx",
    "load_weights",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "nextafter",
    "nonzero",
    "not_equal",
    "on",
    "ones",
    "ones_like",
    "pad",
    "permute_dims",
    "pi",
    "placeholder",
    "positive",
    "pow",
    "prod",
    "quantize",
    "random",
    "real",
    "reciprocal",
    "register_backend",
    "register_format",
    "register_kernel",
    "relu",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "rms_norm",
    "roll",
    "rope",
    "round",
    "rsqrt",
    "save",
    "scan",
    "scatter",
    "scatter_add",
    "schedule",
    "scope",
    "searchsorted",
    "set_rows",
    "sigmoid",
    "sign",
    "signbit",
    "silu",
    "sin",
    "sinh",
    "softmax",
    "sort",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "start_mpi",
    "state",
    "std",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "to_networkx",
    "top_k",
    "tril",
    "triu",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "value_and_grad",
    "var",
    "vecdot",
    "vjp",
    "vmap",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]

_LATE = ("lowering", "models", "testing", "vector")


def __getattr__(name: str) -> ModuleType:
    """Some modules are imported when they are first used."""
    if name in _LATE:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """Completion offers no private module."""
    return [*__all__, "__array_api_version__", "__array_namespace_info__", "__version__", *_LATE]


set_evaluator(OnDemand())
dispatch_functions(globals(), {*__all__} - {"cond", "scan", "stop_gradient", "vjp", "while_loop"})  # these trace too
