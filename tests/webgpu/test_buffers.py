import gc

import numpy as np
import pytest
import wgpu

import ggjit as gg

pytestmark = pytest.mark.full


@pytest.fixture(params=["mappable", "local", "staging"])
def buffer_type(request, gpu, plain_gpu):
    types = gpu.buffer_type, plain_gpu.buffer_type, gpu.buffer_type.staging
    return next(each for each in types if each.kind == request.param)


def test_bytes_at_any_offset_behave_as_an_array_does(buffer_type, gpu):
    random = np.random.default_rng(0)
    buffers = [
        each.alloc_buffer(103) for each in (buffer_type, buffer_type, gpu.buffer_type, gg.device("cpu").buffer_type)
    ]
    arrays = np.zeros((len(buffers), 103), np.uint8)
    for _ in range(150):
        a, b = random.integers(len(buffers), size=2)
        size = int(random.integers(40))
        start, source = random.integers(60, size=2) & random.choice([~0, ~3])  # often on whole words
        if (action := random.integers(10)) == 0:
            arrays[a] = value = int(random.integers(2) * 171)
            buffers[a].clear(value)
        elif action < 5:
            arrays[a, start : start + size] = data = random.integers(256, size=size, dtype=np.uint8)
            buffers[a].set(data, int(start))
        else:
            arrays[a, start : start + size] = arrays[b, source : source + size].copy()
            buffers[a].copy(buffers[b], size, int(source), int(start))
        assert buffers[a].get().tolist() == arrays[a].tolist()
        assert buffers[b].get(int(source), size).tolist() == arrays[b, source : source + size].tolist()


def test_a_range_outside_a_buffer_is_refused(buffer_type):
    buffer = buffer_type.alloc_buffer(10)
    for reach in (
        lambda: buffer.get(8, 4),
        lambda: buffer.set(np.zeros(4, np.uint8), 8),
        lambda: buffer.copy(buffer, 11),
    ):
        with pytest.raises(gg.BoundsError):
            reach()


def test_mappable_memory_is_reached_with_no_copy_on_the_device(gpu, plain_gpu):
    submissions = []
    for device in (gpu, plain_gpu):
        buffer = device.buffer_type.alloc_buffer(4096)
        device.connection.drain()
        before = device.connection.counts["submissions"]
        buffer.set(np.full(4096, 7, np.uint8))
        assert (buffer.get() == 7).all()
        submissions.append(device.connection.counts["submissions"] - before)
    assert submissions == [0, 1]


def test_the_budget_is_kept_and_given_back(gpu_with):
    device = gpu_with(memory=10_000)
    held = device.buffer_type.alloc_buffer(6000)
    with pytest.raises(gg.OutOfMemoryError, match="cannot give 5,000 bytes: 4,000 are free of its budget of 10,000"):
        device.buffer_type.alloc_buffer(5000)
    with pytest.raises(gg.OutOfMemoryError):
        gg.compile(gg.input("x", (1000,)) + 1, devices=[device])
    del held
    gc.collect()
    assert device.free_memory == 10_000


def test_a_driver_that_runs_out_of_memory_is_a_clear_error(gpu_with, monkeypatch):
    """Lavapipe commits memory only as it is touched, so its refusal is made up here."""

    def refuse(**options):
        raise wgpu.GPUOutOfMemoryError("Not enough memory left.")

    device = gpu_with(memory=10_000)
    with monkeypatch.context() as patch:
        patch.setattr(device.connection.native, "create_buffer", refuse)
        with pytest.raises(gg.OutOfMemoryError, match="webgpu:0 ran out of memory while allocating 9,000 bytes"):
            device.buffer_type.alloc_buffer(9000)
    assert device.buffer_type.alloc_buffer(9000).size == 9000
