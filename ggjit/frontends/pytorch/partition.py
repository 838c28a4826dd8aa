"""Divides a graph of ATen ops into regions that become plans, and the nodes that stay in PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.passes.split_module import split_module
from torch.utils._pytree import tree_leaves, tree_map

from ggjit.errors import Error, warn
from ggjit.frontends.pytorch.arrays import DTYPES, is_usable
from ggjit.frontends.pytorch.ops import converter_for
from ggjit.frontends.pytorch.options import Options
from ggjit.frontends.pytorch.region import Region
from ggjit.frontends.pytorch.symbols import hint
from ggjit.frontends.pytorch.translation import Translation, is_arithmetic
from ggjit.graph.dims import same
from ggjit.graph.leaves import input


def with_regions(module: GraphModule, weights: Collection[int], options: Options) -> GraphModule:
    """The same graph, which calls a `Region` wherever it can. `weights` numbers the inputs that seldom change."""
    stages = _stages(module, _left_to_pytorch(module))
    first = (max(stages.values()) + 1) // 2 * 2
    divided = split_module(module, module, lambda node: first - stages[node])
    inputs = divided.graph.find_nodes(op="placeholder")
    lasting = {inputs[number] for number in weights} | set(divided.graph.find_nodes(op="get_attr"))
    for call in divided.graph.nodes:
        if call.op == "call_module" and int(call.target.rpartition("_")[2]) % 2:
            region = Region(divided.get_submodule(call.target), [each in lasting for each in call.args], options)
            delattr(divided, call.target)
            setattr(divided, call.target, region)
    return divided


def _left_to_pytorch(module: GraphModule) -> set[Node]:
    """The ops that we lack, and the views that PyTorch must make itself, as their memory may be shared or inspected."""
    left: set[Node] = set()
    lacking: dict[str, None] = {}
    for node in reversed(module.graph.nodes):
        if node.op != "call_function" or node.target is operator.getitem or is_arithmetic(node):
            continue
        readers = [
            reader for user in node.users for reader in (user.users if user.target is operator.getitem else [user])
        ]
        if _is_view(node) and any(reader.op == "output" or (reader in left and _is_view(reader)) for reader in readers):
            left.add(node)
        elif not _translates(node):
            left.add(node)
            if any(isinstance(each, torch.Tensor) for each in tree_leaves(node.meta.get("val"))):
                lacking[str(node.target)] = None
    if lacking:
        warn(f"torch.compile: ggjit lacks {', '.join(reversed(lacking))} for these arguments, so PyTorch runs that")
    return left


def _is_view(node: Node) -> bool:
    return bool(getattr(node.target, "is_view", False))


def _translates(node: Node) -> bool:
    """Tries a node alone, at the sizes that it was traced with."""
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    if converter_for(node.target) is None or not all(is_usable(x) for x in values if isinstance(x, torch.Tensor)):
        return False
    try:
        got = Translation({each: tree_map(_stand_in, each.meta["val"]) for each in node.all_input_nodes}).alone(node)
    except (Error, NotImplementedError, TypeError):  # the last is for a keyword that the converter does not know
        return False
    pairs = (
        [(got, node)] if not isinstance(got, list) else [(got[user.args[1]], user) for user in node.users if user.users]
    )
    return all(x is not None and same(x.shape, tuple(map(hint, like.meta["val"].shape))) for x, like in pairs)


def _stand_in(value: Any) -> Any:
    return (
        input("x", [*map(hint, value.shape)], DTYPES[value.dtype]) if isinstance(value, torch.Tensor) else hint(value)
    )


def _stages(module: GraphModule, left: set[Node]) -> dict[Node, int]:
    """Counts stages back from the end. Even ones run in PyTorch, and each node runs as late as it can."""
    stages: dict[Node, int] = {}
    latest_random = 0
    for node in reversed(module.graph.nodes):
        stage = max((stages[user] for user in node.users), default=0)
        if node in left and torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            stage = latest_random = max(stage + stage % 2, latest_random)  # draws keep their order
        elif node.op == "call_function" and node.target is not operator.getitem and not is_arithmetic(node):
            stage += stage % 2 == (node in left)
        stages[node] = stage
    return {node: stages[node.args[0] if node.target is operator.getitem else node] for node in stages}
