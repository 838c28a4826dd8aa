"""The registered CPU kernels, a family of ops to a file. Every file here is found and loaded."""
