"""`ggjit check` runs the conformance cases on devices."""

from typing import Annotated

import typer

import ggjit as gg
from ggjit.backends.registry import automatic_devices
from ggjit.cli.options import Devices
from ggjit.cli.terminal import note

Ops = Annotated[list[str] | None, typer.Option("--op", metavar="NAME", help="Only this op; repeat for several.")]


def check(devices: Devices = None, ops: Ops = None) -> None:
    """Compare each device with NumPy on every op's cases. Fails if a case does, or if a device runs none."""
    reports = []
    for device in [gg.device(name) for name in devices] if devices else automatic_devices():
        note(f"checking {device.name}")
        reports.append(gg.testing.check_device(device, ops=ops or None))
        print(reports[-1])
    if not all(reports):
        raise typer.Exit(1)
