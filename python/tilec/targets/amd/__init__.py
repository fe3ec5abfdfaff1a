"""AMD's CDNA GPUs, whose waves have 64 lanes."""
