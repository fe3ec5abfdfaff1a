"""Operations of a whole block on tiles: copies, gemms and reductions, and the loops and layouts around them.

The compiler decides which thread does what. Within `language` it may import `simt` and `core`.
"""
