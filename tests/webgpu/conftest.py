"""The tests here run on `webgpu:0`, and fail without it: `make test-full` installs lavapipe and naga for them.

Every shader that any of them generates is also translated to Metal and HLSL, and every bind group is checked
for writable ranges that overlap, which the specification forbids but wgpu does not notice.
"""

import itertools
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from wgpu.backends.wgpu_native import GPUDevice

import ggjit as gg
from ggjit.kernels.gpu import wgsl

NAGA = os.environ.get("NAGA_PREFIX", os.path.join(sys.prefix, "naga"))


@pytest.fixture(scope="session")
def translate():
    command = ["node", Path(__file__).with_name("translate.mjs"), NAGA]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as naga:

        def translate(source):
            print(json.dumps(source), file=naga.stdin, flush=True)
            answer = json.loads(naga.stdout.readline())
            assert "error" not in answer, answer["error"]
            assert "kernel void main_(" in answer["metal"] and "[numthreads(" in answer["hlsl"]
            for function in answer["metal"].split("\n}\n"):  # naga can declare an operand of an int8 dot twice
                names = re.findall(r"packed_u?char4 (\w+) =", function)
                assert len(names) == len(set(names))

        yield translate
        naga.kill()  # a child that a test forked may hold its input open


@pytest.fixture
def gpu(translate, monkeypatch):
    emit, bind = wgsl.shader, GPUDevice.create_bind_group

    def shader(program, target):
        result = emit(program, target)
        translate(result.source)
        return result

    def create_bind_group(device, *, layout, entries):
        ranges = [entry["resource"] for entry in entries]
        for a, b in itertools.combinations(ranges, 2):
            if a["buffer"] is b["buffer"]:
                assert a["offset"] + a["size"] <= b["offset"] or b["offset"] + b["size"] <= a["offset"], ranges
        return bind(device, layout=layout, entries=entries)

    monkeypatch.setattr(wgsl, "shader", shader)
    monkeypatch.setattr(GPUDevice, "create_bind_group", create_bind_group)
    return gg.device("webgpu:0")


@pytest.fixture
def plain_gpu(gpu):
    return gg.device("webgpu:0,features=none")


@pytest.fixture(params=["gpu", "plain_gpu"])
def either_gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def gpu_with(gpu):
    """Makes a device on the same adapter, with a budget of its own and kernels for another target."""

    def make(memory=1 << 30, **target):
        device = gpu._variant(memory, {})
        device.kernel_target = replace(device.kernel_target, **target)
        return device

    return make
