"""Finds the launches behind graphs and conformance trials, for ISAs that need not run here."""

from contextlib import contextmanager
from unittest import mock

from ggjit.backends.cpu.device import CpuDevice
from ggjit.backends.split import Split
from ggjit.buffers.packed import PackedWeights
from ggjit.graph.dtypes import as_dtype
from ggjit.kernels.jit import cache, llvm
from ggjit.testing import conformance


@contextmanager
def as_if_on(triple):
    """Code is generated, compiled and cached as it would be on another platform, but not loaded."""
    with (
        mock.patch.object(llvm, "host_triple", lambda: triple),
        mock.patch.object(llvm, "Library") as library,
        mock.patch.object(cache, "_loaded", {}),
    ):
        yield library


def steps_of(graph, isa, precision="default"):
    """Empty if the CPU does not support the graph."""
    device = CpuDevice(isa)
    nodes = [node for node in graph.nodes if not (node.is_leaf or node.is_view)]
    if not all(map(device.supports_op, nodes)):
        return []
    split = Split(device, nodes, [*graph.results, *(node.base for node in graph.nodes if node.is_view)])
    device.init_backend(precision=precision).graph_optimize(split)
    return split.steps


def trial_steps(trial, isa):
    return steps_of(conformance._TrialGraph(trial).graph, isa, trial.precision)


def launches_of(steps):
    """With those that pack the weights."""
    for step in steps:
        for weights in step.inputs:
            if isinstance(weights, PackedWeights):
                yield weights.buffer_type.packer.packing(weights.origin)
        yield from step.work


def quantized_type(trial):
    names = (getattr(argument, "dtype", "float32") for argument in trial.case.args)
    return next((name for name in names if as_dtype(name).is_quantized), None)


def a_trial_for_each_kernel(isa):
    """Numbers of trials: the first for each op's kernels, and for each weight format of a product."""
    firsts = {}
    for number, trial in enumerate(conformance.trials()):
        for step in [] if trial.strided else trial_steps(trial, isa):
            firsts.setdefault((trial.op, step.kernel, step.kernel == "packed_int8" and quantized_type(trial)), number)
    return sorted(set(firsts.values()))
