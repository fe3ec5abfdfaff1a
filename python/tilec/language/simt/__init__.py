"""Operations written from one thread's point of view: barriers, shuffles, atomics and warp instructions.

Within `language` it may import `core`.
"""
