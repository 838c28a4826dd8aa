"""Flash attention: tiled for many queries, and streamed in splits of the keys for few."""
