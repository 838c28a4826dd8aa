"""Every op's cases, on `reference` and on this machine's best ISA. Those that cost most are `full`.

Other ISAs run where they differ; those that the machine lacks, emulated in this process. tests/emulation runs the real
code of some.
"""

import pytest

import ggjit as gg
from ggjit.graph.dtypes import QUANTIZED
from ggjit.graph.op import OPS
from ggjit.kernels.cpu.isa import all_isas
from ggjit.testing import conformance
from tests.kernels.isas import FOREIGN, NATIVE, WIDTHS, device_for
from tests.kernels.launches import quantized_type

TRIALS = list(conformance.trials())
BEST_OF_WIDTH = {all_isas()[name].lanes: name for name in reversed(NATIVE + FOREIGN)}


def is_quick(trial, isa):
    is_variant = trial.strided or trial.precision == "exact"
    weights = {getattr(argument, "dtype", None) for argument in trial.case.args}
    if trial.op == "linear" and weights & {dtype.name for dtype in QUANTIZED}:  # these compile slowly
        if weights & {"q8_0", "q4_0"}:
            return isa == NATIVE[0] or (isa in NATIVE and not is_variant)
        return isa == NATIVE[0] and not is_variant
    if trial.op in ("conv1d", "conv2d"):
        return isa == NATIVE[0] and not is_variant
    if is_variant and OPS[trial.op].elementwise:  # one generator walks the strides for all of these
        return isa == NATIVE[0] and trial.op in ("add", "where", "astype", "copy", "assign")
    return isa == NATIVE[0] or (isa in NATIVE and not is_variant and trial.case is OPS[trial.op].cases[0])


def shows_something_new(trial, name):
    """Whether an ISA takes a path on this trial that no other ISA or trial here does."""
    leads_its_width = name == BEST_OF_WIDTH[all_isas()[name].lanes]
    if name == NATIVE[0]:
        return True
    if trial.strided and (name not in WIDTHS[:2] or OPS[trial.op].elementwise):
        return False
    if quantized_type(trial) and trial.op == "linear":
        is_sample = quantized_type(trial) in ("q8_0", "q6_k")
        if name.endswith("_bf16"):
            return False
        if trial.strided or trial.precision == "exact":
            return is_sample and leads_its_width
        # test_bfloat_products.py takes every format through a matrix unit
        return is_sample or name == "avx2" or (name in FOREIGN and leads_its_width and name != "amx")
    return leads_its_width or (name in NATIVE and (name in WIDTHS or trial.op in ("linear", "matmul", "attention")))


def on_isas():
    for trial in TRIALS:
        for isa in (name for name in NATIVE + FOREIGN if shows_something_new(trial, name)):
            marks = () if is_quick(trial, isa) else pytest.mark.full
            yield pytest.param(trial, isa, id=f"{isa}-{trial}", marks=marks)


@pytest.mark.parametrize(("trial", "isa"), list(on_isas()))
def test_cpu_computes_every_case(trial, isa):
    assert conformance.run(trial, device_for(isa))


@pytest.mark.parametrize("trial", TRIALS, ids=str)
def test_reference_computes_every_case(trial):
    assert conformance.run(trial, gg.device("reference"))


def test_every_public_op_has_cases():
    leaves = {"input", "constant", "state", "fft"}  # `gg.fft` is a module
    public = [name for name, op in OPS.items() if name in gg.__all__ and name not in leaves and not op.has_bodies]
    assert [name for name in public if not OPS[name].cases] == []
