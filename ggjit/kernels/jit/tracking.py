"""An IR builder for users' generators. It knows the line behind each instruction, and the loop or branch round it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from llvmlite import ir

from ggjit.graph.origins import Origin, current_origin, place_text


@dataclass(eq=False)
class _Region:
    """A loop, a branch or the whole function. Its values exist only while it is open."""

    origin: Origin | None
    is_open: bool = True


class TrackingBuilder(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self.origins: list[tuple[ir.Instruction, Origin | None]] = []
        self._regions: list[_Region] = []

    @property
    def depth(self) -> int:
        """How many regions are open."""
        return len(self._regions)

    @contextmanager
    def region(self) -> Iterator[None]:
        self._regions.append(own := _Region(current_origin()))
        yield
        if (last := self._regions.pop()) is not own:
            raise RuntimeError(f"the loop at {place_text(last.origin)} was left early, as by `break` or `return`")
        own.is_open = False

    def _insert(self, instruction: ir.Instruction) -> None:
        for operand in instruction.operands:
            if (region := getattr(operand, "region", None)) and not region.is_open:
                raise RuntimeError(
                    f"a value from the loop or branch at {place_text(region.origin)} is used after its end; "
                    "carry it out in a k.variable"
                )
        instruction.region = self._regions[-1] if self._regions else None
        self.origins.append((instruction, current_origin()))
        super()._insert(instruction)

    def sdiv(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """x86 would end the process on a divisor of 0, or on the lowest integer over −1. Both divide by 1 instead."""
        element = getattr(a.type, "element", a.type)
        overflows = self.and_(self._equals(a, -1 << element.width - 1), self._equals(b, -1))
        return super().sdiv(a, self._nonzero(self.select(overflows, _filled(b.type, 0), b)))

    def udiv(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return super().udiv(a, self._nonzero(b))

    def urem(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return super().urem(a, self._nonzero(b))

    def _equals(self, value: ir.Value, number: int) -> ir.Value:
        return self.icmp_signed("==", value, _filled(value.type, number))

    def _nonzero(self, divisor: ir.Value) -> ir.Value:
        return self.select(self._equals(divisor, 0), _filled(divisor.type, 1), divisor)


def _filled(type: ir.Type, number: int) -> ir.Constant:
    return ir.Constant(type, [number] * type.count if isinstance(type, ir.VectorType) else number)
