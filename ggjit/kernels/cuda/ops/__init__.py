"""CUDA's own kernels, a file for each family. They outrank the ones that all GPUs share."""
