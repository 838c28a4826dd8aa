"""Registers the matrix products. A step has a launch for few rows and one for many, of which a call runs one."""

from __future__ import annotations

from collections.abc import Callable

from ggjit.graph.dtypes import FLOAT16
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.launch import Launch, reachable
from ggjit.kernels.gpu.products.product import Product, form_a_gate, is_multipliable
from ggjit.kernels.gpu.products.rounding import rounding
from ggjit.kernels.gpu.products.streamed import matvec, matvec_int8, streamed
from ggjit.kernels.gpu.products.tiled import tiled, tiled_int8
from ggjit.kernels.gpu.registration import gpu_kernel, has_f16, has_int8_dot
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.parts import PRODUCTS
from ggjit.kernels.registry import Generator, Match, Support, no
from ggjit.kernels.selection import Selection


def _product_kernel(
    name: str,
    priority: int,
    accepts: Callable[[Tensor], Support | bool],
    requires: Callable[[Target], Support | bool] = lambda target: True,
) -> Callable[[Generator], Generator]:
    return gpu_kernel(
        *PRODUCTS,
        name=name,
        priority=priority,
        requires=requires,
        supports=lambda match: accepts(match.sources[0]),
        epilogue=True,
        pairs=form_a_gate,
    )


@_product_kernel("product", 20, is_multipliable)
def product(match: Match, selection: Selection) -> list[Launch]:
    job = Product(match)
    return reachable(streamed(job, matvec, job.x), tiled(job, halves=False))


def _has_halves(node: Tensor) -> Support | bool:
    return is_multipliable(node) if any(x.dtype is FLOAT16 for x in node.inputs) else no("no operand is float16")


@_product_kernel("product_f16", 40, _has_halves, has_f16)
def product_f16(match: Match, selection: Selection) -> list[Launch]:
    job = Product(match)
    return reachable(streamed(job, matvec, job.x), tiled(job, halves=True))


def _has_codes(node: Tensor) -> Support | bool:
    return is_multipliable(node) if node.inputs[1].dtype.is_quantized else no("the weights are not quantised")


def _may_round(target: Target) -> Support | bool:
    return no('precision="exact" forbids rounding the activations') if target.exact else has_int8_dot(target)


@_product_kernel("product_int8", 60, _has_codes, _may_round)
def product_int8(match: Match, selection: Selection) -> list[Launch]:
    """Few rows are rounded only where that replaces a norm: they are bound by memory, and a dispatch costs more."""
    job = Product(match)
    first = rounding(job, selection, job.when_many)
    few = streamed(job, matvec_int8, first.writes) if first.covers else streamed(job, matvec, job.x)
    return reachable(first, few, tiled_int8(job, first.writes))
