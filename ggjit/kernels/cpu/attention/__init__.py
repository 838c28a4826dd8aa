"""Flash attention: keys are taken a tile at a time with an online softmax, so no score matrix is stored."""
