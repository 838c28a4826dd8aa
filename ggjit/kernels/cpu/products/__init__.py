"""Matrix products: the layouts of their two operands, and the one generator that multiplies them."""
