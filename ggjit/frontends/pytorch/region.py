"""A part of PyTorch's graph that runs as a plan. It is compiled for the weights and the sizes that its calls bring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import GraphModule, Node

from ggjit.errors import Error
from ggjit.frontends.pytorch.arrays import DTYPES, as_array, as_torch
from ggjit.frontends.pytorch.options import Options
from ggjit.frontends.pytorch.symbols import Ranges, Symbols, hint, ranges_to_try
from ggjit.frontends.pytorch.translation import Translation
from ggjit.frontends.pytorch.weights import Weights, WeightsByOwner
from ggjit.graph.dims import Dim, resolve
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import input
from ggjit.graph.ops.views import permute_dims
from ggjit.graph.recognition import recognise
from ggjit.graph.tensor import Tensor
from ggjit.locks import Lock
from ggjit.runtime.compiler import compile
from ggjit.runtime.plan import Plan


class _Compiled(NamedTuple):
    plan: Plan
    ranges: Ranges
    numbers: list[Any]
    """The arguments that are floats or bools, whose values are in the plan."""
    inputs: dict[str, int]
    """The number of the argument that each input is."""
    markers: list[str]
    """The Dims that no tensor's shape gives. Each has an empty input of its name."""
    outputs: list[Any]
    """For each result, a size, or the axes that give PyTorch's tensor from the plan's next output."""

    def fits(self, sizes: Mapping[str, int], numbers: list[Any]) -> bool:
        return all(low <= sizes[name] <= high for name, (low, high) in self.ranges.items()) and numbers == self.numbers


class Region:
    def __init__(self, module: GraphModule, is_weight: Sequence[bool], options: Options) -> None:
        self._module, self._options = module, options
        self._arguments = module.graph.find_nodes(op="placeholder")
        results = module.graph.output_node().args[0]
        self._is_single = isinstance(results, Node)
        self._results: Sequence[Node] = [results] if self._is_single else results or ()
        examples = [node.meta["val"] for node in self._arguments]
        self._symbols, self._seen = Symbols(examples), dict[str, tuple[int, int]]()
        self._numbers = [n for n, x in enumerate(examples) if not isinstance(x, torch.Tensor | torch.SymInt)]
        self._weights = [n for n, x in enumerate(examples) if is_weight[n] and isinstance(x, torch.Tensor)]
        self._owners, self._lock = WeightsByOwner(), Lock()

    def __call__(self, *arguments: Any) -> Any:
        sizes, numbers = self._symbols.read(arguments), [repr(arguments[number]) for number in self._numbers]
        with self._lock:
            weights = self._owners.current([arguments[number] for number in self._weights])
            compiled = next((each for each in weights.plans if each.fits(sizes, numbers)), None)
            if compiled is None:
                weights.plans.appendleft(compiled := self._compile(arguments, weights, sizes, numbers))
        inputs = {name: as_array(arguments[number]) for name, number in compiled.inputs.items()}
        inputs |= {name: np.empty((sizes[name], 0), bool) for name in compiled.markers}
        arrays = iter(compiled.plan(**inputs))
        results = [
            as_torch(next(arrays).transpose(each)) if isinstance(each, list) else resolve(each, sizes)
            for each in compiled.outputs
        ]
        return results[0] if self._is_single else results

    def _compile(
        self, arguments: Sequence[Any], weights: Weights, sizes: Mapping[str, int], numbers: list[Any]
    ) -> _Compiled:
        for name, size in sizes.items():
            low, high = self._seen.get(name, (size, size))
            self._seen[name] = min(low, size), max(high, size)
        *wide, fixed = ranges_to_try(sizes, self._seen)
        for ranges in wide:
            try:
                compiled = self._compile_for(arguments, weights, ranges, numbers)
                break
            except (Error, NotImplementedError):
                continue
        else:
            compiled = self._compile_for(arguments, weights, fixed, numbers)
        if self._options.on_plan is not None:
            self._options.on_plan(compiled.plan)
        return compiled

    def _compile_for(self, arguments: Sequence[Any], weights: Weights, ranges: Ranges, numbers: list[Any]) -> _Compiled:
        constants = {self._weights[number]: constant for number, constant in weights.constants.items()}
        values: dict[Node, Any] = {}
        inputs = {}
        for number, node in enumerate(self._arguments):
            example = node.meta["val"]
            if number in constants:
                values[node] = constants[number]
            elif isinstance(example, torch.Tensor):
                shape = [self._symbols.size(size, ranges) for size in example.shape]
                values[node], inputs[node.name] = input(node.name, shape, DTYPES[example.dtype]), number
            else:
                values[node] = arguments[number] if number in self._numbers else self._symbols.size(example, ranges)
        declared = [values[self._arguments[number]] for number in inputs.values()]
        given = {size.name for x in declared for size in x.shape if isinstance(size, Dim)}
        markers = [name for name, (low, high) in ranges.items() if low < high and name not in given]
        declared += [input(name, (Dim(name, min=ranges[name][0], max=ranges[name][1]), 0), "bool") for name in markers]

        translation = Translation(values, self._options.quantize, weights.quantised)
        for node in self._module.graph.nodes:
            if node.op == "call_function":
                translation.add(node)
        tensors, outputs = [], []
        for node in self._results:
            if isinstance(value := values[node], Tensor):
                order = _memory_order(node.meta["val"])
                tensors.append(permute_dims(value, order))
            outputs.append(np.argsort(order).tolist() if isinstance(value, Tensor) else value)
        plan = compile(Graph(recognise(tensors), inputs=declared), **self._options.for_compile)
        return _Compiled(plan, ranges, numbers, inputs, markers, outputs)


def _memory_order(example: torch.Tensor) -> list[int]:
    """A result has the strides that PyTorch would give it, as later views may count on them."""
    strides = [*map(hint, example.stride())]
    return [*range(len(strides))] if 0 in strides else sorted(range(len(strides)), key=lambda axis: -strides[axis])
