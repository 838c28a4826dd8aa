"""Gives a built-in op a kernel of our own, checks it, and takes it away again."""

import math

import ggjit as gg


@gg.register_kernel("softmax", rows=True, attrs=["axis"], supports=lambda node: node.attrs["axis"] == node.ndim - 1)
def two_pass_softmax(x, out):
    largest, total = -3.4e38, 0.0  # finite, so that a row of -inf gives zeros
    for value in x:
        largest = max(largest, value)
    for i in range(len(x)):
        out[i] = math.exp(x[i] - largest)
        total += out[i]
    if total:
        out /= total


x = gg.input("x", (8, 100))
for axis in (1, 0):
    for kernel in gg.find_kernels(gg.softmax(x, axis), "cpu", rejected=True):
        print(f"axis {axis}: {kernel.name}: {kernel.reason or 'applies'}")

assert gg.compile(gg.softmax(x, 1)).steps[0].kernel == "two_pass_softmax"
report = gg.testing.check_device("cpu", ops=["softmax"])
print(report)
assert report

two_pass_softmax.undo()
assert gg.compile(gg.softmax(x, 1)).steps[0].kernel == "softmax"
