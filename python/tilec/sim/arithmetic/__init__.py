"""Values as NumPy arrays, and the `arith` and `math` ops on them. It imports nothing else of `sim`."""
