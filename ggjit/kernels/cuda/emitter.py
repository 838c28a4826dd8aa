"""Emits a program as LLVM IR for NVPTX.

A kernel takes a pointer to each window, then one to its live sizes and one to the status memory. Its grid has one
axis, and all its shared memory is dynamic. Beyond the ops that every emitter knows, there are:

    Op              Operands    Meaning
    address         index       where an element of the Memory in `detail` lies; only `ptx` can use it
    pack_halves     F32, F32    the bits of the two nearest float16s, the first in the low half
    ptx             any         the Assembly in `detail`
    resident                    as many blocks as `detail` says must fit on a multiprocessor
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple

from ggjit.kernels.gpu.ir import (
    BOOL,
    F16,
    F32,
    I32,
    U32,
    Immediate,
    Instruction,
    InstructionOperand,
    KernelProgram,
    Memory,
    Type,
    walk,
)


class Assembly(NamedTuple):
    """One PTX instruction. `$0` and on are its results, and then its operands."""

    text: str
    is_pure: bool = False
    """If not, it keeps its place among the memory accesses, and a whole warp may have to reach it together."""


_TYPES = {BOOL: "i1", I32: "i32", U32: "i32", F32: "float", F16: "half"}
_SUFFIXES = {I32: "i32", U32: "i32", F32: "f32", F16: "f16"}
_GLOBAL, _SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
_CONSTRAINTS = {"i32": "r", "float": "f", _GLOBAL: "l", _SHARED: "l"}

# For signed integers, unsigned ones and floats.
_OPERATORS = {
    **{op: (op, op, f"f{op}") for op in ("add", "sub", "mul")},
    **{op: (op, op, op) for op in ("and", "or", "xor", "shl")},
    **{op: (f"icmp s{op}", f"icmp u{op}", f"fcmp o{op}") for op in ("lt", "le", "gt", "ge")},
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
    "div": ("sdiv", "udiv", "fdiv"),
    "shr": ("ashr", "lshr", ""),
}
_INTRINSICS = {
    **{op: ("", "", op) for op in ("fma", "sqrt", "floor")},
    "round": ("", "", "roundeven"),
    "min": ("smin", "umin", "minnum"),
    "max": ("smax", "umax", "maxnum"),
}
# LLVM's own exp2 becomes a library call, on which NVPTX ends the process.
_INSTRUCTIONS = {
    "exp2": Assembly("ex2.approx.ftz.f32 $0, $1;", is_pure=True),
    "rsqrt": Assembly("rsqrt.approx.f32 $0, $1;", is_pure=True),
    "dot4": Assembly("dp4a.s32.s32 $0, $1, $2, $3;", is_pure=True),
}
_SHUFFLE = Assembly("shfl.sync.bfly.b32 $0, $1, $2, 31, -1;")
_SPECIAL_REGISTERS = {"thread": "tid", "group": "ctaid"}
_MAX_DISPLACEMENT = 1 << 16  # indices stay this far inside 32 bits


class Term(NamedTuple):
    """A value of the IR."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def _integer(number: int, type: str = "i32") -> Term:
    return Term(type, str(number))


def _constant(type: Type, number: float) -> Term:
    if type is F16:
        return Term("half", f"0xH{struct.pack('>e', number).hex()}")
    return Term("float", f"0x{struct.pack('>d', number).hex()}") if type is F32 else _integer(int(number), _TYPES[type])


def _family(type: Type) -> int:
    return 2 if type.is_float else int(type is not I32)


