"""The converters, a family to a file. Importing a file registers them."""

from ggjit.formats.onnx.ops import (  # noqa: F401
    early,
    elementwise,
    fused,
    images,
    indexing,
    layers,
    quantized,
    randomness,
    reductions,
    resizing,
    sampling,
    selection,
    sequences,
    shapes,
    signals,
)
