"""What every kernel needs: declarations, `T.Kernel`, dtypes, scalar arithmetic and allocations.

It also holds the helpers that the other folders of `language` share. It imports none of those folders.
"""
