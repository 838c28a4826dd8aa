"""Records on each step its estimate, why it is on its device, and why each other device lost."""

from __future__ import annotations

from ggjit.backends.device import Device
from ggjit.backends.split import Candidate, Step
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.choices import DeviceChoice
from ggjit.scheduler.estimates import Estimates
from ggjit.scheduler.placement import Placement
from ggjit.scheduler.policies import name_of


def record_estimates(step: Step, placement: Placement, estimates: Estimates) -> None:
    """Sets the step's `estimate`, and its `candidates`: one for each other device."""
    known = placement.choices  # a backend may have added nodes of its own
    choices = {node: known[node] for node in step.nodes if node in known}
    step.estimate = estimates.step_seconds(step)
    rivals = [device for device in placement.offered if device is not step.device]
    step.candidates = tuple([_candidate(device, step, choices, estimates, placement) for device in rivals])


def _candidate(
    device: Device, step: Step, choices: dict[Tensor, DeviceChoice], estimates: Estimates, placement: Placement
) -> Candidate:
    reason = None
    for choice in choices.values():
        if device in choice.refusals:
            return Candidate(device.name, None, choice.refusals[device])
        reason = reason or choice.exclusions.get(device)
    estimate = estimates.step_seconds(step, device)
    if reason is None and placement.policy != "default":
        reason = f"the policy {name_of(placement.policy)} chose {step.device.name}"
    may_overlap = device.asynchronous or step.device.asynchronous
    return Candidate(device.name, estimate, reason or _why_it_lost(estimate, step.estimate, may_overlap))


def _why_it_lost(estimate: float, chosen: float, may_overlap: bool) -> str:
    busy = ", or it has other work then" * may_overlap
    if estimate > chosen:
        return "it is slower"
    if estimate < chosen:
        return f"its copies and launches would cost more than it saves{busy}"
    return f"it is no faster, and loses on copies, launches or priority{busy}"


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
    if placement.policy != "default":
        reasons = [f"placed by the policy {name_of(placement.policy)}"]
    for node in step.nodes:
        if node.pin is not None:
            reasons = [f"pinned to {ours.name}"]
    step.reason = "; ".join(filter(None, [*(reasons or ["the best device"]), step.reason]))
