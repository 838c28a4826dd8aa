"""Computes a graph by fusing its nodes into loops and running those in the interpreter, with no device."""

import numpy as np

from ggjit.graph.dims import evaluate, product
from ggjit.graph.evaluation import strided
from ggjit.loops.assemble import Group
from ggjit.loops.divide import by_branches, in_pieces
from ggjit.loops.fuse import Fusion, Limits, Readers
from ggjit.loops.interpret import interpret
from ggjit.loops.ir import most_turns
from ggjit.loops.legalize import legalize
from ggjit.loops.lowering import Signatures
from ggjit.loops.math import Math
from ggjit.loops.simplify import simplify
from ggjit.loops.verify import verify

STAGES = {
    "assembled": lambda loop: ([loop], []),
    "simplified": lambda loop: ([simplify(part) for part in by_branches(loop)], []),
    "divided": lambda loop: in_pieces(simplify(loop), lambda node: 4 if most_turns(node.axes) > 7 else None),
    "legal for a CPU": lambda loop: ([verify(legalize(loop, Math(strict=True, float64=True)), legal=True)], []),
    "legal for a GPU": lambda loop: ([verify(legalize(loop, Math(strict=False, float64=False)), legal=True)], []),
}


def groups_of(graph, fuse=True):
    nodes = [node for node in graph.nodes if not (node.is_leaf or node.is_view)]
    if not fuse:
        return [Group([node], [node]) for node in nodes]
    position = {node: number for number, node in enumerate(nodes)}
    groups = Fusion(nodes, Readers(nodes, outputs_of(graph)), Limits(), Signatures()).groups(position)
    return sorted(groups, key=lambda group: position[group.nodes[-1]])


def outputs_of(graph):
    return list(graph.outputs) if isinstance(graph.outputs, list | tuple) else [graph.outputs]


def interpreted(graph, inputs, sizes, stage="assembled", fuse=True):
    leaves = (node for node in graph.nodes if node.is_leaf)
    memory = {x: np.ravel(inputs[x.name] if x.op == "input" else x.numpy()) for x in leaves}

    def unset(shape, dtype):
        return np.full(evaluate(product(shape), sizes), 77, dtype.dtype)

    for group in groups_of(graph, fuse):
        memory |= {node: unset(node.shape, node.dtype) for node in group.stored}
        loops, temporaries = STAGES[stage](group.loop())
        arrays = {number: memory[x.base] for number, x in enumerate(group.tensors)}
        arrays |= {-number: unset(*temporary) for number, temporary in enumerate(temporaries, 1)}
        starts = dict.fromkeys(arrays, 0) | {n: evaluate(x.layout.offset, sizes) for n, x in enumerate(group.tensors)}
        for loop in loops:
            interpret(verify(loop), arrays, starts, sizes)
    return [strided(memory[x.base], x.layout, sizes) for x in outputs_of(graph)]
