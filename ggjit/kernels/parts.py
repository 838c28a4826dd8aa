"""What the loop kernels of all targets share: the ops that they take, and the parts that a group's loop is run in."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ggjit.graph.dims import Dim, product, same, upper
from ggjit.graph.dtypes import COMPLEX64, COMPLEX128, FLOAT64, INT8, INT32, DType
from ggjit.graph.op import OPS
from ggjit.graph.patterns import AnyCustomOp, Pattern
from ggjit.graph.tensor import Tensor
from ggjit.kernels.in_place import read_in_step
from ggjit.kernels.registry import YES, Match, Support, no
from ggjit.kernels.temporary import temporary
from ggjit.loops.divide import Temporary, by_branches, in_pieces
from ggjit.loops.expressions import Expression
from ggjit.loops.ir import Load, Loop, Reduce
from ggjit.loops.lowering import FAMILIES
from ggjit.loops.simplify import simplify

LOWERED: dict[str | Pattern, str] = {op: family for op, family in FAMILIES.items() if not OPS[op].view}
LOWERED[AnyCustomOp("lowering")] = "lowering"
PRODUCTS = ("matmul", "linear")
WITH_WEIGHTS = (*PRODUCTS, "expert_linear")
_FEW_TERMS = 4


def avoids(dtypes: Container[DType], match: Match) -> Support:
    """Says no if any of the nodes, or of their operands, has one of some dtypes that a kernel lacks."""
    for node in match.nodes:
        for tensor in (node, *node.inputs):
            if tensor.dtype in dtypes:
                return no(f"it has no {tensor.dtype} arithmetic")
    return YES


no_float64 = partial(avoids, {FLOAT64, COMPLEX64, COMPLEX128})


def is_thin(node: Tensor) -> bool:
    """Whether a product uses no element often: it has at most one row or one column, or its sums are very short."""
    rows = product(node.shape[:-1]) if node.inputs[1].ndim == 2 else node.shape[-2]
    return upper(node.inputs[0].shape[-1]) <= _FEW_TERMS or min(upper(rows), upper(node.shape[-1])) <= 1


def is_byte_product(node: Tensor) -> bool:
    """Whether a product in int32 has int8 weights, and a first operand that was widened from int8."""
    x, weights = node.inputs[0].base, node.inputs[1]
    return node.dtype is INT32 and weights.dtype is INT8 and x.op == "astype" and x.inputs[0].dtype is INT8


def suits_a_loop(match: Match) -> Support:
    node = match.root
    if node.op in PRODUCTS and node.inputs[1].dtype.is_quantized:
        return no("it does not multiply blocks")
    if node.op in PRODUCTS and node.dtype.kind != "int" and not is_thin(node):
        return no("it multiplies only integers, very short rows, or a single row or column")
    return YES


class Part(NamedTuple):
    """The loop of one launch. Its buffers are numbered from 0: first those that it writes, then those that it reads."""

    loop: Loop
    dims: tuple[Dim, ...]


class Division(NamedTuple):
    parts: list[tuple[Part, list[int]]]
    """Each with the number that each of its buffers has in the group, which is negative for a temporary."""
    temporaries: list[Temporary]
    in_step: set[int]
    """The operands that are read only where the result is written."""

    def bound(
        self, tensors: Sequence[Tensor], dtype: Callable[[DType], DType] = lambda dtype: dtype
    ) -> Iterator[tuple[int, tuple[Tensor, ...], list[Tensor], list[Tensor]]]:
        """For each part: its number, the tensors that it writes and reads, and those whose memory it may take."""
        barred = {x.home for n, x in enumerate(tensors) if n not in self.in_step or not same(x.layout.offset, 0)}
        donors = [tensors[number].home for number in sorted(self.in_step) if tensors[number].home not in barred]
        every = [*tensors, *(temporary(shape, dtype(kind)) for shape, kind in reversed(self.temporaries))]
        for number, (part, buffers) in enumerate(self.parts):
            own, count = [every[buffer] for buffer in buffers], len(part.loop.stores)
            yield number, tuple(own[:count]), own[count:], donors


def _renumbered(loop: Loop) -> tuple[Part, list[int]]:
    accesses = (*(store.target for store in loop.stores), *loop.loads)
    numbers = {old: new for new, old in enumerate(dict.fromkeys(access.buffer.number for access in accesses))}

    def renumber(node: Expression) -> Expression:
        return (
            node.buffer._replace(number=numbers[node.buffer.number])(*node.operands) if isinstance(node, Load) else node
        )

    return Part(loop.rewritten(renumber), loop.dims), list(numbers)


def divided(loop: Loop, piece: Callable[[Loop], Callable[[Reduce], int | None]], most_operands: int) -> Division:
    """`piece(loop)` is for `in_pieces`. A concatenation of more than `most_operands` gets a part for each."""
    loops: list[Loop] = []
    temporaries: list[Temporary] = []
    if len({load.buffer.number for load in loop.loads}) > most_operands:
        loops = [simplify(part) for part in by_branches(loop)]
    if len(loops) <= 1:
        loop = simplify(loop)
        loops, temporaries = in_pieces(loop, piece(loop))
    return Division([*map(_renumbered, loops)], temporaries, read_in_step(loops[0]) if len(loops) == 1 else set())
