"""Shows the code of a step's launches."""

from __future__ import annotations

from ggjit.backends.split import Step
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.jit import cache


def listing(step: Step, isa: Isa, language: str) -> str:
    comment = ";" if language == "ir" else "#"
    return "\n".join(
        f"{comment} {step.kernel}: {code.generator.__name__}, for {isa}\n"
        + cache.listing(code.source(isa), isa.machine, language)
        for launch in step.work
        for code in (launch, *launch.routines)
    )
