"""NVIDIA's features, for kernels that drive them by hand: mbarriers, TMA, wgmma, clusters and tensor memory.

Within `language` it may import `tile`, `simt` and `core`.
"""
