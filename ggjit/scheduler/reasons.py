"""Records on each step its estimate, why it is on its device, and why each other device lost."""

from __future__ import annotations

from ggjit.backends.device import Device
from ggjit.backends.split import Candidate, Step
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.choices import DeviceChoice
from ggjit.scheduler.estimates import Estimates
from ggjit.scheduler.placement import Placement


def record_estimates(step: Step, placement: Placement, estimates: Estimates) -> None:
    """Sets the step's `estimate`, and its `candidates`: one for each other device."""
    known = placement.choices  # a backend may have added nodes of its own
    choices = {node: known[node] for node in step.nodes if node in known}
    step.estimate = sum([estimates.seconds(step.device, node) for node in choices])
    rivals = [device for device in placement.offered if device is not step.device]
    step.candidates = tuple([_candidate(device, choices, estimates, step.estimate) for device in rivals])


def _candidate(device: Device, choices: dict[Tensor, DeviceChoice], estimates: Estimates, chosen: float) -> Candidate:
    reason = None
    for choice in choices.values():
        if device in choice.refusals:
            return Candidate(device.name, None, choice.refusals[device])
        reason = reason or choice.exclusions.get(device)
    estimate = sum([estimates.seconds(device, node) for node in choices])
    return Candidate(device.name, estimate, reason or _why_it_lost(estimate, chosen))


def _why_it_lost(estimate: float, chosen: float) -> str:
    if estimate > chosen:
        return "it is slower"
    if estimate < chosen:
        return "its copies and launches would cost more than it saves"
    return "it is no faster, and loses on copies, launches or priority"


def record_reason(step: Step, placement: Placement) -> None:
    """Prefixes the backend's reason for its kernel with what kept the step from each faster or preferred device."""
    ours, candidates = step.device, iter(step.candidates)
    reasons = []
    for device in placement.offered:
        if device is not ours:
            lost = next(candidates)
            if device.speed > ours.speed or device.priority > ours.priority:
                refuses = lost.estimate is None
                reasons.append(
                    f"{device.name} refuses it ({lost.reason})" if refuses else f"not {device.name}: {lost.reason}"
                )
    for node in step.nodes:
        if node.pin is not None:
            reasons = [f"pinned to {ours.name}"]
    step.reason = "; ".join(filter(None, [*(reasons or ["the best device"]), step.reason]))
