import pytest

from ggjit.runtime.compiler import CompileOptions, build_plan
from tests.loops.programs import Program

pytestmark = pytest.mark.full


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("fuse", [True, False])
def test_webgpu_gives_numpys_values_with_fusion_on_and_off(gpu, seed, fuse):
    program = Program(seed)
    plan = build_plan(program.graph, CompileOptions(devices=[gpu], fuse=fuse))
    program.check(lambda inputs, sizes: plan(**inputs))
