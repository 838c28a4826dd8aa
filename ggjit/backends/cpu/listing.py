"""Shows the code of a step's launches."""

from __future__ import annotations

from ggjit.backends.split import Step
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.routines import Routine
from ggjit.kernels.jit import cache

_REMEMBERED = 128
_listings: dict[tuple[str, str], str] = {}
"""The steps of a model have few distinct kernels, and each listing takes a compile."""


def listing(step: Step, isa: Isa, language: str) -> str:
    comment = ";" if language == "ir" else "#"
    return "\n".join(
        f"{comment} {step.kernel}: {code.generator.__name__}, for {isa}\n{_listing(code, isa, language)}"
        for launch in step.work
        for code in (launch, *launch.routines)
    )


def _listing(code: Launch | Routine, isa: Isa, language: str) -> str:
    key = code.key(isa) if isinstance(code, Launch) else f"{code!r} {isa}", str(language)
    if (text := _listings.get(key)) is None:
        if len(_listings) >= _REMEMBERED:
            _listings.clear()
        text = _listings[key] = cache.listing(code.source(isa), isa.machine, language)
    return text
