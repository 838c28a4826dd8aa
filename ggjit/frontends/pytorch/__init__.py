"""The backend of `torch.compile(model, backend="ggjit")`, which PyTorch finds by its entry point.

Dynamo's graph ──decompose──► ATen ops ──partition──► regions, and what stays in PyTorch ──translate──► plans
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule

from ggjit.errors import warn
from ggjit.frontends.pytorch.decompositions import decompositions
from ggjit.frontends.pytorch.options import Options
from ggjit.frontends.pytorch.partition import with_regions


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """Compiles one of Dynamo's graphs. PyTorch's modes mean nothing here."""
    checked = Options.of(options or {})
    values = (node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes)
    if torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in values):
        warn("torch.compile: this call needs gradients, so it runs in PyTorch; for inference, use torch.no_grad()")
        return module.forward

    def compile_aten(aten: GraphModule, _: Sequence[Any]) -> Callable[[list[Any]], Any]:
        facts = TracingContext.get().fw_metadata
        weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        boxed: Callable[[list[Any]], Any] = make_boxed_func(with_regions(aten, weights, checked).forward)
        return boxed

    return aot_autograd(fw_compiler=compile_aten, decompositions=decompositions())(module, inputs)
