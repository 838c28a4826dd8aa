"""Shows what one step computes: its loop, or a tuned kernel's call with the loops of its prologue and epilogue."""

from __future__ import annotations

import keyword
from collections.abc import Sequence
from typing import NamedTuple

from ggjit.graph.tensor import Tensor
from ggjit.loops.assemble import Group
from ggjit.loops.printer import show


class _Names(dict[Tensor, str]):
    """A tensor is called by its own name, if that is a plain word, and otherwise after its op."""

    def __missing__(self, tensor: Tensor) -> str:
        words = (tensor.name, tensor.base.name and f"{tensor.base.name}_view", f"{tensor.base.op}_{len(self)}")
        plain = (word for word in words if word and word.isascii() and word.isidentifier())
        free = (word for word in plain if word not in self.values() and not keyword.iskeyword(word))
        self[tensor] = name = next(free, f"tensor_{len(self)}")
        return name


def _number(tensor: Tensor) -> str | None:
    """The value of a constant with no axes. The kernel loads it as data, but it reads best as a number."""
    return str(tensor.numpy()) if tensor.op == "constant" and not tensor.ndim else None


def _comment(text: str) -> str:
    return "# " + (text if text.isprintable() else ascii(text))


class Listing(NamedTuple):
    kernel: str
    prologue: Sequence[Tensor]
    sources: Sequence[Tensor]
    """The nodes that the kernel computes in its own way."""
    nodes: Sequence[Tensor]
    stored: Sequence[Tensor]
    """The other nodes, and those of them that reach memory."""

    def __str__(self) -> str:
        names, lines = _Names(), []

        def add_loop(title: str, nodes: Sequence[Tensor], stored: Sequence[Tensor]) -> None:
            loop = (group := Group(nodes, stored)).loop()
            used = sorted({x.buffer.number for x in (*loop.loads, *(store.target for store in loop.stores))})
            buffers = {number: _number(group.tensors[number]) or names[group.tensors[number]] for number in used}
            lines.extend([_comment(title), show(loop, buffers)])

        if self.prologue:
            add_loop("The prologue, whose result goes straight into the kernel:", self.prologue, self.prologue[-1:])
        for node in self.sources:
            results, operands = (", ".join(names[x] for x in each) for each in (node.results, node.inputs))
            lines.append(_comment(f"By the kernel {self.kernel}:"))
            lines.append(f"{results} = {node.op}({operands})")
        if self.nodes:
            title = "The epilogue, on each element as it is made:" if self.sources else "One loop:"
            add_loop(title, self.nodes, self.stored)
        return "\n".join([*(_comment(f"{name} is {tensor!r}") for tensor, name in names.items()), *lines])
