"""The converters, a family to a file. Importing a file registers them."""

from ggjit.formats.onnx.ops import (  # noqa: F401
    control,
    early,
    elementwise,
    fused,
    images,
    indexing,
    layers,
    quantized,
    randomness,
    recurrent,
    reductions,
    resizing,
    sampling,
    selection,
    sequences,
    shapes,
    signals,
)
