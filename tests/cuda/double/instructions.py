"""Host code for each PTX instruction that kernels use, after the PTX ISA manual.

A function is named by its opcode, takes the source operands in the manual's order, and returns the destinations.
"""

from llvmlite import ir

from ggjit.kernels.jit.values import F16, F32, I8, I16, I32, I64, VOID
from tests.cuda.double.fibers import AT_BARRIER, DIVERGED, EXCHANGED, IN_WARP, PENDING, TOO_MANY_COPIES, WARP, Function

IMPORTS = ("exp2f",)
PRODUCTS = {  # m, n, k and the operands' type
    "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32": (8, 8, 16, "s8"),
    "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32": (16, 8, 16, "s8"),
    "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32": (16, 8, 32, "s8"),
    "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32": (16, 8, 8, "f16"),
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32": (16, 8, 16, "f16"),
    "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32": (16, 8, 16, "bf16"),
}


def define(module):
    for name, field in (("tid", "thread"), ("ctaid", "block")):
        with Function(module, f"ptx.read.ptx.sreg.{name}.x", I32) as f:
            f.ret(f[field])
    with Function(module, "ptx.barrier.cta.sync.aligned.all", VOID, [I32]) as f:
        f.wait(AT_BARRIER)
    _define_arithmetic(module)
    _define_approximations(module)
    _define_copies(module)
    with Function(module, "ptx.shfl.sync.bfly.b32", I32, [I32] * 4) as f:
        value, distance, clamp, members = f.parameters
        f.require((clamp == 31) & (members == -1), DIVERGED)
        f.ret(_exchange(f, [value])((_lane(f) ^ distance.to(I64)) & 31, 0).to(I32))
    for transposed in (False, True):
        _define_ldmatrix(module, transposed)
    for opcode, (m, n, k, kind) in PRODUCTS.items():
        _define_mma(module, opcode, m, n, k, kind)


def _lane(f):
    return f["thread"] & WARP - 1


def _exchange(f, values):
    """Offers values to the warp. Once every lane has, the result reads `(lane, number)`."""
    f.require((f["thread"] | WARP - 1) < f["threads"], DIVERGED)
    start = (f["round"] & 1) * WARP
    for number, value in enumerate(values):
        f["exchange", (start + _lane(f)) * EXCHANGED + number] = value
    f.wait(IN_WARP)
    return lambda lane, number: f["exchange", (start + lane) * EXCHANGED + number]


def _return_all(f, values):
    result = f.function.ftype.return_type(ir.Undefined)
    for number, value in enumerate(values):
        result = f.ir.insert_value(result, value.ir, number)
    f.ir.ret(result)
    f.ir.position_at_end(f.ir.append_basic_block())


def _define_arithmetic(module):
    with Function(module, "ptx.dp4a.s32.s32", I32, [I32] * 3) as f:
        a, b, c = f.parameters
        f.ret((a.bitcast(I8).to(I32) * b.bitcast(I8).to(I32)).total() + c)


def _define_approximations(module):
    """Each is about as wrong as the manual allows, so that no kernel comes to rely on the host's accuracy."""

    def without_last_bit(x):
        return (x.bitcast(I32) & -2).bitcast(F32)

    with Function(module, "ptx.ex2.approx.ftz.f32", F32, [F32]) as f:
        power = without_last_bit(f.call("exp2f", F32, *f.parameters))
        f.ret((power < 2.0**-126).select(0, power))
    with Function(module, "ptx.rsqrt.approx.f32", F32, [F32]) as f:
        f.ret(without_last_bit(1 / f.parameters[0].intrinsic("sqrt")))


def _define_copies(module):
    """The data lands as late as it may, at the wait. Until then its place holds NaN."""
    with Function(module, "ptx.cp.async.cg.shared.global", VOID, [I64, I64, I32, I32]) as f:
        target, source, size, read = f.parameters
        thread = f["thread"]
        f.check("shared", target, size, size, True)
        with f.when(read != 0):
            f.check("global", source, read, size, False)
        f.fill(target, 0xFF, size)
        f.require(f["issued", thread] - f["landed", thread] < PENDING, TOO_MANY_COPIES)
        entry = thread * PENDING + (f["issued", thread] & PENDING - 1)
        f["copy_to", entry], f["copy_from", entry], f["copy_size", entry] = target, source, read
        f["copy_group", entry] = f["groups", thread]
        f["issued", thread] += 1
    with Function(module, "ptx.cp.async.commit_group") as f:
        f["groups", f["thread"]] += 1
    with Function(module, "ptx.cp.async.wait_group", VOID, [I32]) as f, f.loop() as exit_if:
        thread = f["thread"]
        entry = thread * PENDING + (f["landed", thread] & PENDING - 1)
        exit_if(f["landed", thread] == f["issued", thread])
        exit_if(f["copy_group", entry] >= f["groups", thread] - f.parameters[0].to(I64))
        f.check("shared", f["copy_to", entry], 16, 16, True)
        f.fill(f["copy_to", entry], 0, 16)
        for byte in f.range(f["copy_size", entry]):
            f.pointer(f["copy_to", entry] + byte).store(f.pointer(f["copy_from", entry] + byte).load(I8))
        f["landed", thread] += 1


def _define_ldmatrix(module, transposed):
    """Lanes 8i to 8i + 7 give the rows of matrix i. Each lane gets two 16-bit elements of each matrix."""
    opcode = f"ptx.ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16"
    with Function(module, opcode, ir.LiteralStructType([I32] * 4), [I64]) as f:
        f.check("shared", f.parameters[0], 16, 16, False)
        offered = _exchange(f, f.parameters)
        group, member = divmod(_lane(f), 4)

        def element(matrix, half):
            row, column = (2 * member + half, group) if transposed else (group, 2 * member + half)
            return f.pointer(offered(8 * matrix + row, 0) + 2 * column).load(I16).to(I32, unsigned=True)

        _return_all(f, [element(matrix, 0) | element(matrix, 1) << 16 for matrix in range(4)])


def _elements(word, kind):
    if kind == "s8":
        return word.bitcast(I8).to(I32)
    return word.bitcast(F16).to(F32) if kind == "f16" else (word.bitcast(I16).to(I32) << 16).bitcast(F32)


def _define_mma(module, opcode, m, n, k, kind):
    """D = A · B + C. With group = lane / 4, member = lane % 4, and p elements to a register:

    A, register r:  row group + 8 (r % (m / 8)),  columns p · member + 4p (r / (m / 8)) and the next p − 1
    B, register r:  column group,                 rows p · member + 4p r and the next p − 1
    C and D, i:     row group + 8 (i / 2),        column 2 · member + i % 2
    """
    total, per_register = (I32, 4) if kind == "s8" else (F32, 2)
    a_count, b_count, c_count = m * k // WARP // per_register, n * k // WARP // per_register, m * n // WARP
    parameters = [I32] * (a_count + b_count) + [total] * c_count
    with Function(module, f"ptx.{opcode}", ir.LiteralStructType([total] * c_count), parameters) as f:
        offered = _exchange(f, f.parameters[: a_count + b_count])
        group, member = divmod(_lane(f), 4)
        results = []
        for i, result in enumerate(f.parameters[-c_count:]):
            column = 2 * member + i % 2
            for step in range(b_count):
                for holder in range(4):
                    a = offered(4 * group + holder, step * (m // 8) + i // 2).to(I32)
                    b = offered(4 * column + holder, a_count + step).to(I32)
                    result += (_elements(a, kind) * _elements(b, kind)).total()
            results.append(result)
        _return_all(f, results)
