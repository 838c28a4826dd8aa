"""Runs every op's conformance cases on a device, and reports what passed, was unsupported and failed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ggjit.backends import registry
from ggjit.backends.device import Device
from ggjit.discovery import describe
from ggjit.errors import as_count
from ggjit.reports.wording import printable
from ggjit.testing import conformance

_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class Outcome:
    op: str
    case: str
    reason: str = ""
    """Why it failed, or is not supported."""


@dataclass(frozen=True, repr=False)
class Report:
    """True if some case passed and none failed."""

    device: Device
    passed: tuple[Outcome, ...]
    unsupported: tuple[Outcome, ...]
    failed: tuple[Outcome, ...]

    def __bool__(self) -> bool:
        return bool(self.passed) and not self.failed

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        verdict = "ok" if self else "FAILED" if self.failed else "FAILED, as it ran no case"
        groups = {"passed": self.passed, "unsupported": self.unsupported, "failed": self.failed}
        counts = ", ".join(f"{len(outcomes)} {title}" for title, outcomes in groups.items())
        yield f"{self.device.name}: {verdict} ({counts})"
        for title, outcomes in groups.items():
            if by_op := Counter(outcome.op for outcome in outcomes):
                yield f"  {title}: " + ", ".join(f"{op} {count}" for op, count in sorted(by_op.items()))
        for outcome in self.failed[:_FAILURES_SHOWN]:
            yield f"    {outcome.case}: {outcome.reason}".splitlines()[0]
        if len(self.failed) > _FAILURES_SHOWN:
            yield f"    and {len(self.failed) - _FAILURES_SHOWN} more"


def check_device(device: str | Device, *, ops: Collection[str] | None = None, threads: int | None = None) -> Report:
    """Compares a device with NumPy on the cases of every op, or of `ops`. Use it as `assert check_device(device)`.

    Each case runs on dense and on strided operands, at several live sizes, with guard bytes round each tensor.
    """
    if threads is not None:
        as_count("check_device", "threads", threads, least=1)
    device, trials = registry.device(device), list(conformance.trials(ops))
    passed, unsupported, failed = [], [], []
    for trial in trials:
        try:
            if conformance.run(trial, device, threads) is None:
                unsupported.append(Outcome(trial.op, str(trial), conformance.refusal(trial, device)))
            else:
                passed.append(Outcome(trial.op, str(trial)))
        except Exception as error:
            reason = str(error) if isinstance(error, conformance.NonconformanceError) else describe(error)
            failed.append(Outcome(trial.op, str(trial), reason))
    return Report(device, tuple(passed), tuple(unsupported), tuple(failed))
