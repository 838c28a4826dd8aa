"""Builds a node from text such as `linear(float32[1,4096], q4_0[4096,4096])`. Nothing in the text is executed."""

import ast
import itertools
from typing import Any

import numpy as np

import ggjit as gg
from ggjit.discovery import load_plugins
from ggjit.graph.cases import Data
from ggjit.graph.dtypes import as_dtype
from ggjit.graph.leaves import static_shape
from ggjit.graph.lookup import find_op
from ggjit.testing.blocks import random_weights
from ggjit.testing.conformance import draw


def node_from(text: str) -> gg.Tensor:
    """`dtype[sizes]` is an input. It is a random constant if the dtype is a block format, or within `constant()`."""
    random, numbers = np.random.default_rng(0), itertools.count()

    def built(tree: ast.expr, is_constant: bool = False) -> Any:
        match tree:
            case ast.Call(ast.Name("constant"), [ast.Subscript() as tensor], []):
                return built(tensor, is_constant=True)
            case ast.Call(ast.Name(op), operands, keywords):
                options = {str(each.arg): built(each.value) for each in keywords}
                return find_op("--node", op).build(*map(built, operands), **options)
            case ast.Subscript(ast.Name(name), sizes):
                dtype, shape = as_dtype(name), tuple(map(int, static_shape("--node", ast.literal_eval(sizes))))
                if dtype.is_quantized:
                    return random_weights(tuple(map(int, gg.placeholder(shape, dtype).shape)), dtype, random)
                if is_constant:
                    return gg.constant(draw(Data(shape, name, low=0 if dtype.kind == "int" else -3), shape, random))
                return gg.input(f"x{next(numbers)}", shape, dtype)
            case ast.List(items):
                return [*map(built, items)]
        return ast.literal_eval(tree)

    load_plugins()
    try:
        node = built(ast.parse(text.strip(), mode="eval").body)
    except gg.Error:
        raise
    except (SyntaxError, TypeError, ValueError) as error:
        example = "linear(float32[1,64], q4_0[32,64])"
        raise gg.ArgumentError(f"--node: expected a call such as {example}, but {text!r} gives: {error}") from None
    first: gg.Tensor = node[0] if isinstance(node, tuple) and node else node
    return first
