"""Emits a program as a WGSL compute shader, whose entry point is `main`."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ggjit.kernels.gpu.ir import (
    BOOL,
    F16,
    I32,
    U32,
    Immediate,
    Instruction,
    InstructionOperand,
    KernelProgram,
    Memory,
    Space,
    Type,
    walk,
)
from ggjit.kernels.gpu.target import Target

_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "shl": "<<",
    "shr": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_CALLS = ("min", "max", "abs", "fma", "sqrt", "exp2", "floor", "round")
_EXPRESSIONS = {
    **{op: f"{{0}} {symbol} {{1}}" for op, symbol in _SYMBOLS.items()},
    **{op: f"{op}({{all}})" for op in (*_CALLS, "to_half", "dot4")},
    "neg": "-{0}",
    "not": "~{0}",
    "select": "select({2}, {1}, {0})",
    "copy": "{0}",
    "bitcast": "bitcast<{type}>({0})",
    "convert": "{type}({0})",
    "rsqrt": "inverseSqrt({0})",
    "from_half": "unpack2x16float({0}).x",
    "shuffle_xor": "subgroupShuffleXor({all})",
    "thread": "i32(local_index)",
    "group": "i32(group_id.x + group_id.y * group_count.x)",
}
_ON_BOOLS = {"not": "!{0}", "xor": "{0} != {1}"}
_STATEMENTS = {"barrier": "workgroupBarrier();", "break": "break;", "return": "return;"}
_NARROW_STORES = {"store8": 8, "store16": 16}

_HELPERS = {
    # A constant expression may not be infinite or NaN.
    "from_bits": "fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }",
    # In a function of its own, as naga's Metal output is wrong for two calls that share an operand.
    "dot4": "fn dot4(a: u32, b: u32, sum: i32) -> i32 { return sum + dot4I8Packed(a, b); }",
    # `pack2x16float` may round either way, and is undefined out of range.
    "to_half": """fn to_half(x: f32) -> u32 {
    let bits = bitcast<u32>(x) & 0x7fffffffu;
    let normal = (bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u;
    let tiny = bitcast<u32>(bitcast<f32>(bits) + 0.5f) - 0x3f000000u;
    let rounded = select(min(normal, 0x7c00u), tiny, bits < 0x38800000u);
    return select(rounded, 0x7e00u, bits > 0x7f800000u) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}""",
}


class Binding(NamedTuple):
    """What to bind at the next number of group 0. `sizes` is a uniform, and the rest is read-write storage."""

    space: Space
    window: int
    """For global memory, which of the launch's windows."""
    start: int
    """In bytes, from the start of that window."""
    size: int


class Shader(NamedTuple):
    source: str
    bindings: tuple[Binding, ...]


def _text(operand: InstructionOperand) -> str:
    if not isinstance(operand, Immediate):
        return f"v{operand.number}"
    type, number = operand.type, operand.value
    if type is BOOL:
        return "true" if number else "false"
    if not math.isfinite(number) or (number == 0 and math.copysign(1, number) < 0):
        return f"{type.value}(from_bits({struct.unpack('I', struct.pack('f', number))[0]:#x}u))"
    if type is I32 and number < 0:
        return f"i32({number})"
    if type is U32:
        return f"{int(number):#x}u" if number > 9 else f"{number}u"
    text = f"{number!r}{'i' if type is I32 else 'h' if type is F16 else 'f'}"
    return f"({text})" if number < 0 else text


def _vector(type: Type, width: int) -> str:
    return type.value if width == 1 else f"vec{width}<{type.value}>"


class _Declaration:
    """How one memory is declared and reached.

    WGSL gives an array one element type, and a store to part of a vector may rewrite the rest. So the elements are as
    wide as the narrowest store; or, with no stores, as the widest load. Narrow stores need atomic words.
    """

    def __init__(self, memory: Memory, uses: Sequence[Instruction], target: Target) -> None:
        self.memory, self.name = memory, f"{memory.space}{memory.number}"
        self.is_atomic = any(use.op not in ("load", "store") for use in uses)
        stored = [len(use.operands) - 1 for use in uses if use.op == "store"]
        self.width = min(stored) if stored else max(len(use.results) for use in uses)
        if self.is_atomic or memory.space in ("table", "sizes"):
            self.width = 4 if memory.space == "sizes" else 1
        self.elements = -(-memory.length // self.width)
        self.size = self.elements * self.width * memory.type.bytes
        self.pieces = target.bindings_for(self.size) if memory.space == "global" else 1
        self.piece_bytes = target.piece_bytes if self.pieces > 1 else self.size
        self._accessors: dict[str, str] = {}

    def declarations(self, bindings: list[Binding]) -> Iterator[str]:
        memory, space = self.memory, self.memory.space
        element = "atomic<u32>" if self.is_atomic else _vector(memory.type, self.width)
        sized = f"array<{element}, {self.elements}>"
        if space == "table":
            numbers = (float(x) if memory.type.is_float else int(x) for x in memory.contents)
            contents = ", ".join(_text(Immediate(memory.type, number)) for number in numbers)
            yield f"var<private> {self.name} = {sized}({contents});"
        elif space == "shared":
            yield f"var<workgroup> {self.name}: {sized};"
        else:
            kind, type = ("uniform", sized) if space == "sizes" else ("storage, read_write", f"array<{element}>")
            for start, name in zip(range(0, self.size, self.piece_bytes), self._names(), strict=True):
                yield f"@group(0) @binding({len(bindings)}) var<{kind}> {name}: {type};"
                bindings.append(Binding(space, memory.number, start, min(self.piece_bytes, self.size - start)))
        yield from self._accessors.values()

    def _names(self) -> list[str]:
        return [self.name] if self.pieces == 1 else [f"{self.name}_{piece}" for piece in range(self.pieces)]

    def _access(self, verb: str, template: str, index: str, value: str | None = None, gives: bool = False) -> str:
        """Fills a template with an element and a value; through a function, if the array has several bindings."""
        if self.pieces == 1:
            return template.format(f"{self.name}[{index}]", value)
        function, element = f"{verb}_{self.name}", _vector(self.memory.type, self.width)
        length = self.piece_bytes // (4 * self.width)
        actions = [template.format(f"{name}[i & {length - 1}]", "value") for name in self._names()]
        *others, last = (f"{{ {'return ' if gives else ''}{action}; }}" for action in actions)
        chain = "".join(f"if i < {(piece + 1) * length} {action}\n    else " for piece, action in enumerate(others))
        parameters = "i: i32" if value is None else f"i: i32, value: {element}"
        result = f" -> {element}" if gives else ""
        self._accessors[function] = f"fn {function}({parameters}){result} {{\n    {chain}{last}\n}}"
        return f"{function}({index})" if value is None else f"{function}({index}, {value})"

    def _element(self, index: str, ahead: int) -> str:
        index = index if self.width == 1 else f"({index} >> {self.width.bit_length() - 1}u)"
        return f"{index} + {ahead // self.width}" if ahead else index

    def load(self, index: str, results: Sequence[str]) -> Iterator[str]:
        for first in range(0, len(results), self.width):
            names = results[first : first + self.width]
            template = "atomicLoad(&{0})" if self.is_atomic else "{0}"
            loaded = self._access("load", template, self._element(index, first), gives=True)
            if self.width == 1:
                yield f"let {names[0]} = {loaded};"
                continue
            yield f"let {names[0]}s = {loaded};"
            for lane, name in enumerate(names):
                part = f".{'xyzw'[lane]}" if len(names) == self.width else f"[({index} & {self.width - 1}) + {lane}]"
                yield f"let {name} = {names[0]}s{part};"

    def store(self, index: str, values: Sequence[str]) -> Iterator[str]:
        template = "atomicStore(&{0}, {1})" if self.is_atomic else "{0} = {1}"
        for first in range(0, len(values), self.width):
            value = ", ".join(values[first : first + self.width])
            value = value if self.width == 1 else f"{_vector(self.memory.type, self.width)}({value})"
            yield f"{self._access('store', template, self._element(index, first), value)};"

    def atomic(self, verb: str, index: str, value: str) -> str:
        return self._access(verb, f"atomic{verb.title()}(&{{0}}, {{1}})", index, value, gives=True)

    def store_narrow(self, index: str, value: str, bits: int) -> Iterator[str]:
        word, mask = f"({index} >> {(32 // bits).bit_length() - 1}u)", f"{(1 << bits) - 1:#x}u"
        shift = f"(u32({index} & {32 // bits - 1}) * {bits}u)"
        yield f"{self.atomic('and', word, f'~({mask} << {shift})')};"
        yield f"{self.atomic('or', word, f'({value} & {mask}) << {shift}')};"


def _lines(body: Sequence[Instruction], arrays: dict[Memory, _Declaration]) -> Iterator[str]:
    for instruction in body:
        op, detail = instruction.op, instruction.detail
        operands, results = (list(map(_text, each)) for each in (instruction.operands, instruction.results))
        if op in ("if", "loop"):
            yield f"{' '.join((op, *operands))} {{"
            yield from (f"    {line}" for line in _lines(instruction.body, arrays))
            yield "}"
        elif op in _STATEMENTS:
            yield _STATEMENTS[op]
        elif op == "get":
            yield f"let {results[0]} = cell{detail.number};"
        elif op == "set":
            yield f"cell{detail.number} = {operands[0]};"
        elif op == "load":
            yield from arrays[detail].load(operands[0], results)
        elif op == "store":
            yield from arrays[detail].store(operands[0], operands[1:])
        elif op in _NARROW_STORES:
            yield from arrays[detail].store_narrow(operands[0], operands[1], _NARROW_STORES[op])
        elif op == "atomic_max":
            yield f"let {results[0]} = {arrays[detail].atomic('max', *operands)};"
        else:
            type = instruction.results[0].type
            template = _ON_BOOLS[op] if type is BOOL and op in _ON_BOOLS else _EXPRESSIONS[op]
            yield f"let {results[0]} = {template.format(*operands, all=', '.join(operands), type=type.value)};"


def shader(program: KernelProgram, target: Target) -> Shader:
    instructions = list(walk(program.body))
    arrays = {
        memory: _Declaration(memory, [each for each in instructions if each.detail is memory], target)
        for memory in program.memories
    }
    cells = [f"var cell{cell.number}: {cell.type.value};" for cell in program.cells]
    body = "".join(f"    {line}\n" for line in (*cells, *_lines(program.body, arrays)))
    bindings: list[Binding] = []
    head = [f"// {program.name}"]
    if any(result.type is F16 for each in instructions for result in each.results):
        head.append("enable f16;")
    head += [line for array in arrays.values() for line in array.declarations(bindings)]
    head += [text for name, text in _HELPERS.items() if f"{name}(" in body or any(f"{name}(" in x for x in head)]
    head += [
        f"@compute @workgroup_size({program.threads})",
        "fn main(",
        "    @builtin(local_invocation_index) local_index: u32,",
        "    @builtin(workgroup_id) group_id: vec3<u32>,",
        "    @builtin(num_workgroups) group_count: vec3<u32>,",
        ") {",
    ]
    return Shader("\n".join(head) + f"\n{body}}}\n", tuple(bindings))
