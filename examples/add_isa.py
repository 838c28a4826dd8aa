"""Tries out an ISA. This uses ggjit's private vector layer: a finished ISA is a file in ggjit/kernels/cpu/isa/."""

import os
import tempfile

import ggjit as gg
from ggjit.kernels.cpu.isa.generic import Isa, Tile


class EightLanes(Isa):
    """The portable primitives on eight lanes. A real ISA also overrides those that it has an instruction for."""

    name = "eight_lanes"
    rank = -1  # below every other, so it is used only on request
    lanes = 8
    features = ()  # LLVM's names for what the CPU must have
    float_tile = Tile(rows=3, vectors=2)


with tempfile.TemporaryDirectory() as folder:  # the code cache notices edits to ggjit's own files only
    os.environ.update(GGJIT_ISA="eight_lanes", GGJIT_CACHE_DIR=folder)
    print(gg.device("cpu").description)
    report = gg.testing.check_device("cpu", ops=["rms_norm", "exp"])
    print(report)
    assert report
