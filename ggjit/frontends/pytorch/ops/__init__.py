"""The converters of ATen ops. Each takes an op's arguments, with our tensors and sizes in place of PyTorch's."""

from ggjit.frontends.pytorch.ops import elementwise, indexing, layers, reductions, shapes  # noqa: F401
from ggjit.frontends.pytorch.ops.table import converter_for

__all__ = ["converter_for"]
