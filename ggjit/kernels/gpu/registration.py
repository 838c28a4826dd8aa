"""Registers a kernel for every GPU backend at once, behind the limits that all GPU kernels share."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from ggjit.graph.dims import dims_in, product, upper
from ggjit.graph.dtypes import COMPLEX64, COMPLEX128, FLOAT64, INT8, INT16, UNSIGNED
from ggjit.graph.patterns import Pattern
from ggjit.kernels.gpu.launch import Window
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.parts import avoids
from ggjit.kernels.registry import YES, Generator, Match, Support, no, register_kernel
from ggjit.loops.fuse import Limits

BACKENDS = ("webgpu", "cuda")

_LACKING = {INT8, INT16, *UNSIGNED, FLOAT64, COMPLEX64, COMPLEX128}
_MAX_INDEX = 2**31 - 2**16  # indices are 32-bit, and a loop's last step may pass the end
_SPARE_BINDINGS = 2  # for the status memory and a temporary, or for three temporaries in place of an operand


def has_f16(target: Target) -> Support | bool:
    return target.f16 or no("the device has no float16 in shaders")


def has_int8_dot(target: Target) -> Support | bool:
    return target.int8_dot or no("the device has no packed int8 dot product")


def limits_of(target: Target) -> Limits:
    return Limits(target.bindings - _SPARE_BINDINGS, lambda tensor: target.bindings_for(Window.of(tensor).size))


def within_limits(match: Match) -> Support:
    piecemeal = match.root.op == "concat"  # it can have a launch for each operand
    target, inside = match.target, set(match.nodes)
    tensors = [match.root, *dict.fromkeys(x for node in match.nodes for x in node.inputs if x not in inside)]
    windows = [Window.of(tensor) for tensor in tensors]
    for tensor, _, size in windows:
        indices = size // 4, size // tensor.dtype.block_bytes * tensor.dtype.block_size, upper(product(tensor.shape))
        if max(*indices, *(dim.max for dim in dims_in(tensor.layout))) > _MAX_INDEX:
            return no(f"{tensor} is too large for 32-bit indices")
    result, *operands = (target.bindings_for(window.size) for window in windows)
    if (needed := result + (max(operands) if piecemeal else sum(operands)) + _SPARE_BINDINGS) > target.bindings:
        return no(f"it needs {needed} bindings of up to {target.binding_bytes} bytes; the device has {target.bindings}")
    return YES


def gpu_kernel(
    *patterns: str | Pattern,
    name: str,
    priority: int = 0,
    requires: Callable[[Target], Support | bool] = lambda target: True,
    supports: Callable[[Match], Support | bool] = lambda match: True,
    attrs: Collection[str] | None = (),
    backends: Collection[str] = BACKENDS,
    **fusion: Any,
) -> Callable[[Generator], Generator]:
    """Registers `generate(match, selection)`, which gives the launches that compute a match, in order."""

    def register(generate: Generator) -> Generator:
        for backend in backends:
            register_kernel(
                *patterns,
                name=name,
                backend=backend,
                priority=priority,
                requires=requires,
                supports=lambda match: avoids(_LACKING, match) and supports(match) and within_limits(match),
                attrs=attrs,
                **fusion,
            )(generate)
        return generate

    return register
