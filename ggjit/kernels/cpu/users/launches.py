"""Runs a user's generator as a kernel.

Its code is cached by the text of its IR, so the generator runs in every compile, and no edit to it or to anything that
it calls can go unnoticed. LLVM gets that IR in a child process.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ggjit.errors import ArgumentError, BoundsError, DeviceError, Error, GraphError
from ggjit.graph.dims import Sizes, resolve
from ggjit.graph.dtypes import Array
from ggjit.graph.functions import ArrayFunction
from ggjit.graph.leaves import Constant
from ggjit.graph.operands import TensorLike, as_tensor, plain
from ggjit.graph.origins import Origin, blaming, definition_of, place_text
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu import calls
from ggjit.kernels.cpu.custom_isas import find_isa
from ggjit.kernels.cpu.emulation import emulated
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.launch import Launch, Piece
from ggjit.kernels.cpu.users.builder import CheckedBuilder
from ggjit.kernels.cpu.users.views import CheckedView
from ggjit.kernels.jit import cache, llvm
from ggjit.kernels.registry import YES, Match, Support, no
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary
from ggjit.loops.ends import epilogue_of


class _Code(NamedTuple):
    source: str
    checks: Sequence[Origin | None]


class VectorGenerator(ArrayFunction):
    """`function(k, *inputs, *outputs, **attributes)` emits a kernel."""

    kind = "generator"

    def __init__(self, what: str, function: Any, isa: str | Sequence[str], flops: int = 50) -> None:
        super().__init__(what, function, rows=False, flops=flops)
        del self.arrays[:1]
        if not isinstance(isa, Sequence) or not isa:
            raise ArgumentError(f"{what}: isa must be 'all', an ISA's name or a list of names, not {isa!r}")
        self._isas = [] if isa == "all" else [*map(find_isa, [isa] if isinstance(isa, str) else isa)]

    def isa_on(self, device: Isa) -> Isa | None:
        """What it is generated for. An ISA that it names also serves a CPU whose own ISA extends that one."""
        if not self._isas:
            return device
        extended = (each for each in type(device).__mro__ if each in self._isas)
        found: Isa | None = next((each() for each in extended if {*each.features} <= {*device.features}), None)
        return emulated(found) if found and device.is_emulated and found.obstacle() else found

    def runs_on(self, device: Isa) -> Support:
        return YES if self.isa_on(device) else no(f"it is for {' or '.join(each.name for each in self._isas)}")

    def operand(self, value: TensorLike) -> Tensor:
        return plain(value) if self.refusal(as_tensor(value)) else as_tensor(value)

    def refusal(self, tensor: Tensor) -> str:
        is_whole = not tensor.dtype.is_quantized or tensor.layout.has_whole_blocks(tensor.dtype.block_size)
        return "" if is_whole else f"the rows of {tensor} are not whole blocks"

    def launches(self, match: Match, selection: Selection) -> list[GeneratedLaunch]:
        own, isa = Match(tuple(match.sources), match.target), self.isa_on(match.target.isa)
        assert isa
        epilogue = epilogue_of([own.root], match.group) if match.group else (None, [])
        arguments = calls.operands_of(own), calls.attribute_values(self, own), *epilogue
        return self._phases(isa, match.root.results, arguments, selection.share(self, dict))

    def _phases(
        self, isa: Isa, results: Sequence[Tensor], arguments: Sequence[Any], codes: dict[str, _Code]
    ) -> list[GeneratedLaunch]:
        survey = GeneratedLaunch(self, isa, None, results, [], arguments, codes).generated()
        if not survey.phases:
            raise GraphError(f"{self.name}: {place_text(definition_of(self.python))}: it has no k.parallel loop")
        temporaries = [temporary(*each) for each in survey.temporary_types]
        return [GeneratedLaunch(self, isa, n, results, temporaries, arguments, codes) for n in range(survey.phases)]

    def interpret(self, node: Tensor, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        """Runs the code with the portable definitions of its instructions. Blocks are read where they lie."""
        operands = [x if x.dtype.is_quantized else temporary(x.shape, x.dtype) for x in node.inputs]
        memories = [
            x.base.source.memory if isinstance(x.base, Constant) else np.ascontiguousarray(values)
            for x, values in zip(operands, inputs, strict=True)
        ]
        results = [temporary(x.shape, x.dtype) for x in node.results]
        arguments: Sequence[Any] = operands, calls.attribute_values(self, Match((node,), None)), None, []
        launches = self._phases(emulated([*self._isas, Isa][0]()), results, arguments, {})
        written = {x: np.zeros(resolve(x.shape, sizes), x.dtype.dtype) for x in launches[0].writes}
        for launch in launches:
            launch.run(launch.isa, *written.values(), *memories, sizes=sizes)
        return [written[x] for x in results]


class GeneratedLaunch(Launch):
    """One `parallel` loop of a generator. `codes` remembers the IR that this compile has generated so far."""

    def __init__(
        self,
        function: VectorGenerator,
        isa: Isa,
        phase: int | None,
        results: Sequence[Tensor],
        temporaries: Sequence[Tensor],
        arguments: Sequence[Any],
        codes: dict[str, _Code],
    ) -> None:
        """`arguments` are the operands, the attributes' values, the epilogue and its leaves."""
        super().__init__(function.python, (*results, *temporaries), *arguments)
        self.isa, self._function, self._phase, self._results, self._codes = isa, function, phase, len(results), codes

    def generated(self, isa: Isa | None = None) -> CheckedBuilder:
        traffic = sum(x.max_bytes for x in self.tensors)
        k = CheckedBuilder(isa or self.isa, len(self.tensors), self.dims, self._phase, traffic)
        written, operands, values, epilogue, leaves = self.bound(k)
        results, k.temporaries = written[: self._results], written[self._results :]
        leaves = [leaf.broadcast_to(results[0].shape) for leaf in leaves]
        inputs = [CheckedView(k, x, "input") for x in operands]
        outputs = [CheckedView(k, x, "output", epilogue, leaves) for x in results]
        attributes: Mapping[str, Any] = dict(zip(self._function.attributes, values, strict=True))
        with blaming(self._function.name, definition_of(self.generator)), k.ir.region():
            if self.generator(k, *inputs, *outputs, **attributes) is not None:
                raise TypeError("it returns a value, but must store into its outputs and return nothing")
        return k

    @property
    def _code(self) -> _Code:
        if (key := f"{super().key(self.isa)} {self._phase}") not in self._codes:
            k = self.generated()
            self._codes[key] = _Code(k.source(), k.checks)
        return self._codes[key]

    def source(self, isa: Isa) -> str:
        return self._code.source

    def key(self, isa: Isa) -> str:
        return f"{self._function.name} {self.isa!r} {hashlib.sha256(self._code.source.encode()).hexdigest()}"

    def machine(self, isa: Isa) -> llvm.Machine:
        return self.isa.machine._replace(is_isolated=True)

    def pieces(self, isa: Isa) -> Iterator[Piece]:
        return super().pieces(self.isa)

    def load(self, isa: Isa) -> llvm.Library:
        with self._explaining(self.isa):
            return super().load(isa)

    def compile_for(self, isa: Isa) -> None:
        """Raises unless LLVM accepts the code with the real instructions of an ISA, which this CPU need not have."""
        triple = isa.architecture and f"{isa.architecture}-unknown-linux-gnu"
        with self._explaining(isa):
            cache.listing(
                self.generated(isa).source(), isa.machine._replace(triple=triple, is_isolated=True), "assembly"
            )

    @contextmanager
    def _explaining(self, isa: Isa) -> Iterator[None]:
        """Finds the line behind an instruction that LLVM's complaint quotes, or else suspects the named intrinsics."""
        try:
            yield
        except DeviceError as error:
            k, complaint = self.generated(isa), str(error)
            quoted = [origin for instruction, origin in k.ir.origins if _quotation(instruction) in complaint]
            places = map(place_text, quoted[:1] or k.intrinsics or [definition_of(self.generator)])
            raise GraphError(
                f"{self._function.name}: {' or '.join(dict.fromkeys(places))}: for {isa}, {error}"
            ) from None

    def error(self, op: str, *words: int) -> Error:
        index, check, size = words
        place = place_text(self._code.checks[check])
        return BoundsError(f"{self._function.name}: {place}: index {index} is out of range for a size of {size}")


def _quotation(instruction: ir.Instruction) -> str:
    return str(instruction.callee.name if isinstance(instruction, ir.CallInstr) else instruction).strip()
