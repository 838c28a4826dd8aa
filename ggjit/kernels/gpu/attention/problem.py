"""What every form of attention shares: its operands, which keys a query sees, and the online softmax."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from ggjit.graph.dims import Shape, exact_quotient, upper
from ggjit.graph.dtypes import FLOAT32, as_dtype
from ggjit.graph.ops.attention import optional_inputs
from ggjit.graph.ops.views import permute_dims
from ggjit.graph.patterns import Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.ir import BOOL, F32, U32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.values import Index, Value, Variable
from ggjit.kernels.gpu.views import View, from_bits, to_bits
from ggjit.kernels.registry import Match
from ggjit.loops.series import LOWEST

ATTRS = ("causal", "window", "positioned", "masked", "spelled_in", "fill")

_MINUS_INFINITY = 0xFF800000
_BLOCK = 128  # terms; with 131,072 keys of one score and no blocks, the error was 1e-6


@dataclass(frozen=True)
class WithMergedHeads:
    """Attention alone; or with the copy that puts its axes in another order, which it then writes directly."""

    roots: Collection[str] = ("attention", "copy")

    def match(self, root: Tensor, uses: Uses) -> tuple[Tensor, ...] | None:
        if root.op == "attention":
            return (root,)
        (view,) = root.inputs
        is_reordered = view.op == "permute_dims" and view.inputs[0].op == "attention"
        return (view.base, root) if is_reordered and uses.is_viewed_only_by(view.base, root) else None


class Options(NamedTuple):
    scale: float
    causal: bool
    window: int | None
    spelled_in: str | None
    fill: float


def operands(match: Match) -> tuple[Tensor, tuple[Tensor | None, ...], Options]:
    """The output, with the axes that attention gives it; then the rest of what a `Problem` is made of."""
    node, out = match.nodes[0], match.root
    if out is not node:
        axes = out.inputs[0].attrs["axes"]
        out = permute_dims(out, sorted(range(out.ndim), key=axes.__getitem__))
    return out, (*node.inputs[:3], *optional_inputs(node)), Options(*(node.attrs[name] for name in Options._fields))


def sharing(q: Tensor | View, keys: Tensor | View) -> int:
    """How many heads of queries have the same keys."""
    return upper(exact_quotient(q.shape[-3], keys.shape[-3]) or 1)


class Problem:
    """One entry of the batch. `shape` is the whole result's."""

    def __init__(self, shape: Shape, inputs: Sequence[View | None], options: Options, batch: Index) -> None:
        q, keys, values, positions, mask = inputs
        assert q and keys and values
        self._k, self._options, axes = q.k, options, len(shape) - 3
        self.q, self.keys, self.values = (
            x.broadcast_to((*shape[:axes], *x.shape[-3:])).flat(batch, axes) for x in (q, keys, values)
        )
        self.tokens, self.key_count = shape[-2], keys.shape[-2]
        self._positions = positions and positions.broadcast_to(shape[:-1]).flat(batch, axes)
        self._mask = mask and mask.broadcast_to((*shape[:-1], self.key_count)).flat(batch, axes)
        self.scale, self.is_masked = options.scale, bool(mask)

    def of_head(self, head: Value) -> tuple[View, View]:
        """The keys and the values."""
        shared = head // sharing(self.q, self.keys)
        return self.keys.at(shared), self.values.at(shared)

    def visible(self, head: Value, token: Value) -> tuple[Value, Value]:
        """The first key that a query may see, and the one after the last. A bad position fails the call."""
        k, window = self._k, self._options.window
        stop = k.index(k.size(self.key_count))
        if self._positions:
            position = self._positions[head, token]
            stop = k.check_index("attention", position, 0, self.key_count).select(position + 1, 0)
        elif self._options.causal:
            stop = (token + k.size(self.key_count - self.tokens + 1)).at_least(0)
        is_narrow = window is not None and window < upper(self.key_count)
        return (stop - window).at_least(0) if window and is_narrow else k.index(0), stop

    def score(self, dot: Value, head: Value, token: Value, key: Value, inside: Value) -> Score:
        """`inside` says whether the key is in the query's range. If it is not, it need not exist."""
        value, seen = dot * self._options.scale, inside
        if self._mask:
            entry = self._mask[head, token, inside.select(key, 0)]
            if spelled_in := self._options.spelled_in:
                value = entry.select(value, self._options.fill) if entry.type is BOOL else value + entry
                if (dtype := as_dtype(spelled_in)) is not FLOAT32:
                    value = from_bits(to_bits(value, dtype), dtype)
            elif entry.type is BOOL:
                seen &= entry
            else:
                value, seen = value + entry, seen & (entry.bitcast(U32) != _MINUS_INFINITY)
        return Score(seen.select(value, LOWEST), seen)


