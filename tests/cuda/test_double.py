"""The double catches what a GPU would punish, and its tensor cores follow an independent description of theirs."""

import ctypes

import numpy as np
import pytest

import ggjit as gg
from ggjit.backends.cuda.driver import call
from ggjit.backends.split import Split, Step
from ggjit.buffers.bindings import Slot
from ggjit.graph.arrays import raw_bytes
from ggjit.kernels.cuda import instructions
from ggjit.kernels.cuda.instructions import SharedTile
from ggjit.kernels.gpu.ir import F32, I32, U32
from ggjit.kernels.gpu.launch import Launch

pytestmark = pytest.mark.usefixtures("double")


def run(device, generator, size, *arrays, threads=32):
    """A kernel's int32 result, given arrays whose bytes it sees as int32."""
    inputs = [gg.input(f"x{number}", (array.nbytes // 4,), "int32") for number, array in enumerate(arrays)]
    out = gg.input("out", (size,), "int32")
    split, bindings = Split(device, [], []), gg.alloc_tensors([out, *inputs], device.buffer_type)
    split.steps = [Step((), device, "", "", (), (), work=[Launch(generator, out, *inputs, grid=[1], threads=threads)])]
    for tensor, array in zip(inputs, arrays, strict=True):
        bindings.set(tensor, raw_bytes(np.ascontiguousarray(array)).view(np.int32))
    with device.init_backend() as backend:
        backend.graph_compute(split, bindings)
    return bindings.get(out)


def writes_past_its_tensor(k, out):
    out[k.thread + 1] = 1


def loads_misaligned(k, out):
    out[k.thread] = sum(out.load((k.thread % 8).known(multiple_of=4), 4))


def passes_its_shared_memory(k, out):
    shared = k.shared(I32, 16)
    shared[k.thread] = k.thread
    k.barrier()
    out[k.thread] = shared[0]


def forgets_a_barrier(k, out):
    shared = k.shared(I32, 32)
    shared[k.thread] = k.thread
    out[k.thread] = shared[k.thread ^ 1]


def shuffles_in_half_a_warp(k, out):
    with k.when(k.thread < 16):
        out[k.thread] = k.shuffle_xor(k.thread, 1)


@pytest.mark.parametrize(
    ("generator", "complaint"),
    [
        (writes_past_its_tensor, "ILLEGAL_ADDRESS.*outside its tensors"),
        (loads_misaligned, "MISALIGNED_ADDRESS"),
        (passes_its_shared_memory, "outside its shared memory"),
        (forgets_a_barrier, "a race on shared memory"),
        (shuffles_in_half_a_warp, "wait at different instructions"),
    ],
)
def test_a_faulty_kernel_is_caught(gpu, double, generator, complaint):
    with pytest.raises(gg.DeviceError, match=f"{complaint}.*cannot be used again"):
        run(gpu, generator, 32)
    double.failures.clear()


def reads_before_its_copy_lands(k, out, x):
    shared = k.shared(U32, 128)
    instructions.copy_slice(shared, k.thread * 4, x.words, k.thread * 4)
    k.barrier()
    out[k.thread] = shared[k.thread * 4].to(I32)


def test_an_asynchronous_copy_lands_only_at_the_wait(gpu):
    assert set(run(gpu, reads_before_its_copy_lands, 32, np.zeros(128, np.int32))) == {-1}


def stores_at_constant_indices(k, out):
    one = k.thread + 1
    for index in range(32):  # one of these is the number of the sum's register
        out[index] = one + index


def test_a_constant_index_is_not_taken_for_the_register_of_its_number(gpu):
    assert run(gpu, stores_at_constant_indices, 32, threads=1).tolist() == [*range(1, 33)]


def test_streams_that_share_memory_with_no_event_are_caught(gpu, double):
    tensor, slot = gg.input("x", (4,)), Slot(gpu.buffer_type.alloc_buffer(16))
    writer, reader = gpu.init_backend(), gpu.init_backend()
    writer.set_tensor_async(tensor, slot, np.ones(16, np.uint8))
    reader.get_tensor_async(tensor, slot, np.zeros(16, np.uint8))
    writer.synchronize()
    with pytest.raises(gg.DeviceError, match="nothing orders an upload and a download"):
        reader.synchronize()
    double.failures.clear()


def test_work_follows_that_of_a_destroyed_stream_while_others_are_busy(gpu):
    tensor, ones = gg.input("x", (4,)), np.ones(16, np.uint8)
    ours, theirs = (Slot(gpu.buffer_type.alloc_buffer(16)) for _ in range(2))
    with gpu.init_backend() as busy:
        busy.set_tensor_async(tensor, theirs, ones)
        with gpu.init_backend() as brief:
            brief.set_tensor_async(tensor, ours, ones)
        del brief
        ours.buffer.clear()
    assert not ours.buffer.get().any() and theirs.buffer.get().all()


def fills(k, out):
    out[k.thread] = 1


@pytest.mark.parametrize(("blocks", "threads", "shared"), [(0, 32, 0), (2**31, 32, 0), (1, 64, 0), (1, 32, 49 << 10)])
def test_a_launch_past_the_limits_is_refused(gpu, double, blocks, threads, shared):
    backend, launch = gpu.init_backend(), Launch(fills, gg.input("out", (32,), "int32"), grid=[1], threads=32)
    arguments = (0, 0, 0), (ctypes.c_void_p,) * 3
    with backend.context, pytest.raises(gg.DeviceError, match="INVALID_VALUE"):
        shape = blocks, 1, 1, threads, 1, 1, shared
        call("test", "cuLaunchKernel", backend.prepare(launch).handle, *shape, backend.stream.handle, arguments, 0)
    double.failures.clear()


def test_a_call_with_no_current_context_is_refused(gpu, double):
    with pytest.raises(gg.DeviceError, match="INVALID_CONTEXT"):
        call("test", "cuMemAlloc", 16)
    double.failures.clear()


def spread(matrix, *modes):
    """By lane, a matrix's values. A mode is a size and a stride through the matrix by columns, the lanes' two first.

    That is how NVIDIA's CUTLASS describes fragments, in cute/atom/mma_traits_sm80.hpp; the manual gives formulas.
    """
    places = sum(np.ix_(*(np.arange(size) * stride for size, stride in reversed(modes))))
    return matrix.T.reshape(-1)[places.reshape(-1, 32).T]


SUMS = (4, 32), (8, 1), (2, 16), (2, 8)
LAYOUTS = {
    "f16": (((4, 32), (8, 1), (2, 16), (2, 8), (2, 128)), ((4, 16), (8, 1), (2, 8), (2, 64))),
    "s8": (((4, 64), (8, 1), (4, 16), (2, 8), (2, 256)), ((4, 32), (8, 1), (4, 8), (2, 128))),
}


def multiplies(k, out, left, right, element):
    operands = (x.load(k.thread * (x.shape[0] // 32), x.shape[0] // 32) for x in (left, right))
    starts = [k.constant(I32 if element == "s8" else F32, number) for number in range(4)]
    sums = instructions.multiply(element, *([word.to(U32) for word in words] for words in operands), starts)
    out.store(k.thread * 4, [each.to(I32) for each in sums])


def multiplies_s8(k, out, left, right):
    multiplies(k, out, left, right, "s8")


def multiplies_f16(k, out, left, right):
    multiplies(k, out, left, right, "f16")


@pytest.mark.parametrize("name", ["cuda:0", "cuda:1"])
@pytest.mark.parametrize("slices", [1, 2])
@pytest.mark.parametrize(
    ("generator", "element", "dtype", "depth"), [(multiplies_s8, "s8", "i1", 16), (multiplies_f16, "f16", "f2", 8)]
)
def test_fragments_lie_as_cutlass_has_them(double, name, slices, generator, element, dtype, depth):
    """The layouts of one slice are those of two without their last mode."""
    left, right = (np.random.default_rng(rows).integers(-100, 100, (rows, slices * depth)) for rows in (16, 8))
    layouts = [modes if slices == 2 else modes[:-1] for modes in LAYOUTS[element]]
    operands = (spread(x.astype(dtype), *modes) for x, modes in zip((left, right), layouts, strict=True))
    got = run(gg.device(name), generator, 128, *operands).reshape(32, 4)
    assert np.array_equal(got, spread(left @ right.T, *SUMS) + np.arange(4))


def loads_matrices(k, out, x):
    tile = SharedTile(k, 16, 8)
    tile.words.store(tile.at(k.thread // 2, k.thread % 2 * 4), [word.to(U32) for word in x.load(k.thread * 4, 4)])
    k.barrier()
    words = [*tile.left(0, 0), *(word for each in (*tile.rights(0, 0), *tile.transposed_rights(0, 0)) for word in each)]
    out.store(k.thread * 12, [word.to(I32) for word in words])


def test_ldmatrix_gives_fragments_as_cutlass_has_them(gpu):
    matrix, (left, right) = np.arange(256, dtype=np.int16).reshape(16, 16), LAYOUTS["f16"]
    rights = [spread(half, *right) for whole in (matrix, matrix.T) for half in (whole[:8], whole[8:])]
    got = run(gpu, loads_matrices, 32 * 12, matrix).view(np.int16).reshape(32, -1)
    assert np.array_equal(got, np.hstack([spread(matrix, *left), *rights]))
