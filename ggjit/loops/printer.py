"""Writes a loop as Python-like text, for people to read."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ggjit.graph.dims import Size, same, upper
from ggjit.loops.expressions import INDEX, Affine, Apply, Axis, Branch, Const, Expression
from ggjit.loops.ir import Load, Lookup, Loop, MemRef, Reduce, Scan, walk
from ggjit.loops.passes import Pass, eagerly, passes, rows_of

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%"}
_INFIX |= {"pow": "**", "and": "&", "or": "|", "xor": "^", "less": "<", "less_equal": "<=", "equal": "=="}
_INFIX |= {"shift_left": "<<", "shift_right": ">>"}
_PREFIX = {"negative": "-", "not": "~"}
_WORDS = {"at_least": "max", "at_most": "min", "select": "where", "quick_exp": "exp"}
_TOTALS = {
    "add": "sum",
    "multiply": "product",
    "at_least": "peak",
    "maximum": "peak",
    "minimum": "least",
    "or": "found",
}
_LONGEST_TEXT = 48  # a longer expression gets a line and a name of its own


class _Printer:
    def __init__(self, buffers: Mapping[int, str]) -> None:
        self.lines: list[str] = []
        self._buffers, self._depth = dict(buffers), 0
        self._texts: dict[Expression, str] = {}
        self._axes: dict[Axis, str] = {}
        self._counts: Counter[str] = Counter()

    def _name(self, stem: str) -> str:
        self._counts[stem] += 1
        name = f"{stem}{self._counts[stem]}"
        return self._name(stem) if name in self._buffers.values() else name

    def _say(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def _axis(self, axis: Axis) -> str:
        if axis not in self._axes:
            letters = (x for x in "ijklmn" if x not in (*self._axes.values(), *self._buffers.values()))
            self._axes[axis] = next(letters, None) or self._name("i")
        return self._axes[axis]

    def _inside(self, axes: Sequence[Axis]) -> Iterator[None]:
        outside = self._texts
        self._texts = {node: text for node, text in outside.items() if node.free.isdisjoint(axes)}
        for axis in axes:
            self._say(f"for {self._axis(axis)} in range({_size(axis.size)}):")
            self._depth += 1
        yield
        self._texts, self._depth = outside, self._depth - len(axes)

    def _place(self, value: Expression, axes: Sequence[Axis]) -> Load | None:
        if not axes:
            return None
        number = -len(self._buffers) - 1
        self._buffers[number] = self._name("row")
        return MemRef(number, value.dtype, tuple(axis.size for axis in axes), ())(*axes)

    def loop(self, loop: Loop) -> None:
        rows = rows_of(loop)
        for _ in self._inside([axis for axis in loop.stores[0].axes if axis in rows]):
            for each in passes(loop, rows, self._place):
                self._pass(each)

    def _pass(self, each: Pass) -> None:
        nodes = eagerly(each.roots, self._texts)
        varying = [node for node in nodes if not node.free.isdisjoint(each.axes)]
        hoisted = [
            x for node in varying for x in node.eager if x.free.isdisjoint(each.axes) and isinstance(x, Apply | Reduce)
        ]
        self._define(hoisted, always=hoisted)
        totals = {node: self._name(_TOTALS[node.op]) for node in each.reductions}
        scans = {node: self._name(_TOTALS[node.op]) for node in nodes if isinstance(node, Scan)}
        for neutral, name in ((x.neutral, name) for named in (totals, scans) for x, name in named.items()):
            self._say(f"{name} = {self._text(neutral)}")
        for _ in self._inside(each.axes):
            for scan, name in scans.items():
                self._define(scan.operands[:1])
                self._assign(name, scan.op, scan.operands[0])
                self._texts[scan] = name
            self._define(each.roots)
            for target, value, _, mode in each.stores:
                self._assign(self._text(target), mode, value)
            for node, name in totals.items():
                self._assign(name, node.op, node.body)
        self._texts.update(totals.items())

    def _assign(self, place: str, op: str, value: Expression) -> None:
        term = _bare(self._texts[value])
        if op == "set" or op in _INFIX:
            self._say(f"{place} {_INFIX.get(op, '')}= {term}")
        else:
            self._say(f"{place} = {_WORDS.get(op, op)}({place}, {term})")

    def _define(self, roots: Sequence[Expression], always: Sequence[Expression] = ()) -> None:
        """Finds the text of each root, and gives a line of its own to what is long or used twice."""
        nodes = eagerly(roots, self._texts)
        uses = Counter(itertools.chain(roots, *(node.eager for node in nodes)))
        for node in nodes:
            text = self._text(node)
            is_simple = isinstance(node, Load | Const | Axis | Affine) or (node in roots and uses[node] == 1)
            if node in always or (not is_simple and (uses[node] > 1 or len(text) > _LONGEST_TEXT)):
                self._say(f"{(name := self._name('t'))} = {_bare(text)}")
                text = name
            self._texts[node] = text

    def _text(self, expression: Expression) -> str:
        texts: dict[Expression, str] = {}
        for node in walk([expression], known=self._texts):
            operands = [self._texts[x] if x in self._texts else texts[x] for x in node.operands]
            texts[node] = self._spelled(node, operands)
        return self._texts.get(expression) or texts[expression]

    def _spelled(self, node: Expression, operands: list[str]) -> str:
        listed = ", ".join(map(_bare, operands))
        match node:
            case Const():
                return f"{node.value:.8g}" if isinstance(node.value, float) else str(node.value)
            case Axis():
                return self._axis(node)
            case Affine():
                return _sum(operands, node.detail[1:], node.detail[0])
            case Load():
                return self._buffers[node.buffer.number] + (f"[{listed}]" if operands else "")
            case Lookup():
                return f"table[{listed}]"
            case Branch():
                return f"({operands[1]} if {_bare(operands[0])} else {operands[2]})"
            case Reduce():
                loops = " ".join(f"for {self._axis(axis)} in range({_size(axis.size)})" for axis in node.axes)
                return f"{_TOTALS[node.op]}({_bare(operands[0])} {loops})"
            case Apply(op="after"):
                return operands[0]
            case Apply(op="convert" | "saturate" | "bitcast" | "narrow"):
                dtype = node.detail[1] if node.op == "narrow" else node.dtype
                is_size = node.operands[0].dtype is INDEX and not node.free
                return operands[0] if is_size else f"{'bits_as_' * (node.op == 'bitcast')}{dtype}({listed})"
            case Apply(op="fma"):
                return "({} * {} + {})".format(*operands)
            case Apply(op=op) if op in _INFIX:
                return f"({f' {_INFIX[op]} '.join(map(str, (*operands, *node.detail[1:])))})"
            case Apply(op=op):
                return _PREFIX[op] + operands[0] if op in _PREFIX else f"{_WORDS.get(op, op)}({listed})"
        return f"{type(node).__name__.lower()}({listed})"


def _size(size: Size) -> str:
    """A Dim's name is the user's text."""
    return str(size) if str(size).isprintable() else ascii(str(size))


def _sum(parts: Sequence[str], factors: Sequence[Size], offset: Size) -> str:
    def times(factor: Size, part: str) -> str:
        text = _size(factor) if " " not in _size(factor) else f"({_size(factor)})"
        return part if same(factor, 1) else f"-{part}" if same(factor, -1) else f"{text} * {part}"

    ordered = sorted(zip(factors, parts, strict=True), key=lambda term: (-upper(term[0]), term[1]))
    texts = [*itertools.starmap(times, ordered), *([] if same(offset, 0) and parts else [_size(offset)])]
    text = " + ".join(texts).replace("+ -", "- ")
    return f"({text})" if " " in text else text


def _bare(text: str) -> str:
    """Without the brackets that enclose all of it."""
    depths = itertools.accumulate({"(": 1, ")": -1}.get(letter, 0) for letter in text[:-1])
    return text[1:-1] if text.startswith("(") and all(depths) else text


def show(loop: Loop, buffers: Mapping[int, str]) -> str:
    """`buffers` has a name for each buffer's number."""
    printer = _Printer(buffers)
    printer.loop(loop)
    return "\n".join(printer.lines)