def _vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class _Emitter:
    def __init__(self, program: KernelProgram) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.resident = 1
        self._numbers = itertools.count()
        self._terms: dict[InstructionOperand, Term] = {}
        self._sums: dict[InstructionOperand, tuple[InstructionOperand, int]] = {}
        self._exits: list[str] = []
        self._cells = {cell: self.compute("ptr", f"alloca {_TYPES[cell.type]}") for cell in program.cells}
        self._shared_bytes = 0
        self._starts = {memory: self._declare(memory) for memory in program.memories}

    def _declare(self, memory: Memory) -> Term:
        array = f"[{memory.length} x {_TYPES[memory.type]}]"
        if memory.space == "table":
            contents = ", ".join(str(_constant(memory.type, number)) for number in memory.contents)
            self.declarations[f"@table{memory.number} = private constant {array} [{contents}], align 16"] = None
            return Term("ptr", f"@table{memory.number}")
        if memory.space == "shared":
            self.declarations["@shared = external addrspace(3) global [0 x i8], align 16"] = None
            start, self._shared_bytes = self._shared_bytes, self._shared_bytes + shared_size(memory)
            return self._advanced(Term(_SHARED, "@shared"), "i8", _integer(start))
        return Term(_GLOBAL, f"%{memory.space}{memory.number if memory.space == 'global' else ''}")

    def compute(self, type: str, expression: str) -> Term:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"  {name} = {expression}")
        return Term(type, name)

    def cast(self, how: str, value: Term, type: str) -> Term:
        return value if value.type == type else self.compute(type, f"{how} {value} to {type}")

    def operator(self, op: str, a: Term, b: Term) -> Term:
        return self.compute("i1" if "cmp" in op else a.type, f"{op} {a}, {b.name}")

    def call(self, type: str, name: str, *arguments: Term) -> Term:
        self.declarations[f"declare {type} @llvm.{name}({', '.join(each.type for each in arguments)})"] = None
        return self._called(type, f"@llvm.{name}({', '.join(map(str, arguments))})")

    def _called(self, type: str, callee: str) -> Term:
        if type != "void":
            return self.compute(type, f"call {type} {callee}")
        self.lines.append(f"  call void {callee}")
        return Term(type, "")

    def _term(self, operand: InstructionOperand) -> Term:
        return _constant(operand.type, operand.value) if isinstance(operand, Immediate) else self._terms[operand]

    def body(self, instructions: Sequence[Instruction]) -> None:
        for instruction in instructions:
            operands = list(map(self._term, instruction.operands))
            if instruction.op in ("if", "loop", "break", "return"):
                self._control(instruction, operands)
            elif isinstance(instruction.detail, Memory):
                self._terms.update(zip(instruction.results, self._access(instruction, operands), strict=True))
            elif assembly := instruction.detail if instruction.op == "ptx" else _INSTRUCTIONS.get(instruction.op):
                types = [_TYPES[result.type] for result in instruction.results]
                self._terms.update(zip(instruction.results, self._assembled(assembly, types, operands), strict=True))
            elif instruction.op == "barrier":
                self.call("void", "nvvm.barrier.cta.sync.aligned.all", _integer(0))
            elif instruction.op == "resident":
                self.resident = instruction.detail
            elif instruction.op == "set":
                self.lines.append(f"  store {operands[0]}, {self._cells[instruction.detail]}")
            else:
                self._terms[instruction.results[0]] = self._expression(instruction, operands)
                self._note_sum(instruction)

    def _control(self, instruction: Instruction, operands: Sequence[Term]) -> None:
        inside, after = (f"b{next(self._numbers)}" for _ in range(2))
        if instruction.op == "if":
            self.lines += [f"  br {operands[0]}, label %{inside}, label %{after}", f"{inside}:"]
            self.body(instruction.body)
            last = f"br label %{after}"
        elif instruction.op == "loop":
            self.lines += [f"  br label %{inside}", f"{inside}:"]
            self._exits.append(after)
            self.body(instruction.body)
            self._exits.pop()
            last = f"br label %{inside}"
            if any(each.op == "ptx" for each in walk(instruction.body)):  # ptxas would unroll these until they spill
                node = f"!{next(self._numbers)}"
                self.declarations[f'{node} = distinct !{{{node}, !{{!"llvm.loop.unroll.disable"}}}}'] = None
                last += f", !llvm.loop {node}"
        else:
            last = "ret void" if instruction.op == "return" else f"br label %{self._exits[-1]}"
        self.lines += [f"  {last}", f"{after}:"]

    def _assembled(self, assembly: Assembly, types: Sequence[str], operands: Sequence[Term]) -> list[Term]:
        constraints = [*(f"={_CONSTRAINTS[type]}" for type in types), *(_CONSTRAINTS[x.type] for x in operands)]
        constraints += [] if assembly.is_pure else ["~{memory}"]
        effect, attributes = ("", "memory(none) willreturn") if assembly.is_pure else ("sideeffect ", "convergent")
        type = f"{{ {', '.join(types)} }}" if len(types) > 1 else types[0] if types else "void"
        code = f'asm {effect}"{assembly.text}", "{",".join(constraints)}"'
        result = self._called(type, f"{code}({', '.join(map(str, operands))}) nounwind {attributes}")
        if len(types) == 1:
            return [result]
        return [self.compute(type, f"extractvalue {result}, {number}") for number, type in enumerate(types)]

    def _expression(self, instruction: Instruction, operands: list[Term]) -> Term:
        op, result = instruction.op, instruction.results[0].type
        type = _TYPES[result]
        if op in _SPECIAL_REGISTERS:
            return self.call(type, f"nvvm.read.ptx.sreg.{_SPECIAL_REGISTERS[op]}.x")
        if op == "get":
            return self.compute(type, f"load {type}, {self._cells[instruction.detail]}")
        first, given = operands[0], instruction.operands[0].type
        if op in _OPERATORS:
            return self.operator(_OPERATORS[op][_family(given)], first, self._defined(instruction, operands[1]))
        if op in _INTRINSICS:
            return self.call(type, f"{_INTRINSICS[op][_family(given)]}.{_SUFFIXES[given]}", *operands)
        match op:
            case "copy" | "bitcast":
                return self.cast("bitcast", first, type)
            case "convert":
                return self._converted(first, given, result)
            case "select":
                return self.compute(type, f"select {', '.join(map(str, operands))}")
            case "not":
                return self.operator("xor", first, _integer(-1))
            case "neg":
                return self.compute(type, f"fneg {first}" if given.is_float else f"sub i32 0, {first.name}")
            case "abs" if given.is_float:
                return self.call(type, f"fabs.{_SUFFIXES[given]}", first)
            case "abs":
                return self.call(type, "abs.i32", first, _integer(0, "i1")) if given is I32 else first
            case "from_half":
                return self.cast("fpext", self.cast("bitcast", self.cast("trunc", first, "i16"), "half"), type)
            case "to_half":
                return self.cast("zext", self.cast("bitcast", self.cast("fptrunc", first, "half"), "i16"), type)
            case "shuffle_xor":
                bits = self.cast("bitcast", first, {BOOL: "i1", F16: "i16"}.get(given, "i32"))
                (word,) = self._assembled(_SHUFFLE, ["i32"], [self.cast("zext", bits, "i32"), operands[1]])
                return self.cast("bitcast", self.cast("trunc", word, bits.type), type)
            case "pack_halves":
                return self.cast("bitcast", self.cast("fptrunc", self._gathered(operands), "<2 x half>"), type)
        raise AssertionError(f"there is no op {op!r}")

    def _defined(self, instruction: Instruction, second: Term) -> Term:
        """Changes the second operand so that a shift's count wraps and a divisor of 0 is 1, as in WGSL but not LLVM."""
        if instruction.op in ("shl", "shr"):
            return self.operator("and", second, _integer(31))
        if instruction.op == "div" and second.type == "i32":
            return self.compute("i32", f"select {self.operator('icmp eq', second, _integer(0))}, i32 1, {second}")
        return second

    def _converted(self, value: Term, source: Type, target: Type) -> Term:
        type = _TYPES[target]
        if not target.is_float:
            return self.call(type, f"fpto{'si' if target is I32 else 'ui'}.sat.i32.{_SUFFIXES[source]}", value)
        if source.is_float:
            return self.cast("fpext" if target is F32 else "fptrunc", value, type)
        return self.cast("sitofp" if source is I32 else "uitofp", value, type)

    def _gathered(self, values: Sequence[Term]) -> Term:
        if len(values) == 1:
            return values[0]
        vector = Term(_vector(values[0].type, len(values)), "poison")
        for lane, value in enumerate(values):
            vector = self.compute(vector.type, f"insertelement {vector}, {value}, i32 {lane}")
        return vector

    def _note_sum(self, instruction: Instruction) -> None:
        """Remembers an index as a value plus a number. Accesses that share the value then share a register."""
        if instruction.op == "add" and instruction.results[0].type is I32:
            value, number = sorted(instruction.operands, key=lambda operand: isinstance(operand, Immediate))
            if isinstance(number, Immediate) and not isinstance(value, Immediate):
                value, earlier = self._sums.get(value, (value, 0))
                if abs(earlier + number.value) < _MAX_DISPLACEMENT:
                    self._sums[instruction.results[0]] = value, earlier + int(number.value)

    def _advanced(self, pointer: Term, element: str, count: Term) -> Term:
        return self.compute(pointer.type, f"getelementptr {element}, {pointer}, {count}")

    def _access(self, instruction: Instruction, operands: Sequence[Term]) -> list[Term]:
        op, memory = instruction.op, instruction.detail
        index, *values = operands
        narrow = {"store8": 1, "store16": 2}.get(op)
        element, size = (f"i{8 * narrow}", narrow) if narrow else (_TYPES[memory.type], memory.type.bytes)
        pointer = self._starts[memory]
        if known := self._sums.get(instruction.operands[0]):
            pointer, index = self._advanced(pointer, element, self._terms[known[0]]), _integer(known[1])
        pointer = self._advanced(pointer, element, index)
        if op == "address":
            return [pointer]
        if op == "atomic_max":
            return [self.compute(element, f"atomicrmw umax {pointer}, {values[0]} monotonic")]
        if op != "load":
            stored = self._gathered([self.cast("trunc", value, element) for value in values])
            self.lines.append(f"  store {stored}, {pointer}, align {size * len(values)}")
            return []
        lanes = len(instruction.results)
        loaded = self.compute(type := _vector(element, lanes), f"load {type}, {pointer}, align {size * lanes}")
        if lanes == 1:
            return [loaded]
        return [self.compute(element, f"extractelement {loaded}, i32 {lane}") for lane in range(lanes)]


def shared_size(memory: Memory) -> int:
    return -(-memory.length * memory.type.bytes // 16) * 16


def emit(program: KernelProgram, name: str, window_bytes: Sequence[int]) -> str:
    emitter = _Emitter(program)
    emitter.body(program.body)
    parameters = [f"dereferenceable({size}) %global{number}" for number, size in enumerate(window_bytes)]
    signature = f"@{name}({', '.join(f'{_GLOBAL} align 16 {each}' for each in (*parameters, '%sizes', '%status'))})"
    attributes = f'convergent nounwind "nvvm.reqntid"="{program.threads}" "nvvm.minctasm"="{emitter.resident}"'
    lines = [f"define ptx_kernel void {signature} {attributes} {{", *emitter.lines, "  ret void", "}"]
    return "\n".join([*emitter.declarations, *lines])
