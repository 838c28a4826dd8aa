"""GPU kernels, written once against a small SIMT layer that WGSL and PTX are emitted from."""
