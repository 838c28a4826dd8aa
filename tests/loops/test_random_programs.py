from functools import partial

import pytest

from ggjit.runtime.compiler import CompileOptions, build_plan
from tests.loops.interpreting import STAGES, interpreted
from tests.loops.programs import Program


@pytest.mark.parametrize("seed", range(24))
def test_the_interpreter_gives_numpys_values_at_every_stage_with_fusion_on_and_off(seed):
    program = Program(seed)
    program.check(partial(interpreted, program.graph, fuse=False))
    for stage in STAGES:
        program.check(partial(interpreted, program.graph, stage=stage))


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(12, 40))])
@pytest.mark.parametrize("fuse", [True, False])
def test_cpu_gives_numpys_values_with_fusion_on_and_off(seed, fuse):
    program = Program(seed)
    plan = build_plan(program.graph, CompileOptions(devices=["cpu"], fuse=fuse))
    program.check(lambda inputs, sizes: plan(**inputs))
