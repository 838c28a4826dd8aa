"""A graph: the nodes that some outputs and state writes need, in an order that computes them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ggjit.errors import GraphError, warn
from ggjit.graph.dims import dims_in, same
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.graph.versions import latest

Outputs: TypeAlias = Tensor | Sequence[Tensor] | Mapping[str, Tensor]


def ordered(roots: Iterable[Tensor], given: Iterable[Tensor] | Callable[[Tensor], bool] = ()) -> list[Tensor]:
    """The roots and all that they depend on, each after its dependencies. The search stops short of `given`,
    which may be a test.

    A node with several results is listed as all of them in a row, whether they are needed or not.
    """
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    if not callable(given):
        given = (given if isinstance(given, Mapping) else set(given)).__contains__  # a long memo is not worth copying
    stack: list[tuple[Tensor | None, Any]] = [(None, iter(roots))]
    while stack:
        node, dependencies = stack[-1]
        for dependency in dependencies:
            if dependency not in seen and not given(dependency):
                seen.add(dependency)
                stack.append((dependency, iter(dependency.inputs + dependency.after)))
                break
        else:
            stack.pop()
            if node is None:
                break
            if node.result_count == 1:
                order.append(node)
            else:
                order += node.results
                seen.update(node.results)
    return order


def computed(nodes: Iterable[Tensor]) -> list[Tensor]:
    """The nodes that a device must compute, each as its first result. Leaves and views need no computing."""
    return [node for node in nodes if not (node.is_leaf or node.is_view or node.number)]


def all_results(nodes: Iterable[Tensor]) -> list[Tensor]:
    """Lists every result of some nodes, each of which is given once."""
    return [result for node in nodes for result in node.results]


def as_tensors(what: str, tensors: Any) -> tuple[Tensor, ...]:
    if isinstance(tensors, Mapping):
        tensors = tensors.values()
    found = (tensors,) if isinstance(tensors, Tensor) or not isinstance(tensors, Iterable) else tuple(tensors)
    for tensor in found:
        if not isinstance(tensor, Tensor):
            hint = "; jit compiles a function, and load_onnx reads an exported model" * callable(tensor)
            raise GraphError(f"Graph: {what} must be tensors, not {type(tensor).__name__}{hint}")
    return found


class Graph:
    """What a plan computes.

    `outputs` is a tensor, a sequence of tensors or a dict of them, and results come back in the same form.
    `updates` are state writes to carry out even if no output needs them. `inputs` names inputs to accept
    even if nothing reads them.
    """

    title: str | None = None
    """The name of the model or the function that it came from, for pictures."""

    def __init__(
        self, outputs: Outputs = (), *, inputs: Iterable[Tensor] = (), updates: Tensor | Iterable[Tensor] = ()
    ) -> None:
        self.results = tuple(map(latest, as_tensors("outputs", outputs)))
        """The outputs as a tuple, whatever form they were given in."""
        self._keys = tuple(outputs) if isinstance(outputs, Mapping) else None
        self._single = isinstance(outputs, Tensor)
        self.updates = as_tensors("updates", updates)
        declared = as_tensors("inputs", inputs)
        for tensor in declared:
            if tensor.op != "input":
                raise GraphError(f"Graph: {tensor} is among the inputs, but is not an input")
        for tensor in self.updates:
            if not isinstance(tensor, Write):
                raise GraphError(f"Graph: {tensor} is among the updates, but is not a write to a state")
        self.nodes = tuple(ordered(declared + self.results + self.updates))
        self.inputs = self._named_inputs()
        self.dims = tuple(dims_in((node.shape, *node.attrs.values()) for node in self.nodes))
        self._check_writes()

    @property
    def outputs(self) -> Any:
        return self.shaped_like_outputs(self.results)

    def with_updates(self, more: Iterable[Tensor]) -> Graph:
        graph = Graph(self.outputs, inputs=self.inputs.values(), updates=[*self.updates, *more])
        graph.title = self.title
        return graph

    def shaped_like_outputs(self, values: Sequence[Any]) -> Any:
        """Arranges one value for each of `results` in the form of the graph's outputs."""
        if self._single:
            return values[0]
        return tuple(values) if self._keys is None else dict(zip(self._keys, values, strict=True))

    def _named_inputs(self) -> dict[str, Tensor]:
        inputs: dict[str, Tensor] = {}
        for node in self.nodes:
            if node.op == "input":
                first = inputs.setdefault(node.attrs["name"], node)
                if first.dtype is not node.dtype or not same(first.shape, node.shape):
                    raise GraphError(f"Graph: two different inputs have one name: {first} and {node}")
        return inputs

    def _check_writes(self) -> None:
        written: dict[Tensor, Tensor] = {}
        for node in self.nodes:
            if isinstance(node, Write):
                node.record.accounted_for = True
                first = written.setdefault(node.inputs[0], node)
                if first is not node:
                    raise GraphError(
                        f"Graph: {first.op} and {node.op} both write from one version of {node.state}; "
                        "give the second write the result of the first"
                    )
        for state in self.nodes:
            if isinstance(state, State):
                unreached, state.writes = [write for write in state.writes if not write.accounted_for], []
                if unreached:
                    warn(
                        f"{unreached[0].op} on {state} will not happen in this graph: no output needs its "
                        "result; pass that in updates="
                    )

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes, from {list(self.inputs)} to {self.outputs}>"
