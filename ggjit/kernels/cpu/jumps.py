"""The launches of control flow: a jump, and a small loop that is compiled into one kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from llvmlite import ir

from ggjit.graph.dims import Size, dims_in, product, same
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch, TensorArgument
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.jit.values import I8, Value

_FLOPS_OF_A_CALL = 1 << 23  # a serial loop returns this often, a few milliseconds at most, so that Ctrl-C is seen
_FLOPS_OF_A_LAUNCH = 32


def _is_set(flag: Value) -> Value:
    return flag.load(I8) != 0


def jump(k: KernelBuilder, _: tuple[()], flag: View, when: bool) -> None:
    for _unit in k.parallel(1):
        with k.when(_is_set(flag.pointer) if when else ~_is_set(flag.pointer)):
            k.ret(1)


class Jump(Launch):
    """If a flag has the value `when`, the launch that runs next is the one `distance` further on."""

    def __init__(self, flag: Tensor, when: bool, distance: int) -> None:
        super().__init__(jump, (), flag, when)
        self.when, self.jump = when, distance


def can_inline(launch: Launch) -> bool:
    return type(launch) is Launch or (isinstance(launch, Jump) and launch.jump > 0)


class _InliningBuilder(KernelBuilder):
    """Emits whole launches one after another, in one kernel."""

    def one_unit(self, flops: int) -> Iterator[list[Value]]:
        return super().parallel(1, flops=flops)

    def parallel(self, *sizes: Size, flops: Size = 0, bytes: Size = 0, is_copy: bool = False) -> Iterator[list[Value]]:
        for unit in self.range(self.size(product(sizes))):
            yield self.unravel(unit, sizes)

    def inline(self, launch: Launch, pointers: Sequence[Value]) -> None:
        """`pointers` has the address of each of the launch's tensors."""

        def on_pointers(argument: Any) -> Any:
            if not isinstance(argument, TensorArgument):
                return tuple(map(on_pointers, argument)) if type(argument) is tuple else argument
            position, dtype, (shape, strides, offset) = argument
            return View(self, pointers[position], dtype, shape, strides).advanced(self.size(offset))

        scratch = self._scratch_used
        launch.generator(self, *on_pointers(launch.arguments))
        self._scratch_used = scratch


class SerialLoop(Launch):
    """Repeats some launches on one thread, for as long as a flag holds, or until it is time to look for Ctrl-C.

    Its scalars are kept on the stack, from where LLVM moves them into registers. `flops` are those of one turn.
    """

    def __init__(self, turn: Sequence[Launch], flag: Tensor, flops: int) -> None:
        written = dict.fromkeys(x.base for launch in turn for x in launch.writes)
        read = dict.fromkeys(x.base for launch in turn for x in launch.reads if x.base not in written)
        tensors = (*(written | {flag: None}),)
        super().__init__(repeat_turns, tensors, [x for x in read if x is not flag])
        self._turn, self._flops = turn, flops + _FLOPS_OF_A_LAUNCH * (1 + len(turn))
        self._numbers: Mapping[Tensor, int] = {x: number for number, x in enumerate(self.tensors)}
        self._flag = self._numbers[flag]
        self._scalars = {n: x.max_bytes for x, n in self._numbers.items() if same(product(x.shape), 1)}
        self.routines = [*{repr(routine): routine for launch in turn for routine in launch.routines}.values()]
        self.dims = dims_in(tuple(launch.dims) for launch in turn)

    def _places(self, launch: Launch) -> list[tuple[int, int]]:
        return [(self._numbers[x.base], offset) for x, offset in zip(launch.tensors, launch.offsets, strict=True)]

    def key(self, isa: Isa) -> str:
        turn = [(launch.key(isa), launch.jump, self._places(launch)) for launch in self._turn]
        return f"{super().key(isa)} {self._flag} {self._flops} {turn}"

    def source(self, isa: Isa) -> str:
        k = _InliningBuilder(isa, len(self.tensors), self.dims)
        memory = [k.tensor(*argument).pointer for part in self.arguments for argument in part]
        words = {number: ir.IntType(8 * size) for number, size in self._scalars.items()}
        pointers = [k.stack_cell(words[n]) if n in words else pointer for n, pointer in enumerate(memory)]
        for _ in k.one_unit(_FLOPS_OF_A_CALL):
            for number, word in words.items():
                k.ir.store(k.ir.load(memory[number].ir, typ=word, align=1), pointers[number].ir)
            turn = [(launch, [pointers[n].offset(at) for n, at in self._places(launch)]) for launch in self._turn]
            repeat_turns(k, turn, pointers[self._flag], max(1, _FLOPS_OF_A_CALL // self._flops))
            for number in (number for number in words if number < len(self.arguments[0])):
                k.ir.store(k.ir.load(pointers[number].ir, typ=words[number]), memory[number].ir, align=1)
        return k.source()


def repeat_turns(k: _InliningBuilder, turn: Sequence[tuple[Launch, Sequence[Value]]], flag: Value, most: int) -> None:
    """Each launch comes with the addresses of its tensors, and gets a basic block that jumps can reach."""
    left = k.variable(ir.IntType(64), most)
    with k.loop() as exit_if:
        blocks = [k.ir.append_basic_block("launch") for _ in range(len(turn) + 1)]
        k.ir.branch(blocks[0])
        for number, (launch, pointers) in enumerate(turn):
            k.ir.position_at_end(blocks[number])
            if isinstance(launch, Jump):
                ways = blocks[number + launch.jump], blocks[number + 1]
                k.ir.cbranch(_is_set(pointers[0]).ir, *(ways if launch.when else ways[::-1]))
            else:
                k.inline(launch, pointers)
                k.ir.branch(blocks[number + 1])
        k.ir.position_at_end(blocks[-1])
        left.value -= 1
        exit_if(~_is_set(flag) | (left.value == 0))