def decay(value: Value, peak: Value, lift: int = 0) -> Value:
    """exp(value − peak) · 2^lift."""
    return (value - peak).fma(math.log2(math.e), lift).apply("exp2")


class Score(NamedTuple):
    value: Value
    seen: Value


class Softmax:
    """The online softmax of a thread's queries. The keys of a query are shared among `span` neighbouring threads."""

    def __init__(self, k: KernelBuilder, sums: Sequence[Sequence[Variable]]) -> None:
        """`sums` are each query's weighted values."""
        self._k = k
        self.peaks = [k.variable(F32, LOWEST) for _ in sums]
        self._totals = [k.variable(F32) for _ in sums]
        self._running = [[total, *cells] for total, cells in zip(self._totals, sums, strict=True)]

    def steps(self, first: Value, stop: Value, step: int, most: int, teams: int = 1) -> Iterator[Value]:
        """A loop over at most `most` keys, whose values `teams` share. A long one sums in blocks, and those in more."""
        lengths = [step, max(step, _BLOCK * teams)]
        while 2 * lengths[-1] < most:
            lengths.append(lengths[-1] * _BLOCK)
        return self._in_blocks(first, stop, lengths[:-1])

    def _in_blocks(self, first: Value, stop: Value, lengths: Sequence[int]) -> Iterator[Value]:
        k, (*shorter, length) = self._k, lengths
        if not shorter:
            yield from k.range(first, stop, length)
            return
        rows = [[(each, k.variable(F32)) for each in row] for row in self._running]
        for start in k.range(first, stop, length):
            before = [peak.value for peak in self.peaks]
            yield from self._in_blocks(start, start + (stop - start).at_most(length), shorter)
            for row, old, peak in zip(rows, before, self.peaks, strict=True):
                for each, earlier in row:
                    earlier.value, each.value = earlier.value.fma(decay(old, peak.value), each.value), 0
        for each, earlier in itertools.chain(*rows):
            each.value = earlier.value

    def weights(self, scores: Sequence[Sequence[Score]], span: int) -> list[list[Value]]:
        """For each query's next keys; and its sums so far are scaled to match.

        A hidden key gets −1, so that its value can be skipped: that may be NaN.
        """
        highest = [
            reduce(Value.at_least, (score.value for score in row), peak.value)
            for row, peak in zip(scores, self.peaks, strict=True)
        ]
        weights: list[list[Value]] = [[] for _ in scores]
        for query, peak in enumerate(self._k.reduce_each(highest, Value.at_least, span)):
            fading, self.peaks[query].value = decay(self.peaks[query].value, peak), peak
            for each in self._running[query]:
                each.value *= fading
            for value, seen in scores[query]:
                self._totals[query].value += seen.select(decay(value, peak), 0.0)
                weights[query].append(seen.select(decay(value, peak), -1.0))
        return weights

    def totals(self, span: int) -> list[Value]:
        return self._k.reduce_each([total.value for total in self._totals], span=span)


def is_seen(weight: Value) -> Value:
    """By its bits, as a shader compiler need not compare a NaN rightly."""
    return weight.bitcast(U32) != 0xBF800000


def normalised(weighted: Value, total: Value) -> Value:
    """A query that sees no key gives zeros."""
    return weighted / (total.bitcast(U32) == 0).select(1.0, total)
