"""The CPU's one generator for the loop IR: it picks the axis for vectors, shares rows among threads, and emits them."""
