"""Records on each step its estimate, why it is on its device, and why each other device lost."""

from __future__ import annotations

from ggjit.backends.device import Device
from ggjit.backends.split import Candidate, Step
from ggjit.graph.dims import Sizes
from ggjit.scheduler.choices import Choice
from ggjit.scheduler.placement import Placement


def record_estimates(step: Step, placement: Placement, sizes: Sizes) -> None:
    nodes = [node for node in step.nodes if node in placement.choices]  # a backend may have added others
    choices = [placement.choices[node] for node in nodes]

    def candidate(device: Device) -> Candidate:
        for choice in choices:
            if device in choice.refusals:
                return Candidate(device.name, None, choice.refusals[device])
        estimate = sum(device.estimate(node, sizes) for node in nodes)
        return Candidate(device.name, estimate, _why_not(device, choices, estimate, step.estimate))

    step.estimate = sum(step.device.estimate(node, sizes) for node in nodes)
    step.candidates = tuple(map(candidate, _rivals(step, placement)))


def record_reason(step: Step, placement: Placement) -> None:
    """Puts before the backend's reason for the kernel what kept the step from the better devices."""
    reasons = [
        f"{device.name} refuses it ({lost.reason})" if lost.estimate is None else f"not {device.name}: {lost.reason}"
        for device, lost in zip(_rivals(step, placement), step.candidates, strict=True)
        if device.speed > step.device.speed or device.priority > step.device.priority
    ]
    if any(node._pin is not None for node in step.nodes):
        reasons = [f"pinned to {step.device.name}"]
    step.reason = "; ".join(filter(None, [*(reasons or ["the best device"]), step.reason]))


def _rivals(step: Step, placement: Placement) -> list[Device]:
    return [device for device in placement.offered if device is not step.device]


def _why_not(device: Device, choices: list[Choice], estimate: float, chosen: float) -> str:
    for choice in choices:
        if device in choice.exclusions:
            return choice.exclusions[device]
    if estimate > chosen:
        return "it is slower"
    if estimate < chosen:
        return "its copies and launches would cost more than it saves"
    return "it is no faster, and loses on copies, launches or priority"
