"""`ggjit check` runs the conformance cases on devices, or every CPU kernel for one node."""

from pathlib import Path
from typing import Annotated

import typer

import ggjit as gg
from ggjit.backends.registry import automatic_devices
from ggjit.cli.options import DevicesOption, Threads
from ggjit.cli.terminal import note

Ops = Annotated[list[str] | None, typer.Option("--op", metavar="NAME", help="Only this op; repeat for several.")]
FolderOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write every CUDA kernel's PTX there instead. It needs no GPU.")
]
Architecture = Annotated[str | None, typer.Option(metavar="NAME", help="For --emit-ptx: sm_75, sm_80 or sm_90.")]
NodeOption = Annotated[
    str | None,
    typer.Option(
        metavar="CALL", help="Check and time each CPU kernel for this instead: 'linear(float32[1,64], q4_0[32,64])'."
    ),
]
Isas = Annotated[list[str] | None, typer.Option("--isa", metavar="NAME", help="For --node; repeat for several.")]


def check(
    devices: DevicesOption = None,
    ops: Ops = None,
    emit_ptx: FolderOption = None,
    arch: Architecture = None,
    node: NodeOption = None,
    isas: Isas = None,
    threads: Threads = None,
) -> None:
    """Compare each device with NumPy on every op's cases. Fails if a case does, or if a device runs none."""
    if (emit_ptx is None) != (arch is None) or (arch and devices):
        raise gg.ArgumentError("--emit-ptx and --arch go together, and without --device")
    if (devices or ops or arch) if node is not None else isas:
        raise gg.ArgumentError("--isa goes with --node, which goes without --device, --op and --emit-ptx")
    if node is not None:
        from ggjit.cli.nodes import node_from

        print(results := gg.testing.check_kernels(node_from(node), isas=isas or None, threads=threads))
        raise typer.Exit(0 if results else 1)
    if emit_ptx is not None and arch is not None:
        from ggjit.testing.ptx import write_ptx

        return note(f"wrote {len(write_ptx(emit_ptx.expanduser(), arch, ops or None))} files of PTX into {emit_ptx}")
    reports = []
    for device in [gg.device(name) for name in devices] if devices else automatic_devices():
        note(f"checking {device.name}")
        reports.append(gg.testing.check_device(device, ops=ops or None, threads=threads))
        print(reports[-1])
    if not all(reports):
        raise typer.Exit(1)
