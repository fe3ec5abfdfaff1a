"""Ways out of the language: inline assembly, and the CUDA device functions that `T.call_extern` names.

Within `language` it may import `tile`, `simt` and `core`.
"""
