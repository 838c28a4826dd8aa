"""`ggjit devices` lists what can compute."""

import warnings

import ggjit as gg
from ggjit.backends.registry import problems
from ggjit.cli.terminal import note, print_table
from ggjit.errors import GgjitWarning


def devices() -> None:
    """List the devices. Also says why any backend or plug-in did not load."""
    with warnings.catch_warnings(action="ignore", category=GgjitWarning):  # each is told once, below
        reasons = problems()
    rows = [
        (device.name, str(device.type), f"{device.memory / 2**30:.1f} GiB", device.description)
        for device in gg.devices()
    ]
    print_table(("name", "type", "memory", "description"), rows)
    for name, reason in reasons.items():
        note(f"{name} did not load: {reason}")
