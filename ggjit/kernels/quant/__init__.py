"""What the kernels of every target know about quantised weights."""
