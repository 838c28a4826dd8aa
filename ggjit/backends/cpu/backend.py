"""The CPU backend: it covers a split with kernels, and runs them as a program."""

from __future__ import annotations

import ctypes
import dataclasses
from collections.abc import Collection, Sequence

from ggjit.backends.backend import Backend
from ggjit.backends.covering import cover
from ggjit.backends.cpu.program import Program
from ggjit.backends.device import Device
from ggjit.backends.shortcuts import CallForm, MakesShortcuts, Shortcut
from ggjit.backends.split import Split, Step
from ggjit.backends.timing import Log
from ggjit.buffers.bindings import Bindings
from ggjit.buffers.host import BorrowedBuffer
from ggjit.graph.dims import Sizes, checked_sizes
from ggjit.graph.graph import Graph
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.launch import Target
from ggjit.kernels.cpu.layouts import relaid_copies
from ggjit.kernels.selection import Selection


def cpu_steps(
    nodes: Sequence[Tensor], kept: Sequence[Tensor], target: Target, fuse: bool, viewed: Collection[Tensor] = ()
) -> list[Step]:
    """Covers some nodes with steps. Those that are `kept` reach memory."""
    copies = relaid_copies(nodes, (x for x in kept if x not in viewed))
    nodes, kept, viewed = ([copies.get(x, x) for x in each] for each in (nodes, kept, viewed))
    steps = cover(Selection(nodes, kept, "cpu", target, fuse, viewed), target.device)
    originals = {copy: node for node, copy in copies.items()}
    for step in steps if copies else ():
        named = step.nodes, step.inputs, step.outputs
        step.nodes, step.inputs, step.outputs = (tuple(originals.get(x.base, x) for x in each) for each in named)
    return steps


class CpuBackend(Backend, MakesShortcuts):
    def __init__(self, device: Device, target: Target, threads: int, fuse: bool) -> None:
        super().__init__(device)
        self._target, self._threads, self._fuse = target, threads, fuse

    def graph_optimize(self, split: Split) -> None:
        split.steps = cpu_steps(split.nodes, split.outputs, self._target, self._fuse, split.viewed)

    def graph_plan_create(self, graph: Graph | Split, bindings: Bindings) -> Program:
        if isinstance(graph, Split) and all(step.work for step in graph.steps):
            steps = graph.steps
        else:  # not optimised: every node has memory, where the caller may look for its value
            steps = cpu_steps(graph.nodes, graph.nodes, dataclasses.replace(self._target, packs=False), self._fuse)
        return Program(steps, bindings, self._target.isa, self._threads)

    def graph_plan_update(self, plan: Program, sizes: Sizes) -> None:
        plan.resize(sizes)

    def graph_plan_compute(self, plan: Program) -> None:
        plan.run()

    def graph_plan_compute_timed(self, plan: Program, spans: Log) -> None:
        spans.append(plan.profile())

    def shortcut(
        self, plan: Program, form: CallForm, buffers: Sequence[BorrowedBuffer], in_use: ctypes.c_int64
    ) -> Shortcut:
        return plan.shortcut(form, buffers, in_use)

    def graph_compute(self, graph: Graph | Split, bindings: Bindings, sizes: Sizes | None = None) -> None:
        program = self.graph_plan_create(graph, bindings)
        program.resize(checked_sizes(graph.dims, sizes))
        program.run()
