"""Every op's cases, with the optional features on and off.

Lavapipe compiles slowly, so variants that take no new path are left to `ggjit check`.
"""

import re

import pytest

from ggjit.backends.split import Split
from ggjit.graph.op import OPS
from ggjit.testing import conformance
from tests.kernels.launches import quantized_type

pytestmark = pytest.mark.full

LEFT_TO_THE_CPU = {"argsort", "sort", "top_k", "put", "repeat_positions", "complex", "real", "imag"}
LACKING = re.compile(r"float64|complex|uint|int8|int16|at most 65536 rows")


def shows_something_new(trial):
    if not trial.strided and trial.precision == "default":
        return True
    if format := quantized_type(trial):  # all formats share the code that walks rows
        return format in ("q5_0", "q4_k")
    cases = OPS[trial.op].cases
    if OPS[trial.op].elementwise:
        return trial.op in ("add", "where", "copy", "assign")
    return trial.case in cases[:2]


def varies_with_features(trial):
    definition = OPS[trial.op]
    if trial.strided or trial.precision == "exact" or definition.elementwise or definition.view or trial.op == "take":
        return False
    if format := quantized_type(trial):
        return format in ("q8_0", "q5_0", "q4_k")
    return trial.case in definition.cases[:3]


TRIALS = list(filter(shows_something_new, conformance.trials()))


def check(trial, device):
    if conformance.run(trial, device) is None:
        assert trial.op in LEFT_TO_THE_CPU or LACKING.search(conformance.refusal(trial, device))


@pytest.mark.parametrize("trial", TRIALS, ids=str)
def test_with_every_feature(gpu, trial):
    assert gpu.features == {"f16", "subgroups", "int8_dot", "mappable"}
    check(trial, gpu)


@pytest.mark.parametrize("trial", list(filter(varies_with_features, TRIALS)), ids=str)
def test_with_no_optional_feature(plain_gpu, trial):
    check(trial, plain_gpu)


@pytest.mark.parametrize("trial", list(filter(varies_with_features, TRIALS)), ids=str)
def test_the_kernels_for_apple_silicon_translate_to_metal(gpu_with, trial, monkeypatch):
    monkeypatch.setattr("ggjit.backends.webgpu.lanes.are_in_order", lambda connection, subgroup: True)
    device = gpu_with(family="apple", subgroup=32, int8_dot=False)
    subject = conformance._TrialGraph(trial)
    if not all(map(device.supports_op, subject.computed)):
        return check(trial, device)
    split = Split(device, subject.computed, subject.computed)
    device.init_backend().graph_optimize(split)
    assert all("@compute" in step.code() for step in split.steps)
