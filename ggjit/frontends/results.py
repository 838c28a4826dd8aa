"""Turns what a traced function returned and changed into a plan's outputs, and each call's outputs back into those."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ggjit.errors import GraphError
from ggjit.frontends import trees
from ggjit.frontends.arguments import Arguments, Visited, is_array
from ggjit.frontends.inputs import Input, view_of
from ggjit.frontends.traced.array import NeedsList, TracedArray, TracedList
from ggjit.frontends.traced.numbers import TracedNumber, value_of
from ggjit.frontends.traced.protocols import Traced
from ggjit.frontends.traced.storage import Steps
from ggjit.graph.dims import dims_in
from ggjit.graph.dtypes import Array
from ggjit.graph.leaves import constant
from ggjit.graph.tensor import Tensor


class Call(NamedTuple):
    arguments: Arguments
    outputs: Sequence[Array]
    numbers: Sequence[Any]
    """The values on the tape."""


Getter = Callable[[Call], Any]


class Results:
    """`outputs` starts with the last versions of the inputs that the function writes, in the order of `written`."""

    def __init__(
        self,
        returned: Any,
        inputs: Sequence[Input],
        arrays: Sequence[tuple[TracedArray, Steps]],
        containers: Sequence[Visited],
    ) -> None:
        self.written = [n for n, each in enumerate(inputs) if each.storage.get() is not each.tensor]
        self.outputs = [inputs[n].storage.get() for n in self.written]
        changed = {
            n: dict(trees.children(each.container) or {}) for n, each in enumerate(containers) if each.is_changed
        }
        getters = _Getters(self.outputs, inputs, arrays, containers, [returned, *changed.values()])
        self._returned = getters.of(returned)
        self._changes = [(n, getters.of(items)) for n, items in changed.items()]
        self.from_outputs = None if self.written or changed else _simple_form(returned, self.outputs, getters.plain)
        """If the result is made of the plan's outputs alone, and in a common way: a quicker function of those."""

    def of(self, call: Call) -> Any:
        """Carries out the changes to the arguments' containers, and gives what the function returns."""
        for position, items in self._changes:
            trees.refill(call.arguments.containers[position], items(call))
        return self._returned(call)


def _simple_form(returned: Any, outputs: Sequence[Tensor], plain: Sequence[Any]) -> Callable[[Any], Any] | None:
    leaves = returned if type(returned) is tuple else (returned,)
    if not len(leaves) == len(outputs) == len(plain) or not all(map(operator.is_, leaves, plain)):
        return None
    if not any(are_scalars := [getattr(leaf, "is_scalar", False) for leaf in leaves]):
        return tuple if leaves is returned else operator.itemgetter(0)
    if leaves is not returned:
        return lambda arrays: arrays[0][()]
    return lambda arrays: tuple([x[()] if is_scalar else x for x, is_scalar in zip(arrays, are_scalars, strict=True)])


class _Getters:
    """Makes a getter for each part of a result. A getter holds no traced array, so the trace can be freed."""

    def __init__(
        self,
        outputs: list[Tensor],
        inputs: Sequence[Input],
        arrays: Sequence[tuple[TracedArray, Steps]],
        containers: Sequence[Visited],
        everything: Any,
    ) -> None:
        self.plain: list[Any] = []
        """The results that are outputs of their own."""
        self._outputs = outputs
        self._sources = {each.storage: each.source for each in inputs}
        self._known: dict[int, Getter] = {id(each.container): _container(n) for n, each in enumerate(containers)}
        self._known |= {id(array): _argument(n) for n, (array, steps) in enumerate(arrays) if array.steps is steps}
        distinct = {id(leaf): leaf for leaf in trees.leaves(everything) if isinstance(leaf, TracedArray)}
        self._views = Counter(leaf.storage for leaf in distinct.values())

    def of(self, value: Any) -> Getter:
        if type(value) is TracedList:
            raise NeedsList
        if id(value) not in self._known:
            self._known[id(value)] = self._new(value)
        return self._known[id(value)]

    def _new(self, value: Any) -> Getter:
        if isinstance(value, TracedArray):
            return self._array(value)
        if type(value) is TracedNumber and value.tape.is_open:
            place = value.place
            return lambda call: call.numbers[place]
        if (items := trees.children(value)) is not None:
            getters = {label: self.of(item) for label, item in items.items()}
            model = trees.rebuilt(value, dict.fromkeys(items))
            return lambda call: trees.rebuilt(model, {label: get(call) for label, get in getters.items()})
        if type(value) is np.ndarray:
            snapshot = value.copy("K")
            return lambda call: snapshot.copy("K")
        if isinstance(value := value_of(value), Tensor) or is_array(value):
            self.plain.append(value)
            return self._output(value if isinstance(value, Tensor) else constant(value))
        held = value if isinstance(value, set | frozenset) else trees.attributes(value).values()
        if isinstance(value, Iterator) or any(isinstance(x, Tensor | Traced) for x in trees.leaves(list(held))):
            raise GraphError(
                f"jit: the function returns a {type(value).__name__}; "
                "return arrays in tuples, lists, dicts or dataclasses"
            )
        return lambda call: value

    def _output(self, tensor: Tensor) -> Getter:
        position = len(self._outputs)
        self._outputs.append(tensor)
        return lambda call: call.outputs[position]

    def _array(self, array: TracedArray) -> Getter:
        """As in NumPy, a view shares the memory of an argument, or of another result."""
        storage, tensor, is_writeable = array.storage, array.tensor, array.is_writeable
        if array.is_scalar:
            self.plain.append(array)
            output = self._output(tensor)
            return lambda call: output(call)[()]
        if source := self._sources.get(storage):
            if (layout := storage.numpy_layout(array.steps)) is not None and not dims_in(layout):
                return lambda call: view_of(source.of(call.arguments.arrays), layout, is_writeable)
        elif self._views[storage] > 1 and (window := storage.window(array.steps)) is not None and not dims_in(window):
            if id(storage) not in self._known:
                self._known[id(storage)] = self._output(storage.get())
            whole = self._known[id(storage)]
            return (lambda call: view_of(whole(call), window, is_writeable)) if array.steps else whole
        self.plain.append(array)
        return self._output(tensor)


def _container(position: int) -> Getter:
    return lambda call: call.arguments.containers[position]


def _argument(position: int) -> Getter:
    return lambda call: call.arguments.arrays[position]
