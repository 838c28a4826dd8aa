"""The ops, a family to a file. Importing a file defines its ops."""

from ggjit.graph.ops import (  # noqa: F401
    arithmetic,
    attention,
    convolution,
    creation,
    hadamard,
    indexing,
    logic,
    matmul,
    normalization,
    padding,
    pooling,
    reductions,
    resizing,
    rope,
    slicing,
    sorting,
    unary,
    views,
    writes,
)
