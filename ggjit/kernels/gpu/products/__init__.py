"""Matrix products: streamed for few rows and tiled for many, on floats or on 8-bit integers."""
