"""The ops, a family to a file. Importing a file defines its ops."""

from ggjit.graph.ops import (  # noqa: F401
    arithmetic,
    attention,
    creation,
    indexing,
    logic,
    matmul,
    normalization,
    reductions,
    rope,
    slicing,
    sorting,
    unary,
    views,
    writes,
)
