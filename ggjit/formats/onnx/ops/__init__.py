"""The converters, a family to a file. Importing a file registers them."""

from ggjit.formats.onnx.ops import early, elementwise, images, indexing, layers, reductions, shapes  # noqa: F401
